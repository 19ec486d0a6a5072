"""A `LanguagePairDataset` that pads a batch with a few tensor operations, not a dozen per pair."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.data import LanguagePairDataset
from torch import Tensor

from interleave_plugin.data.in_memory_dataset import InMemoryDataset
from interleave_plugin.models.batch import HOST_INPUT_KEY, HostInput
from interleave_plugin.ops.packing import pad_tokens
from interleave_plugin.vocabulary.special_symbols import PAD


class _PairBatch(NamedTuple):
    ids: np.ndarray
    source: InMemoryDataset
    target: InMemoryDataset


class FastLanguagePairDataset(LanguagePairDataset):
    """Its batches equal fairseq's, and also carry their `HostInput`."""

    @classmethod
    def from_dataset(
        cls, dataset: LanguagePairDataset, source: Any, target: Any
    ) -> FastLanguagePairDataset:
        """Combine the settings of `dataset` with the token datasets `source` and `target`."""
        return cls(
            *(source, source.sizes, dataset.src_dict, target, target.sizes, dataset.tgt_dict),
            left_pad_source=dataset.left_pad_source,
            left_pad_target=dataset.left_pad_target,
            pad_to_multiple=dataset.pad_to_multiple,
            shuffle=dataset.shuffle,
        )

    def load_into_memory(self) -> FastLanguagePairDataset:
        """Return the same pairs, with each side as an `InMemoryDataset`."""
        return self.from_dataset(self, *map(InMemoryDataset.from_dataset, (self.src, self.tgt)))

    def __getitems__(self, indices: Any) -> Any:
        """torch's DataLoader passes the result to `collater`, and then reads no single items."""
        is_in_memory = isinstance(self.src, InMemoryDataset)
        if not (len(indices) and is_in_memory and self._is_default_padding):
            return [self[index] for index in indices]
        ids = np.asarray(indices, dtype=np.int64)
        return _PairBatch(ids, self.src.select_sentences(ids), self.tgt.select_sentences(ids))

    def collater(self, samples: Any, pad_to_length: Any = None) -> dict[str, Any]:
        if isinstance(samples, _PairBatch):
            return self._collate_batch(samples)
        if not samples or pad_to_length or not self._is_default_padding:
            return super().collater(samples, pad_to_length)
        ids = np.array([sample["id"] for sample in samples], dtype=np.int64)
        source, target = (
            InMemoryDataset.from_sentences(sample[side] for sample in samples)
            for side in ("source", "target")
        )
        return self._collate_batch(_PairBatch(ids, source, target))

    @property
    def _is_default_padding(self) -> bool:
        return self.pad_to_multiple == 1 and not self.left_pad_target

    def _collate_batch(self, batch: _PairBatch) -> dict[str, Any]:
        src_lengths, order = torch.from_numpy(batch.source.sizes).sort(descending=True)
        src_tokens = _pad_sentences(batch.source, self.left_pad_source)[order]
        target = _pad_sentences(batch.target, left_pad=False)[order]
        prev_output_tokens = target.roll(1, 1).masked_fill_(target == PAD, PAD)
        prev_output_tokens[:, 0] = self.eos
        net_input = {
            "src_tokens": src_tokens,
            "src_lengths": src_lengths,
            "prev_output_tokens": prev_output_tokens,
        }
        return {
            "id": torch.from_numpy(batch.ids)[order],
            "nsentences": len(order),
            "ntokens": int(np.count_nonzero(batch.target.tokens != PAD)),
            "net_input": net_input,
            "target": target,
            HOST_INPUT_KEY: HostInput(net_input),
        }


def _pad_sentences(sentences: InMemoryDataset, left_pad: bool) -> Tensor:
    tokens, lengths = map(torch.from_numpy, (sentences.tokens, sentences.sizes))
    return pad_tokens(tokens, lengths, left_pad)
