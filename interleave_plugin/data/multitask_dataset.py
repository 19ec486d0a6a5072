"""Labelled corpora, and several tasks' data as one dataset whose batches each hold one task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset, data_utils
from fairseq.data.indexed_dataset import MMapIndexedDataset

from interleave_plugin.corpus.paths import get_labelled_prefixes
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.data.language_pair_dataset import FastLanguagePairDataset
from interleave_plugin.names import TRANSLATION
from interleave_plugin.vocabulary.special_symbols import PAD


class LabelledDataset(FastLanguagePairDataset):
    """Source pieces and one label per word. `net_input` also has `task` and `word_indices`."""

    def __init__(
        self, directory: str, split: str, name: str, dictionaries: TaskDictionaries
    ) -> None:
        prefixes = get_labelled_prefixes(directory, split, name)
        pieces, self.word_indices, labels = (MMapIndexedDataset(str(path)) for path in prefixes)
        super().__init__(
            pieces,
            pieces.sizes,
            dictionaries.source,
            labels,
            labels.sizes,
            dictionaries.labels[name],
        )
        self.name = name

    @staticmethod
    def exists(directory: str, split: str, name: str) -> bool:
        return MMapIndexedDataset.exists(str(get_labelled_prefixes(directory, split, name)[0]))

    def collater(self, samples: list[Any], pad_to_length: Any = None) -> dict[str, Any]:
        batch = super().collater(samples, pad_to_length)
        if batch:
            word_indices = [self.word_indices[index] for index in batch["id"].tolist()]
            add_word_indices(batch["net_input"], word_indices, self.name)
        return batch


def add_word_indices(
    net_input: dict[str, Any], word_indices: list[torch.Tensor], task: str
) -> None:
    """Add `task` and `word_indices`, each sentence's tensor padded like `src_tokens`."""
    source = net_input["src_tokens"]
    padded = torch.zeros_like(source).masked_scatter_(
        source != PAD, torch.cat(word_indices).to(source)
    )
    net_input.update(task=task, word_indices=padded)


class MultitaskDataset(FairseqDataset):
    """The concatenation of `parts`, one dataset per task.

    `weights` maps a task to the number of passes over its data in `epoch`; the default is 1.
    `seed` fixes the order of sentences of equal length, and so the batches, across epochs.
    """

    def __init__(
        self,
        parts: Mapping[str, Any],
        weights: Mapping[str, float] | None = None,
        epoch: int = 1,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.parts, self.weights, self.epoch = dict(parts), weights or {}, epoch
        self.seed = seed
        self.starts = np.cumsum([0, *map(len, parts.values())])
        self.batches: dict[str, list[np.ndarray]] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> tuple[str, Any]:
        name, local_index = self.get_local_index(index)
        return name, self.parts[name][local_index]

    def size(self, index: int) -> Any:
        name, local_index = self.get_local_index(index)
        return self.parts[name].size(local_index)

    def collater(self, samples: list[tuple[str, Any]]) -> dict[str, Any]:
        return self.parts[samples[0][0]].collater([item for _, item in samples]) if samples else {}

    def ordered_indices(self) -> np.ndarray:
        parts = zip(self.starts, self.parts.values())
        with data_utils.numpy_seed(self.seed):
            return np.concatenate([start + part.ordered_indices() for start, part in parts])

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> tuple[Any, list[int]]:
        kept, ignored = [], []
        for name, start, local_indices in self._split_by_task(indices):
            valid_indices, too_long = self.parts[name].filter_indices_by_size(
                local_indices, max_sizes
            )
            kept.append(start + valid_indices)
            ignored += [start + index for index in too_long]
        return np.concatenate(kept), ignored

    def batch_by_size(self, indices: np.ndarray, **limits: Any) -> list[np.ndarray]:
        epoch_batches = []
        for name, start, local_indices in self._split_by_task(indices):
            batches = [
                start + np.asarray(b)
                for b in self.parts[name].batch_by_size(local_indices, **limits)
            ]
            self.batches[name] = batches
            if (weight := self.weights.get(name, 1)) != 1 and batches:
                # Each epoch continues a fixed permutation, so that all batches are used equally.
                count = max(1, round(weight * len(batches)))
                order = np.random.default_rng(0).permutation(len(batches))
                positions = np.arange((self.epoch - 1) * count, self.epoch * count)
                batches = [batches[index] for index in order[positions % len(batches)]]
            epoch_batches += batches
        return epoch_batches

    def get_task_batch(self, task: str, batch_index: int) -> dict[str, Any]:
        """Return a collated batch of `task`. `batch_index` wraps around."""
        batch = self.batches[task][batch_index % len(self.batches[task])]
        return self.collater([self[index] for index in batch])

    def get_local_index(self, index: int) -> tuple[str, int]:
        """Return the task that `index` belongs to, and the index within that task's dataset."""
        part = int(np.searchsorted(self.starts, index, side="right")) - 1
        return list(self.parts)[part], int(index - self.starts[part])

    def _split_by_task(self, indices: np.ndarray) -> Iterator[tuple[str, int, np.ndarray]]:
        for name, start, end in zip(self.parts, self.starts, self.starts[1:]):
            yield name, start, indices[(start <= indices) & (indices < end)] - start


def get_translation_dataset(dataset: Any) -> Any:
    """Return the sentence pairs in `dataset`, or None if it holds only labelling tasks."""
    return dataset.parts.get(TRANSLATION) if isinstance(dataset, MultitaskDataset) else dataset
