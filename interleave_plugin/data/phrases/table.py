"""The phrase pairs that a corpus's word alignment allows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from interleave_plugin.data.in_memory_dataset import InMemoryDataset
from interleave_plugin.data.phrases.alignment import align_words
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.word_finder import WordFinder, Words

MAX_SENTENCE_WORDS = 150
"""Longer sentences are not aligned: the time grows with the cube of the length."""
_MAX_PHRASE_WORDS = 7
_STEM_LENGTH = 5
"""Words are aligned by this many characters, so that inflected forms share their counts."""
_MAX_CATEGORY_LENGTH = 3


class PhraseTable(NamedTuple):
    """Each occurrence of a phrase pair, ordered by its start in the source.

    Arrays have shape (phrase_count,) unless stated otherwise.
    """

    spans: np.ndarray
    """(side, 2, phrase_count): the start and the end in each side's `tokens`."""
    sentence_indices: np.ndarray
    word_counts: np.ndarray
    """Of the source phrase."""
    is_spaced: np.ndarray
    """Whether a space precedes the phrase on both sides."""
    categories: np.ndarray
    """Phrases of one category can replace each other."""
    weights: np.ndarray
    """Sampling weights, which favour phrases with a rare source word."""
    corpus_word_count: int


def build_phrase_table(
    sides: Sequence[InMemoryDataset], vocabularies: Sequence[Vocabulary]
) -> PhraseTable:
    """Align the source and target sentences `sides`, and extract their phrase pairs."""
    words = [WordFinder(each).find_words(side.tokens) for side, each in zip(sides, vocabularies)]
    source, target = words
    word_spans = extract_phrases(_align_stems(words), source.sentence_sizes, len(target.forms))
    spans = np.array(
        [(side.starts[start], side.ends[end - 1]) for side, (start, end) in zip(words, word_spans)]
    )
    (source_start, source_end), (target_start, _) = word_spans
    return PhraseTable(
        spans,
        sides[0].ends.searchsorted(spans[0, 0], side="right"),
        source_end - source_start,
        source.is_spaced[source_start] & target.is_spaced[target_start],
        _categorize_phrases(words, word_spans),
        _get_lowest_frequencies(source, source_start, source_end) ** -0.5,
        len(source.forms),
    )


def extract_phrases(
    links: np.ndarray, source_sizes: np.ndarray, target_word_count: int
) -> np.ndarray:
    """Return the word spans (side, 2, phrase_count) that no link leaves.

    The first and the last word on both sides are linked, and the two lengths are similar.

    Args:
        links: (side, link_count), indices of words in the whole corpus.
        source_sizes: (sentence_count,), the number of words in each source sentence.
        target_word_count: the number of words in all target sentences.
    """
    padded_count = source_sizes.sum() + _MAX_PHRASE_WORDS
    first_targets, last_targets = (
        np.full(padded_count, target_word_count),
        np.full(padded_count, -1),
    )
    np.minimum.at(first_targets, *links)
    np.maximum.at(last_targets, *links)
    source_links_before, target_links_before = (
        np.bincount(indices + 1, minlength=count + 1).cumsum()
        for indices, count in zip(links, (padded_count, target_word_count))
    )
    starts = np.flatnonzero(last_targets >= 0)
    sentence_ends = source_sizes.cumsum().repeat(source_sizes)[starts]
    target_starts, target_ends = first_targets[starts], last_targets[starts] + 1
    by_length = []
    for length in range(1, _MAX_PHRASE_WORDS + 1):
        ends = starts + length
        target_starts = np.minimum(target_starts, first_targets[ends - 1])
        target_ends = np.maximum(target_ends, last_targets[ends - 1] + 1)
        is_closed = (
            source_links_before[ends] - source_links_before[starts]
            == target_links_before[target_ends] - target_links_before[target_starts]
        )
        is_tight = (last_targets[ends - 1] >= 0) & (ends <= sentence_ends)
        is_balanced = abs(target_ends - target_starts - length) <= 2 + (length - 1) // 3
        spans = np.array([[starts, ends], [target_starts, target_ends]])
        by_length.append(spans[..., is_closed & is_tight & is_balanced])
    spans = np.concatenate(by_length, axis=2)
    return spans[..., np.argsort(spans[0, 0], kind="stable")]


def _number_strings(strings: Iterable[str], ids: dict[str, int]) -> np.ndarray:
    return np.array([ids.setdefault(string, len(ids)) for string in strings], dtype=np.int64)


def _align_stems(words: Sequence[Words]) -> np.ndarray:
    """Return the links (side, link_count), as indices of words."""
    sizes = np.array([side.sentence_sizes for side in words])
    is_aligned = ((sizes > 0) & (sizes <= MAX_SENTENCE_WORDS)).all(0)
    if not is_aligned.any():
        return np.empty((2, 0), dtype=np.int64)
    stem_ids: dict[str, int] = {}
    word_indices, stems = [], []
    for side in words:
        word_indices.append(np.flatnonzero(is_aligned.repeat(side.sentence_sizes)))
        ids = _number_strings((form.lower()[:_STEM_LENGTH] for form in side.forms), stem_ids)
        stems.append(InMemoryDataset(ids[word_indices[-1]], side.sentence_sizes[is_aligned]))
    return np.array([indices[links] for indices, links in zip(word_indices, align_words(*stems))])


def _categorize_phrases(words: Sequence[Words], word_spans: np.ndarray) -> np.ndarray:
    """A category is a length, and each side's leading space and sentence-initial capital."""
    features = [np.diff(word_spans[0], axis=0)[0].clip(max=_MAX_CATEGORY_LENGTH)]
    for side, (start, _) in zip(words, word_spans):
        is_first = np.isin(start, side.sentence_sizes.cumsum() - side.sentence_sizes)
        is_capitalized = np.array([form[:1].isupper() for form in side.forms], dtype=bool)
        features += [side.is_spaced[start], is_first & is_capitalized[start]]
    return np.ravel_multi_index(features, [_MAX_CATEGORY_LENGTH + 1, 2, 2, 2, 2])


def _get_lowest_frequencies(words: Words, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the corpus frequency of the rarest word in each span."""
    word_ids = _number_strings(words.forms, {})
    frequencies = np.bincount(word_ids)[word_ids]
    lowest = frequencies[starts]
    for offset in range(1, _MAX_PHRASE_WORDS):
        lowest = np.minimum(lowest, frequencies[np.minimum(starts + offset, ends - 1)])
    return lowest
