"""`--split-pieces`: a new subword segmentation of the training data in every epoch.

Like BPE-dropout (Provilkov, Emelianenko and Voita 2020) it skips merges at random, but it undoes
them on the prepared data, so it needs neither the text nor a tagger.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from fairseq.data import LanguagePairDataset

from interleave_plugin.data.in_memory_dataset import InMemoryDataset
from interleave_plugin.data.language_pair_dataset import FastLanguagePairDataset
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import PAD
from interleave_plugin.vocabulary.subword_nmt import CONTINUATION_MARK


class BpeDropout:
    """Splits the pieces of `vocabulary` into the two pieces that they were merged from."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        symbols = vocabulary.symbols
        indices = {symbols[index]: index for index in vocabulary.pieces}

        def get_merge_rank(piece: str) -> int:
            """Pieces are ordered by their merges, and a single character needs none."""
            return indices[piece] if len(piece.removesuffix(CONTINUATION_MARK)) > 1 else 0

        # (vocab_size, 2); padding for a symbol that is no merge.
        self.merge_children = np.full((len(symbols), 2), PAD, dtype=np.int32)
        for piece, index in indices.items():
            splits = vocabulary.list_piece_splits(piece)
            if known := [pair for pair in splits if pair[0] in indices and pair[1] in indices]:
                earliest = min(known, key=lambda pair: max(map(get_merge_rank, pair)))
                self.merge_children[index] = [indices[child] for child in earliest]

    def split_tokens(
        self, tokens: np.ndarray, dropout_p: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Split each of `tokens` (length,) with probability `dropout_p`, recursively.

        Returns:
            The new tokens (new_length,), and for each its index in `tokens`.
        """
        source_indices, candidates = np.arange(len(tokens)), np.arange(len(tokens))
        while True:
            sampled_indices = candidates[rng.random(len(candidates)) < dropout_p]
            split_indices = sampled_indices[self.merge_children[tokens[sampled_indices], 0] != PAD]
            if not len(split_indices):
                return tokens, source_indices
            left, right = self.merge_children[tokens[split_indices]].T
            tokens = np.insert(tokens, split_indices, left)
            source_indices = np.insert(source_indices, split_indices, source_indices[split_indices])
            left_indices = split_indices + np.arange(len(split_indices))
            tokens[left_indices + 1] = right
            candidates = np.column_stack([left_indices, left_indices + 1]).ravel()


def build_splitters(*dictionaries: Any) -> list[BpeDropout]:
    """Return the `BpeDropout` of each of a task's `dictionaries`."""
    return [BpeDropout(dictionary.vocabulary) for dictionary in dictionaries]


def apply_bpe_dropout(
    dataset: LanguagePairDataset,
    dropout_p: float,
    max_lengths: Sequence[float],
    seed: list[int],
    splitters: Sequence[BpeDropout] | None = None,
) -> LanguagePairDataset:
    """Return a copy of `dataset` in which each piece is split with probability `dropout_p`.

    A sentence that would exceed its side's entry in `max_lengths` keeps its segmentation.
    `splitters` is a reusable result of `build_splitters`.
    """
    rng = np.random.default_rng(seed)
    splitters = splitters or build_splitters(dataset.src_dict, dataset.tgt_dict)
    sides = zip((dataset.src, dataset.tgt), splitters, max_lengths)
    source, target = (
        _resegment(sentences, splitter, dropout_p, max_length, rng)
        for sentences, splitter, max_length in sides
    )
    return FastLanguagePairDataset.from_dataset(dataset, source, target)


def _resegment(
    sentences: Any,
    bpe_dropout: BpeDropout,
    dropout_p: float,
    max_length: float,
    rng: np.random.Generator,
) -> InMemoryDataset:
    sentences = InMemoryDataset.from_dataset(sentences)
    original, sizes = sentences.tokens, sentences.sizes
    tokens, source_indices = bpe_dropout.split_tokens(original, dropout_p, rng)
    sentence_indices = np.arange(len(sizes)).repeat(sizes)[source_indices]
    new_sizes = np.bincount(sentence_indices, minlength=len(sizes))
    is_too_long = new_sizes > max_length
    is_reverted = is_too_long[sentence_indices]
    is_first_child = np.diff(source_indices, prepend=-1) > 0
    tokens = np.where(is_reverted, original[source_indices], tokens)[~is_reverted | is_first_child]
    return InMemoryDataset(tokens, np.where(is_too_long, sizes, new_sizes))
