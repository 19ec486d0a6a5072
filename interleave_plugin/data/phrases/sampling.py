"""`--swap-phrases` and `--add-phrases`: new sentence pairs, sampled from a `PhraseTable`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from interleave_plugin.data.in_memory_dataset import InMemoryDataset
from interleave_plugin.data.phrases.table import PhraseTable
from interleave_plugin.vocabulary.special_symbols import EOS

_MAX_SWAPPED_WORDS = 4
_PHRASES_PER_PAIR = 4


def swap_phrases(
    sides: Sequence[InMemoryDataset],
    table: PhraseTable,
    swap_p: float,
    max_lengths: Sequence[float],
    rng: np.random.Generator,
) -> list[InMemoryDataset]:
    """Return the source and target `sides`, with phrase pairs replaced by others of their category.

    A source word is chosen to begin a replaced phrase with probability `swap_p`. A sentence pair
    that exceeds `max_lengths` (source, target), before or afterwards, stays as it is.
    """
    old = _sample_disjoint_phrases(table, swap_p, rng)
    new = _sample_replacements(table, old, rng)
    sentence_indices, token_counts = table.sentence_indices[old], np.diff(table.spans, axis=1)[:, 0]
    sizes = np.array([side.sizes for side in sides])
    new_sizes = sizes.copy()
    np.add.at(new_sizes.T, sentence_indices, (token_counts[:, new] - token_counts[:, old]).T)
    fits = (np.maximum(sizes, new_sizes) <= np.array(max_lengths)[:, None]).all(0)
    old, new = old[fits[sentence_indices]], new[fits[sentence_indices]]
    return [
        InMemoryDataset(_replace_spans(side, spans[:, old], spans[:, new]), side_sizes)
        for side, spans, side_sizes in zip(sides, table.spans, np.where(fits, new_sizes, sizes))
    ]


def _sample_disjoint_phrases(
    table: PhraseTable, swap_p: float, rng: np.random.Generator
) -> np.ndarray:
    """Return indices into `table`. Phrases that are disjoint in the source are so in the target."""
    starts, ends = table.spans[0]
    candidates = np.flatnonzero(table.word_counts <= _MAX_SWAPPED_WORDS)
    first_indices = np.flatnonzero(np.diff(starts[candidates], prepend=-1))
    counts = np.diff(first_indices, append=len(candidates))
    sampled = candidates[first_indices + rng.integers(counts)][rng.random(len(counts)) < swap_p]
    previous_ends = np.maximum.accumulate(np.append(0, ends[sampled]))[:-1]
    return sampled[starts[sampled] >= previous_ends]


def _sample_replacements(
    table: PhraseTable, phrase_indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return for each of `phrase_indices` a phrase of its category, sampled by weight."""
    order = np.argsort(table.categories, kind="stable")
    cumulative = np.append(0, table.weights[order].cumsum())
    bounds = np.append(0, np.bincount(table.categories).cumsum())
    first, end = (bounds[table.categories[phrase_indices] + offset] for offset in (0, 1))
    points = rng.uniform(cumulative[first], cumulative[end])
    return order[(cumulative.searchsorted(points, side="right") - 1).clip(first, end - 1)]


def _replace_spans(side: InMemoryDataset, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the tokens of `side`, with the disjoint spans `old` (2, count) replaced by `new`."""
    order = np.argsort(old[0])
    spans = np.empty((2, 2 * len(order) + 1), dtype=np.int64)
    spans[:, ::2] = np.append(0, old[1, order]), np.append(old[0, order], len(side.tokens))
    spans[:, 1::2] = new[:, order]
    return side.select_spans(*spans).tokens


def sample_phrase_pairs(
    sides: Sequence[InMemoryDataset],
    table: PhraseTable,
    ratio: float,
    max_lengths: Sequence[float],
    rng: np.random.Generator,
) -> list[InMemoryDataset]:
    """Return a source and a target with about `ratio` times as many source words as `sides`.

    Each pair concatenates several phrase pairs, so that it is about as long as a sentence.
    Pairs that exceed `max_lengths` (source, target) are omitted.
    """
    probabilities = table.weights * table.is_spaced
    probabilities /= probabilities.sum()
    words_per_pair = _PHRASES_PER_PAIR * table.word_counts @ probabilities
    pair_count = int(np.ceil(ratio * table.corpus_word_count / words_per_pair))
    indices = rng.choice(len(probabilities), pair_count * _PHRASES_PER_PAIR, p=probabilities)
    pairs = []
    for side, spans in zip(sides, table.spans):
        phrases = side.select_spans(*spans[:, indices])
        ends = phrases.ends[_PHRASES_PER_PAIR - 1 :: _PHRASES_PER_PAIR]
        tokens = np.insert(phrases.tokens, ends, EOS)
        pairs.append(InMemoryDataset(tokens, np.diff(ends, prepend=0) + 1))
    fits = (pairs[0].sizes <= max_lengths[0]) & (pairs[1].sizes <= max_lengths[1])
    return [side.select_sentences(np.flatnonzero(fits)) for side in pairs]
