"""The sentence type that every reader and tagger returns."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from interleave_plugin.vocabulary.word import UNSET, Word

# Their values depend on the word, so each word would get a tag of its own.
_LEXICAL_FEATURES = frozenset({"Reading", "Translit", "LTranslit", "Gloss", "Root"})


class Sentence(NamedTuple):
    """Clean text, its words (None for plain text) and the line of its file where it starts."""

    text: str
    words: Sequence[Word] | None = None
    line: int = 0

    @classmethod
    def from_words(cls, words: Sequence[Word], line: int = 0) -> Sentence:
        """Return the sentence whose text is the forms of `words`, spaced_words by `space_after`."""
        text = "".join([word.form + " " if word.space_after else word.form for word in words])
        return cls(text.rstrip(" "), words, line)


def clean_text(text: str) -> str:
    """Normalise `text` to NFC and collapse its white space. Text is changed in no other way."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(maxsize=1 << 16)
def normalize_features(features: str) -> str:
    """Sort a CoNLL-U FEATS value by name, ignoring case, and remove its lexical features."""
    items = [
        item for item in features.split("|") if item.partition("=")[0] not in _LEXICAL_FEATURES
    ]
    return "|".join(sorted(items, key=lambda item: item.lower().partition("="))) or UNSET


def merge_parts(form: str, parts: Sequence[Word], space_after: bool) -> Word:
    """Merge the `parts` of the multi-word token `form`. A feature keeps its first value."""
    features: dict[str, str] = {}
    for part in parts:
        if part.features != UNSET:
            for feature in part.features.split("|"):
                features.setdefault(feature.partition("=")[0], feature)

    def join_values(values: list[str]) -> str:
        return UNSET if set(values) == {UNSET} else "+".join(values)

    return Word(
        form,
        lemma=join_values([part.lemma for part in parts]),
        upos=join_values([part.upos for part in parts]),
        xpos=join_values([part.xpos for part in parts]),
        features=normalize_features("|".join(features.values())),
        space_after=space_after,
    )


def apply_text_spacing(text: str, words: Sequence[Word]) -> Sequence[Word]:
    """Return `words` with the spacing of `text`, or unchanged if their forms do not match it."""
    spaced_words, position = [], 0
    for word in words:
        if not text.startswith(word.form, position):
            return words
        position += len(word.form)
        space_after = text.startswith(" ", position)
        position += space_after
        spaced_words.append(word._replace(space_after=space_after or position == len(text)))
    return spaced_words if position == len(text) else words
