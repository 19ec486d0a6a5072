"""Splitting lines into sentences, and joining their translations."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interleave_plugin.corpus.sentence import Sentence, clean_text
from interleave_plugin.inference.sentence_splitting import SentenceSplitter, join_sentences
from interleave_plugin.vocabulary.length_statistics import LengthStatistics
from interleave_plugin.vocabulary.word import Word


def split_line(line, mode="always", lang="de"):
    """The mock subword model has one piece for each word, and 6 is the longest training source."""
    manifest = SimpleNamespace(
        source_lang=lang,
        length_statistics=LengthStatistics(1.5, 10, 4, max_source_pieces=6),
        subwords=SimpleNamespace(split=str.split),
    )
    return SentenceSplitter(manifest, mode).split_line(line)


def split_text(text, *args, **kwargs):
    return [each.text for each in split_line(Sentence(text), *args, **kwargs)]


@pytest.mark.parametrize(
    ("lang", "expected"),
    [
        ("de", ["Dr. Müller kam am 3. Mai.", "Sie blieb!"]),
        ("de", ["er ging .", "blieb sie ?", "ja ."]),
        ("hsb", ["To je dom.", "Wón je wulki. ..."]),
        ("pt-BR", ["O Sr. Silva saiu.", "Ela ficou."]),
        ("zh", ["你好。", "我很好。"]),
    ],
)
def test_splitting_inverts_joining(lang, expected):
    assert split_text(join_sentences(expected), lang=lang) == expected


def test_auto_splits_only_lines_longer_than_the_training_sentences():
    short, long = "Er ging. Sie blieb.", "Er ging nach Hause. Sie blieb hier."
    assert split_text(short, "auto") == [short]
    assert split_text(long, "auto") == ["Er ging nach Hause.", "Sie blieb hier."]
    assert split_text(long, "never") == [long]


def test_annotated_words_stay_with_their_sentence():
    forms = ["Er", "ging", ".", "Sie", "blieb", "."]
    words = [Word(form, upos=str(n), space_after=n % 3 != 1) for n, form in enumerate(forms)]
    first, second = split_line(Sentence.from_words(words, line=9))
    assert (first, second) == (("Er ging.", words[:3], 9), ("Sie blieb.", words[3:], 9))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'.?!"„ (。🙂é', ". ", "Er ", "ging", " . ", "3", "\u200b"])))
def test_no_character_is_lost(parts):
    text = clean_text("".join(parts))
    assert "".join(split_text(text)).replace(" ", "") == text.replace(" ", "")
