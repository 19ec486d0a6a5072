"""The words of encoded sentences, recovered from their pieces and tags."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from interleave_plugin.vocabulary.side_vocabulary import SUBWORD_NMT, Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS
from interleave_plugin.vocabulary.subword_nmt import CONTINUATION_MARK
from interleave_plugin.vocabulary.subwords import BYTE_OF_PIECE, SPACE_MARK

_MAX_CACHED_FORMS = 1 << 17


class Words(NamedTuple):
    """Arrays have shape (word_count,) unless stated otherwise."""

    starts: np.ndarray
    """The index of each word's first token, which is its tag if it has one."""
    ends: np.ndarray
    forms: list[str]
    """The text of each word's pieces; in a `lemma-msd` target, its lemma."""
    is_spaced: np.ndarray
    """Whether a space precedes the word."""
    sentence_sizes: np.ndarray
    """(sentence_count,): the number of words in each sentence."""


class WordFinder:
    """Tags delimit words. In text without tags, spaces and punctuation do."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, symbols = vocabulary, vocabulary.symbols
        self._is_tag, self._is_lemma = (
            np.isin(np.arange(len(symbols)), list(indices))
            for indices in (vocabulary.tags, vocabulary.lemmas)
        )
        self._is_continued = np.array([symbol.endswith(CONTINUATION_MARK) for symbol in symbols])
        self._is_spaced = np.array([symbol.startswith(SPACE_MARK) for symbol in symbols])
        self._is_punctuation = np.array(list(map(_is_punctuation, symbols)))
        self._forms: dict[tuple[int, ...], str] = {}

    def find_words(self, tokens: np.ndarray) -> Words:
        """Return the words of `tokens` (length,): concatenated sentences that each end in EOS."""
        if self._vocabulary.subword_format == SUBWORD_NMT:
            is_start = is_spaced = ~np.roll(self._is_continued[tokens], 1)
        else:
            is_spaced, is_punctuation = self._is_spaced[tokens], self._is_punctuation[tokens]
            is_start = is_spaced | is_punctuation | np.roll(is_punctuation, 1)
        is_tag, is_end = self._is_tag[tokens], tokens == EOS
        # A labelling task's input has no tags, even if the vocabulary has.
        is_boundary = (is_tag if is_tag.any() else is_start) | is_end | np.roll(is_end, 1)
        boundaries = np.flatnonzero(is_boundary)
        word_numbers = np.flatnonzero(~is_end[boundaries])
        starts, ends = boundaries[word_numbers], boundaries[word_numbers + 1]
        piece_starts = starts + is_tag[starts]
        piece_starts += self._is_lemma[tokens[piece_starts]]
        token_list = tokens.tolist()
        spans = zip(piece_starts.tolist(), ends.tolist())
        forms = [self._decode_form(tuple(token_list[start:end])) for start, end in spans]
        sentence_sizes = np.diff(starts.searchsorted(np.flatnonzero(is_end)), prepend=0)
        return Words(starts, ends, forms, is_spaced[piece_starts], sentence_sizes)

    def _decode_form(self, pieces: tuple[int, ...]) -> str:
        if (form := self._forms.get(pieces)) is None:
            if len(self._forms) >= _MAX_CACHED_FORMS:
                self._forms.clear()
            form = self._forms[pieces] = self._vocabulary.decode_text(pieces).strip()
        return form


def _is_punctuation(piece: str) -> bool:
    text = piece.removeprefix(SPACE_MARK)
    # An apostrophe or a hyphen is usually part of a word.
    return bool(text) and piece not in BYTE_OF_PIECE and not text.strip('.,;:!?()[]"„“”«»…')
