"""The synthetic corpus that the quickstart and most other tests learn from."""

import subprocess
import sys
from collections import Counter

import grammar
import pytest

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.entities import read_entities

SPLITS = {"train": 4000, "valid": 200, "test": 200}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return grammar.write_corpus(tmp_path_factory.mktemp("grammar"))


def parse_features(word):
    return dict(item.split("=") for item in word.features.split("|") if "=" in item)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("lang", ["en", "de"])
@pytest.mark.parametrize("split", SPLITS)
def test_conllu_reproduces_the_text(directory, split, lang):
    lines = (directory / f"{split}.{lang}").read_text(encoding="utf-8").splitlines()
    assert len(lines) == SPLITS[split]
    assert [
        sentence.text for sentence in read_conllu(directory / f"{split}.{lang}.conllu")
    ] == lines


def test_no_sentence_occurs_twice(directory):
    sentences = []
    for split in SPLITS:
        sentences += read_conllu(directory / f"{split}.en.conllu")
        sentences += read_conllu(directory / f"treebank.{split}.conllu")
        sentences += read_entities(directory / f"entities.{split}.tsv")
    distinct = {tuple(word.form for word in sentence.words[:-1]) for sentence in sentences}
    assert len(distinct) == 3 * sum(SPLITS.values())


def test_german_is_inflected_correctly(directory):
    text = (directory / "train.de").read_text(encoding="utf-8")
    grammatical = [
        "Ein kleiner Hund",
        "Das gute Kind",
        "ein rotes Buch",
        "mit den Kindern",
        "zum Zug",
    ]
    grammatical += ["zur Schule", "im Haus", "für einen Mann", "hilft der Frau", "Die Männer sehen"]
    ungrammatical = [
        "mit die ",
        "für dem ",
        "ohne dem ",
        "zu dem ",
        "in dem ",
        "Der Frau",
        "hilft die ",
    ]
    assert [phrase for phrase in grammatical if phrase not in text] == []
    assert [phrase for phrase in ungrammatical if phrase in text] == []


def test_tags_agree(directory):
    for sentence in read_conllu(directory / "test.de.conllu"):
        for word, following in zip(sentence.words, sentence.words[1:]):
            if word.upos in ("DET", "ADJ", "ADP+DET"):
                for name in ("Case", "Gender", "Number"):
                    assert parse_features(word)[name] == parse_features(following)[name]
            if following.upos == "VERB":
                assert parse_features(word)["Case"] == "Nom"
                assert parse_features(word)["Number"] == parse_features(following)["Number"]


def test_the_test_set_has_infrequent_and_unseen_words(directory):
    def read_forms(split):
        return [w.form for s in read_conllu(directory / f"{split}.de.conllu") for w in s.words]

    seen = Counter(read_forms("train"))
    counts = [seen[form] for form in read_forms("test")]
    assert 0 in counts
    assert any(1 <= count <= 10 for count in counts)


def test_entities_have_one_and_two_words(directory):
    labels = {w.entity for s in read_entities(directory / "entities.test.tsv") for w in s.words}
    assert labels == {"O", "B-PER", "I-PER", "B-LOC", "I-LOC"}


def test_corpus_depends_only_on_the_seed(tmp_path):
    sizes = ["--train=30", "--valid=5", "--test=5"]
    subprocess.run([sys.executable, grammar.__file__, tmp_path / "a", *sizes], check=True)
    assert read_files(tmp_path / "a") == read_files(grammar.write_corpus(tmp_path / "b", 30, 5, 5))
    assert read_files(tmp_path / "a") != read_files(
        grammar.write_corpus(tmp_path / "c", 30, 5, 5, 2)
    )
