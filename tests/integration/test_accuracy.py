"""`interleave accuracy`, against counts made from `fairseq-generate`'s output."""

import json
from collections import Counter

import conllu
import pytest
from support.commands import generate, get_error_message, run, run_unchecked
from support.trained_models import prepare

from interleave_plugin.analysis.accuracy.metrics import compute_form_accuracy, compute_label_scores
from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.vocabulary.tags import Tag


def run_accuracy(data, checkpoint, *flags):
    return json.loads(run("interleave", "accuracy", data, checkpoint, "--json", *flags).out)


def parse_words(line):
    """(tag, form) for each word of an `H-` line."""
    words = (word.partition("> ") for word in (" " + line).split(" <")[1:])
    return [(tag, pieces.replace(" ", "").replace("▁", "")) for tag, _, pieces in words]


@pytest.mark.parametrize("name", ["interleaved", "factored"])
def test_it_agrees_with_an_independent_count(request, name, corpus):
    data, checkpoint, _ = request.getfixturevalue(name)
    result = run_accuracy(data, checkpoint)
    reference = [
        word for sentence in read_sentences(corpus / "test.de.conllu") for word in sentence.words
    ]
    frequencies = Counter(
        w.form for sentence in read_sentences(corpus / "train.de.conllu") for w in sentence.words
    )

    def decode_forced(mode):
        lines = generate(data, checkpoint, "--force", mode).lines("H")
        return list(zip(reference, (word for line in lines for word in parse_words(line))))

    for mode in ("tags", "pos"):
        pairs = decode_forced(mode)
        for subset, max_frequency in {"all": 10**9, "infrequent": 10, "oov": 0}.items():
            is_correct = [
                word.form == form
                for word, (_, form) in pairs
                if frequencies[word.form] <= max_frequency
            ]
            counts = result[f"force_{mode}"][subset]
            assert (counts["correct"], counts["total"]) == (sum(is_correct), len(is_correct))
            assert counts["accuracy"] == pytest.approx(100 * sum(is_correct) / len(is_correct))
    pairs = decode_forced("words")
    tags = sum(f"{word.upos}_{word.features}" == tag for word, (tag, _) in pairs)
    assert result["force_words"]["tag"]["correct"] == tags
    assert sum(entry["count"] for entry in result["confusions"]) == len(reference) - tags
    pos = sum(word.upos == tag.partition("_")[0] for word, (tag, _) in pairs)
    assert result["force_words"]["pos"]["correct"] == pos
    assert (result["sentences"], "labels" in result) == (60, False)


def test_an_unseen_tag_is_counted_and_judged_as_the_true_one(interleaved, corpus, tmp_path):
    before = run_accuracy(interleaved.data, interleaved.checkpoint)
    sentences = conllu.parse((corpus / "test.de.conllu").read_text())
    for sentence in sentences:
        sentence[-1]["feats"] = {"Never": "Seen"}
    for path in corpus.glob("*.conllu"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "test.de.conllu").write_text(
        "".join(sentence.serialize() for sentence in sentences)
    )
    data = prepare(tmp_path, tmp_path / "bin", "--like", interleaved.checkpoint)
    after = run_accuracy(data, interleaved.checkpoint)
    assert after["unseen_tags"] == before["unseen_tags"] + 60
    assert after["tag_replacements"][0] == {
        "reference": "PUNCT_Never=Seen",
        "forced": "PUNCT__",
        "count": 60,
    }
    assert after["force_words"]["tag"]["correct"] == before["force_words"]["tag"]["correct"] - 60
    assert after["force_words"]["pos"] == before["force_words"]["pos"]


def test_the_table_and_the_errors(interleaved, untagged):
    table = run("interleave", "accuracy", interleaved.data, interleaved.checkpoint).out
    assert "Forced decoding of 60 sentences" in table and "unseen words" in table
    assert "no target tags" in get_error_message(
        run_unchecked("interleave", "accuracy", *untagged[:2])
    )
    missing = run_unchecked("interleave", "accuracy", *interleaved[:2], "--split", "dev")
    assert "no split named dev" in get_error_message(missing)


def test_ten_times_is_still_infrequent():
    result = compute_form_accuracy([["a", "b", "c"]], [["a", "b", "x"]], {"a": 11, "b": 10})
    assert list(result.values()) == [(2, 3), (1, 2), (0, 1)]


def test_an_entity_is_correct_only_with_its_type_and_both_ends():
    reference = "B-PER I-PER O B-LOC B-LOC O B-ORG"
    predicted = "B-PER O O B-LOC B-LOC B-PER B-PER"
    scores = compute_label_scores(
        *([list(map(Tag, line.split()))] for line in (reference, predicted)), entities=True
    )
    expected = {"words": 7, "error_rate": 300 / 7, "precision": 40, "recall": 50, "f1": 400 / 9}
    assert scores.to_json() == pytest.approx(expected)
