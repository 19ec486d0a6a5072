"""One side of a corpus as a single token array, which NumPy can transform at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

MAX_IN_MEMORY_PAIRS = 200_000
"""Reading this many takes about two seconds. A larger corpus stays memory-mapped."""


class InMemoryDataset:
    """Sentences of lengths `sizes`, concatenated in `tokens`."""

    def __init__(self, tokens: np.ndarray, sizes: np.ndarray) -> None:
        self.tokens, self.sizes, self.ends = tokens, sizes, sizes.cumsum()

    @classmethod
    def from_dataset(cls, sentences: Any) -> InMemoryDataset:
        """Read any of fairseq's token datasets. An `InMemoryDataset` is returned as it is."""
        if isinstance(sentences, cls):
            return sentences
        return cls.from_sentences(sentences[index] for index in range(len(sentences.sizes)))

    @classmethod
    def from_sentences(cls, sentences: Iterable[torch.Tensor]) -> InMemoryDataset:
        """Concatenate tensors of shape (length,)."""
        arrays = [sentence.numpy().astype(np.int32) for sentence in sentences]
        return cls(np.concatenate(arrays), np.array(list(map(len, arrays)), dtype=np.int64))

    def select_sentences(self, indices: np.ndarray) -> InMemoryDataset:
        """Return the sentences at `indices` (count,), in that order."""
        ends = self.ends[indices]
        return self.select_spans(ends - self.sizes[indices], ends)

    def select_spans(self, starts: np.ndarray, ends: np.ndarray) -> InMemoryDataset:
        """Return `tokens[start:end]` as a sentence, for each of `starts` and `ends` (count,)."""
        sizes = ends - starts
        shifts = ends - sizes.cumsum()
        return InMemoryDataset(self.tokens[np.arange(sizes.sum()) + shifts.repeat(sizes)], sizes)

    def concatenate(self, other: InMemoryDataset) -> InMemoryDataset:
        """Return these sentences, followed by those of `other`."""
        tokens = np.concatenate([self.tokens, other.tokens])
        return InMemoryDataset(tokens, np.concatenate([self.sizes, other.sizes]))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> torch.Tensor:
        end = self.ends[index]
        return torch.from_numpy(self.tokens[end - self.sizes[index] : end].astype(np.int64))
