"""Word alignment by two HMMs that are trained to agree (Liang, Taskar and Klein 2006)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from interleave_plugin.data.in_memory_dataset import InMemoryDataset

_MODEL1_ITERATIONS = 3
_HMM_ITERATIONS = 4
_NULL_PROBABILITY = 0.15
_MAX_JUMP = 7
_PRIOR_COUNT = 2.0
"""Added to each word's count, which keeps a rare word from collecting unrelated links."""
_IDENTITY_COUNT = 1.0
"""Added to the count of a word with itself: names, numbers and cognates."""
_LINK_THRESHOLD = 0.5
_BATCH_CELL_COUNT = 100_000


class _Batch(NamedTuple):
    """Sentence pairs of similar lengths. Lists hold the source, then the target."""

    word_indices: list[np.ndarray]
    """(batch, max_length): indices into a side's `tokens`, or -1 for padding."""
    words: list[np.ndarray]
    """(batch, max_length): word ids."""
    entries: np.ndarray
    """(batch, max_source_length, max_target_length): indices into the translation table."""


def align_words(source: InMemoryDataset, target: InMemoryDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the links between the words of parallel sentences, none of which is empty.

    The tokens of `source` and `target` are word ids from one vocabulary.

    Returns:
        Each link's index into `source.tokens` and into `target.tokens`, both (link_count,).
    """
    batches, entry_words = _build_batches(source, target)
    directions = [_Hmm(entry_words, side) for side in (0, 1)]
    is_identical = entry_words[0] == entry_words[1]
    for iteration in range(_MODEL1_ITERATIONS + _HMM_ITERATIONS):
        counts = _IDENTITY_COUNT * is_identical
        for batch in batches:
            forward, backward = (hmm.compute_posteriors(batch) for hmm in directions)
            np.add.at(counts, batch.entries.ravel(), (forward * backward).ravel())
        for hmm in directions:
            hmm.update_parameters(counts, has_jumps=iteration + 1 >= _MODEL1_ITERATIONS)
    links = []
    for batch in batches:
        forward, backward = (hmm.compute_posteriors(batch) for hmm in directions)
        rows, *positions = np.nonzero(forward + backward > 2 * _LINK_THRESHOLD)
        links.append([indices[rows, at] for indices, at in zip(batch.word_indices, positions)])
    source_indices, target_indices = np.concatenate(links, axis=1)
    return source_indices, target_indices


def _build_batches(
    source: InMemoryDataset, target: InMemoryDataset
) -> tuple[list[_Batch], tuple[np.ndarray, np.ndarray]]:
    """Return the batches, and the source and target word of each translation table entry."""
    sides = source, target
    lengths = np.maximum(source.sizes, target.sizes)
    order = np.argsort(lengths, kind="stable")
    batch_numbers = (lengths[order] ** 2).cumsum() // _BATCH_CELL_COUNT
    vocab_size = int(max(side.tokens.max() for side in sides)) + 1
    partial_batches = []
    for rows in np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1):
        word_indices = [_get_padded_indices(side, rows) for side in sides]
        words = [side.tokens[indices] for side, indices in zip(sides, word_indices)]
        keys = words[0][:, :, None].astype(np.int64) * vocab_size + words[1][:, None, :]
        unique_keys, inverse = np.unique(keys, return_inverse=True)
        inverse = inverse.reshape(keys.shape).astype(np.int32)
        partial_batches.append((word_indices, words, unique_keys, inverse))
    table_keys = np.unique(np.concatenate([keys for _, _, keys, _ in partial_batches]))
    batches = [
        _Batch(word_indices, words, table_keys.searchsorted(keys).astype(np.int32)[inverse])
        for word_indices, words, keys, inverse in partial_batches
    ]
    return batches, np.divmod(table_keys, vocab_size)


def _get_padded_indices(side: InMemoryDataset, rows: np.ndarray) -> np.ndarray:
    sizes = side.sizes[rows, None]
    positions = np.arange(sizes.max())
    return np.where(positions < sizes, side.ends[rows, None] - sizes + positions, -1)


class _Hmm:
    """Emits the words of one side. Its states are the positions of the other, `state_side`."""

    def __init__(self, entry_words: tuple[np.ndarray, np.ndarray], state_side: int) -> None:
        self._state_side, self._state_words = state_side, entry_words[state_side]
        vocab_size = entry_words[1 - state_side].max() + 1
        self._emissions = np.full(len(self._state_words), 1 / vocab_size)
        self._null_emissions = np.full(vocab_size, 1 / vocab_size)
        self._null_counts = np.zeros(vocab_size)
        # Uniform jumps make it IBM model 1.
        self._jumps = np.ones(2 * _MAX_JUMP + 1)
        self._jump_counts = np.zeros_like(self._jumps)
        self._jump_chances = np.zeros_like(self._jumps)

    def compute_posteriors(self, batch: _Batch) -> np.ndarray:
        """Return link probabilities shaped like `batch.entries`, and accumulate counts."""
        side = self._state_side
        is_state, is_word = (batch.word_indices[index] >= 0 for index in (side, 1 - side))
        words, is_word = batch.words[1 - side].T, is_word.T
        # All arrays are (step, batch, state). A padded step emits from null with probability 1.
        entries = batch.entries.transpose(2 - side, 0, 1 + side)
        emissions = self._emissions[entries] * is_state * is_word[..., None]
        emissions *= 1 - _NULL_PROBABILITY
        nulls = np.where(is_word, _NULL_PROBABILITY * self._null_emissions[words], 1)[..., None]
        positions = np.arange(is_state.shape[1])
        jump_indices = (positions - positions[:, None]).clip(-_MAX_JUMP, _MAX_JUMP) + _MAX_JUMP
        transitions = self._jumps[jump_indices]
        row_scales = 1 / (is_state @ transitions.T)

        previous, linked = np.empty_like(emissions), np.empty_like(emissions)
        scales = np.empty_like(nulls)
        state = np.broadcast_to(positions == 0, is_state.shape).astype(float)
        for step in range(len(emissions)):
            previous[step] = state
            linked[step] = (state * row_scales) @ transitions * emissions[step]
            # A word that is emitted from null keeps the position of the last link.
            state = linked[step] + state * nulls[step]
            scales[step] = 1 / state.sum(1, keepdims=True)
            state *= scales[step]
        future = np.empty_like(emissions)
        state = np.ones(is_state.shape)
        for step in reversed(range(len(emissions))):
            future[step] = state = state * scales[step]
            state = (state * emissions[step]) @ transitions.T * row_scales + state * nulls[step]

        posteriors = linked * future
        np.add.at(self._null_counts, words[is_word], (1 - posteriors.sum(2))[is_word].clip(0))
        origins = (previous * row_scales).reshape(-1, len(positions))
        arrivals = (emissions * future).reshape(origins.shape)
        np.add.at(self._jump_counts, jump_indices, origins.T @ arrivals * transitions)
        np.add.at(self._jump_chances, jump_indices, is_state.T.astype(float) @ is_state)
        return np.moveaxis(posteriors, 0, 2 - side)

    def update_parameters(self, link_counts: np.ndarray, has_jumps: bool) -> None:
        """The M step. `link_counts` has a value for each translation table entry."""
        totals = np.bincount(self._state_words, link_counts) + _PRIOR_COUNT
        prior = _PRIOR_COUNT / len(self._null_counts)
        self._emissions = (link_counts + prior) / totals[self._state_words]
        self._null_emissions = (self._null_counts + prior) / (
            self._null_counts.sum() + _PRIOR_COUNT
        )
        if has_jumps:
            # The first and the last entry each stand for many positions.
            self._jumps = (self._jump_counts + 1e-3) / (self._jump_chances + 1)
        for counts in (self._null_counts, self._jump_counts, self._jump_chances):
            counts.fill(0)
