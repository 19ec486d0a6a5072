"""`interleave annotate --model CHECKPOINT`, with a multi-task model."""

import pytest
from support.commands import get_error_message, run, run_unchecked
from support.trained_models import TRANSFORMER, train

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.entities import read_entities

MAX_POSITIONS = 96


@pytest.fixture(scope="module")
def checkpoint(tagged_data, get_or_build_shared):
    def build(directory):
        flags = [
            "--tasks=msd,ner",
            "--max-update=160",
            "--warmup-updates=20",
            "--disable-validation",
        ]
        flags.append(f"--max-source-positions={MAX_POSITIONS}")
        return train(tagged_data, directory, *TRANSFORMER, *flags, task="multitask").checkpoint

    return get_or_build_shared("labelling_checkpoint", build)


def compute_accuracy(predictions, references, get_label):
    pairs = [pair for p, r in zip(predictions, references) for pair in zip(p.words, r.words)]
    return sum(get_label(word) == get_label(reference) for word, reference in pairs) / len(pairs)


def test_raw_text_gets_every_label_set(checkpoint, corpus, tmp_path):
    treebank = list(read_conllu(corpus / "treebank.test.conllu"))
    entities = list(read_entities(corpus / "entities.test.tsv"))
    long_line = "Anna sees the dog. " * MAX_POSITIONS + "🙂" * 3 + "ł" * 300
    lines = [*(sentence.text for sentence in treebank + entities), "", long_line]
    output = tmp_path / "out.conllu"
    command = ["annotate", "--lang=en", "--model", checkpoint, "--workers=2", "-", "-o", output]
    run("interleave", *command, stdin="\n".join(lines))
    predictions = list(read_conllu(output))
    assert [sentence.text for sentence in predictions] == lines
    assert compute_accuracy(predictions, treebank + entities, lambda word: word.form) == 1
    assert compute_accuracy(predictions, treebank, lambda word: word[2:5:2]) > 0.95
    assert compute_accuracy(predictions[len(treebank) :], entities, lambda word: word.entity) > 0.97
    assert "\tNER=B-PER\n" in output.read_text("utf-8")
    # The long line is labelled in windows, and none of its labels is shifted.
    long_words = predictions[-1].words
    assert all("_" not in (word.upos, word.entity) for word in long_words)
    assert (
        sum(word.upos == "VERB" for word in long_words if word.form == "sees") > MAX_POSITIONS / 2
    )


def test_another_language_is_rejected(checkpoint):
    result = run_unchecked("interleave", "annotate", "--lang=de", "--model", checkpoint, "-")
    assert "this model is for 'en', not 'de'" in get_error_message(result)
