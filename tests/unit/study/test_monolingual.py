"""The filters before and after back-translation."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from interleave_plugin.corpus.formats.conllu import format_conllu
from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.study import monolingual, synthetic_pairs
from interleave_plugin.vocabulary.subwords import SentencePieceModel
from interleave_plugin.vocabulary.tagger_record import TaggerRecord
from interleave_plugin.vocabulary.word import Word

TRAIN = ["a b c d e f", "a a"]
FILTER_OPTIONS = ["--train", "train", "--spm-model", "sentencepiece.model"]


def write_lines(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def read_texts(name):
    return [sentence.text for sentence in read_sentences(name)]


@pytest.fixture(autouse=True)
def parallel_data(tmp_path, monkeypatch):
    """Each word of TRAIN is one piece, so the longest sentence has six."""
    monkeypatch.chdir(tmp_path)
    write_lines("train", TRAIN)
    write_lines("valid", ["B, a."])
    write_lines("test", ["c c"])
    SentencePieceModel.train(Counter(" ".join(TRAIN).split()), 300).save(".")


def select_sentences(*arguments):
    monolingual.main([*arguments, *FILTER_OPTIONS, "--held-out", "valid", "test"])


def test_every_dropped_sentence_is_counted(capsys):
    write_lines("one", ["b b", "", "b , A .", "a a", "f e d c b a", "a b c d e f a", "日本語"])
    write_lines("two", ["\ufeffc  c\r", "b b", "d " * 6000, "e"])
    select_sentences("one", "two", "-o", "out")
    assert read_texts("out") == ["b b", "f e d c b a", "e"]
    assert capsys.readouterr().out == (
        "3 of 11 sentences kept; dropped: 1 empty, 2 in a validation or test set, "
        "1 in the training pairs, 3 too long, 1 duplicate\n"
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_shards_partition_the_usable_sentences(seed):
    rng = random.Random(seed)
    lines = [" ".join(rng.choices("abc", k=rng.randrange(6))) for _ in range(200)]
    write_lines("text", lines)
    select_sentences("text", "--max-words", "4", "-o", "0", "1", "2")
    shards = list(map(read_texts, "012"))
    expected = {line for line in lines if 1 <= len(line.split()) <= 4} - {"a a", "c c"}
    assert sorted(text for shard in shards for text in shard) == sorted(expected)
    assert len(shards[0]) - len(shards[2]) in (0, 1)


def test_synthetic_pairs_stay_aligned_and_keep_their_annotation(capsys):
    comments = [TaggerRecord("spacy", "3.8", "de_core_news_sm").to_comment()]
    sentences = [Sentence.from_words([Word(form, upos="NOUN")]) for form in "abcdef"]
    blocks = [format_conllu(sentence, 1, comments) for sentence in sentences]
    Path("text.conllu").write_text("".join(blocks), "utf-8")
    select_sentences("text.conllu", "-o", "0.conllu.gz", "1.conllu.gz")
    arguments = [*FILTER_OPTIONS, "-o", "source", "target.conllu"]
    for index, lines in enumerate((["a a", "", "e e"], ["b " * 7, "d d", "f f"])):
        write_lines(f"{index}.txt", lines)
        write_lines(f"{index}.json", [json.dumps({"length_limit": [2] if index else []})])
        arguments += ["--shard", f"{index}.txt", f"{index}.conllu.gz", f"{index}.json"]
    synthetic_pairs.main(arguments)
    assert (read_texts("source"), read_texts("target.conllu")) == (["a a", "e e", "f f"], [*"aef"])
    assert {sentence.words[0].upos for sentence in read_sentences("target.conllu")} == {"NOUN"}
    assert Path("target.conllu").read_text("utf-8").count(comments[0]) == 3
    assert capsys.readouterr().out.splitlines()[-1] == (
        "3 of 6 sentences kept; dropped: 1 empty, 1 too long, 1 at the length limit"
    )


def test_a_reverse_model_without_usable_output_is_an_error(capsys):
    write_lines("empty", [""])
    write_lines("report", ['{"length_limit": []}'])
    with pytest.raises(SystemExit):
        synthetic_pairs.main([*FILTER_OPTIONS, "--shard", "empty", "test", "report", "-o", *"st"])
    assert (
        "no usable sentences (0 of 1 sentences kept; dropped: 1 empty)" in capsys.readouterr().err
    )
    assert not Path("s").exists()
