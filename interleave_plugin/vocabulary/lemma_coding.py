"""Writes a word as its lemma, and restores the word from that and its tag, without loss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from interleave_plugin.vocabulary.morphological_generator import (
    MorphologicalGenerator,
    capitalize,
    decapitalize,
)
from interleave_plugin.vocabulary.word import Word, get_usable_lemma

LITERAL_MARK = "="
"""Follows a form that is not to be inflected."""


class LemmaContext(NamedTuple):
    """What the coding of a word depends on, besides its form and tag."""

    lemma: str
    is_initial: bool
    """Whether it is the first word of its sentence that has a letter or a digit."""


def get_lemma_contexts(words: Sequence[Word]) -> Iterator[LemmaContext]:
    """Yield the context of each of a sentence's `words`."""
    initial_index = next((i for i, word in enumerate(words) if _is_lexical(word.form)), None)
    for index, word in enumerate(words):
        yield LemmaContext(get_usable_lemma(word), index == initial_index)


@dataclass(frozen=True)
class LemmaCoding:
    """Tags are given as their symbols."""

    generator: MorphologicalGenerator
    capitalizes_sentences: bool

    @classmethod
    def train(cls, counts: Mapping[tuple[str, str, LemmaContext], int]) -> LemmaCoding:
        """Learn from the frequency of each (form, tag, context)."""
        entry_counts: Counter[tuple[str, str, str]] = Counter()
        capital_surplus = 0
        for (form, tag, (lemma, is_initial)), count in counts.items():
            entry_counts[lemma, tag, form] += count
            if is_initial:
                capital_surplus += count * (form[:1].isupper() - form[:1].islower())
        return cls(MorphologicalGenerator.train(entry_counts), capital_surplus > 0)

    def encode_word(self, form: str, tag: str, context: LemmaContext) -> str:
        """Return the lemma if that gives `form`; else `form`, with a mark if it would change."""
        lemma, is_initial = context
        if not (is_initial and self.capitalizes_sentences):
            lemma = capitalize(lemma) if form[:1].isupper() else decapitalize(lemma)
        for text in (lemma, form):
            if self._decode_word(text, tag, is_initial) == form:
                return text
        return form + LITERAL_MARK

    def decode_sentence(self, words: Iterable[tuple[str, str]]) -> list[str]:
        """Return the forms of a sentence's `words`: the results of `encode_word`, with tags."""
        forms, is_initial = [], True
        for text, tag in words:
            form = self._decode_word(text, tag, is_initial=False)
            if is_initial and _is_lexical(form):
                form, is_initial = self._decode_word(text, tag, is_initial=True), False
            forms.append(form)
        return forms

    def to_dict(self) -> dict[str, Any]:
        return {"capitalizes": self.capitalizes_sentences, "lexicon": self.generator.lexicon}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> LemmaCoding:
        return cls(MorphologicalGenerator(stored["lexicon"]), stored["capitalizes"])

    def _decode_word(self, text: str, tag: str, is_initial: bool) -> str:
        if text.endswith(LITERAL_MARK) and text != LITERAL_MARK:
            return text.removesuffix(LITERAL_MARK)
        form = self.generator.generate_form(text, tag)
        return capitalize(form) if is_initial and self.capitalizes_sentences else form


def _is_lexical(form: str) -> bool:
    return any(map(str.isalnum, form))
