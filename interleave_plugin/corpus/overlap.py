"""Overlap between training and evaluation data, which inflates scores."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Overlap(NamedTuple):
    """The sorted, 0-based indices of the test pairs whose source or target occurs in training."""

    source_indices: list[int]
    target_indices: list[int]

    @property
    def indices(self) -> list[int]:
        """The test pairs that share either side."""
        return sorted({*self.source_indices, *self.target_indices})


def get_comparison_key(text: str) -> str:
    """Return `text` in NFC without white space, so that tokenisation hides no duplicate."""
    return "".join(unicodedata.normalize("NFC", text).split())


def find_overlap(
    train_pairs: Iterable[Sequence[str]], test_pairs: Iterable[Sequence[str]]
) -> Overlap:
    """Find the `test_pairs` that share their source or their target with one of `train_pairs`.

    A pair is a source text and a target text. Empty text matches nothing. `train_pairs` is
    streamed, so memory grows with `test_pairs` alone.
    """
    unmatched: list[dict[str, list[int]]] = [defaultdict(list), defaultdict(list)]
    for index, pair in enumerate(test_pairs):
        for indices_by_key, text in zip(unmatched, pair):
            if key := get_comparison_key(text):
                indices_by_key[key].append(index)
    matched: list[list[int]] = [[], []]
    for pair in train_pairs:
        for indices, indices_by_key, text in zip(matched, unmatched, pair):
            indices += indices_by_key.pop(get_comparison_key(text), ())
    return Overlap(*map(sorted, matched))
