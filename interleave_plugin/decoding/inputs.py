"""The inputs of the search, and conversions from and to fairseq's batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import sub
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interleave_plugin.decoding.brevity_penalty import BrevityPenalty
from interleave_plugin.decoding.constraints.rules import TagPattern
from interleave_plugin.decoding.length_limit import LengthLimit
from interleave_plugin.ops.packing import pad_tokens
from interleave_plugin.vocabulary.side_vocabulary import SENTENCEPIECE, Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS, PAD
from interleave_plugin.vocabulary.subwords import SPACE_MARK


@dataclass(frozen=True)
class DecodingSpec:
    """What the search needs to know of a task, apart from its models."""

    task: str
    """`mt` or a label set."""
    source: Vocabulary
    target: Vocabulary
    """The output side of `task`."""
    length_limit: LengthLimit
    max_target_positions: int
    left_pad_source: bool
    brevity_penalty: BrevityPenalty | None = None

    def count_longest_word(self, source: np.ndarray) -> int:
        """Return the most tokens between two spaces in `source`, which ends with EOS."""
        ends = self._is_word_boundary[source].nonzero()[0].tolist()
        return max(map(sub, ends, [-1, *ends]), default=0)

    @cached_property
    def _is_word_boundary(self) -> np.ndarray:
        """(vocab_size,): a word's first piece in sentencepiece, its last in subword-nmt."""
        if self.source.subword_format == SENTENCEPIECE:
            is_boundary = [symbol.startswith(SPACE_MARK) for symbol in self.source.symbols]
        else:
            is_boundary = [not symbol.endswith("@@") for symbol in self.source.symbols]
        is_boundary[EOS] = True
        return np.array(is_boundary)


class DecodingInput(NamedTuple):
    """One sentence. The arrays hold dictionary indices, without padding."""

    source: np.ndarray
    """With EOS."""
    reference: np.ndarray | None = None
    """With EOS; read by `--force`."""
    prefix: np.ndarray | None = None
    """The tokens that the output must begin with."""
    word_indices: np.ndarray | None = None
    """For labelling: the word that each token of `source` belongs to."""
    tag_pattern: TagPattern | None = None
    """From `--force-tags`: the tags allowed for each word."""
    phrases: Sequence[Sequence[int]] = ()
    """From `--constraints`: sequences of pieces that the output must contain."""


def unpack_sample(
    sample: dict[str, Any], prefix_tokens: Tensor | None = None
) -> list[DecodingInput]:
    """Split fairseq's `sample` and `prefix_tokens` (batch, prefix_size) into sentences."""
    src_tokens = sample["net_input"]["src_tokens"]

    def remove_padding(padded: Tensor | None, tokens: Tensor | None = None) -> list:
        if padded is None:
            return [None] * len(src_tokens)
        is_token = (padded if tokens is None else tokens).cpu().numpy() != PAD
        return [row[row_mask] for row, row_mask in zip(padded.cpu().numpy(), is_token)]

    return list(
        map(
            DecodingInput,
            remove_padding(src_tokens),
            remove_padding(sample.get("target")),
            remove_padding(prefix_tokens),
            remove_padding(sample["net_input"].get("word_indices"), src_tokens),
            sample.get("tag_patterns") or [None] * len(src_tokens),
        )
    )


def collate_sources(inputs: Sequence[DecodingInput], left_pad: bool) -> dict[str, Tensor]:
    """Return fairseq's `net_input` for `inputs`, on the CPU."""
    lengths = torch.tensor([len(item.source) for item in inputs])

    def pad_rows(rows: list[np.ndarray]) -> Tensor:
        return pad_tokens(torch.from_numpy(np.concatenate(rows)), lengths, left_pad)

    net_input = {"src_tokens": pad_rows([item.source for item in inputs]), "src_lengths": lengths}
    if word_indices := [item.word_indices for item in inputs if item.word_indices is not None]:
        net_input["word_indices"] = pad_rows(word_indices)
    return net_input
