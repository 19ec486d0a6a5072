"""From a padded batch on the host to the packed tensors that a model reads on its device.

Everything whose size depends on the data is computed here, with NumPy. The forward pass then never
reads a value back from the device, and a bucketed batch can be replayed in a CUDA graph.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interleave_plugin.models.factored.tag_embedding import (
    END_SENTENCE,
    FIRST_TAG,
    TagEmbedding,
)
from interleave_plugin.models.word_embedding import WordEmbedding
from interleave_plugin.ops.cross_entropy import IGNORE_INDEX
from interleave_plugin.ops.packing import LayoutShape, PackedBatchLayout, round_up_row_count
from interleave_plugin.vocabulary.special_symbols import PAD

# A GPU runs smaller shapes no faster, so they share one bucket.
_MIN_BUCKET_ROWS, _MIN_BUCKET_SIZE = 1024, 16
_FILL_VALUES = {"tokens": PAD, "targets": IGNORE_INDEX, "piece_targets": PAD}

HostSide = dict[str, np.ndarray]
"""The unpadded arrays of a source or target, named like the fields of `PackedSide`."""


HOST_INPUT_KEY = "host_input"
"""The key of a sample's `HostInput`."""


class HostInput:
    """A batch's `net_input` on the CPU. fairseq's `move_to_cuda` leaves this object as it is."""

    def __init__(self, net_input: dict[str, Tensor]) -> None:
        self.net_input = net_input


class PackedSide(NamedTuple):
    """A source or target on the device. Tensors have shape (rows,) unless stated otherwise."""

    layout: PackedBatchLayout
    tokens: Tensor
    tags: Tensor | None = None
    """With factored tags: the tag decision of each token's word."""
    lemmas: Tensor | None = None
    """With factored source tags: the lemma symbol of each token's word, or PAD."""
    word_ids: Tensor | None = None
    """With `--word-embeddings`: the id of each source token's word."""
    word_indices: Tensor | None = None
    """For labelling: each source token's word within its sentence."""
    spelling: Tensor | None = None
    """For labelling: (rows, features), the hashed spelling of the word that begins at a row."""
    targets: Tensor | None = None
    """The next token; for a factored decoder, the next tag decision."""
    piece_rows: Tensor | None = None
    """For a factored decoder: (piece_rows,), the rows that a piece follows."""
    piece_targets: Tensor | None = None
    """(piece_rows,), the token of that piece."""


class SideShape(NamedTuple):
    layout: LayoutShape
    field_shapes: tuple[tuple[str, tuple[int, ...]], ...]


def pack_side(
    tokens: np.ndarray,
    tag_embedding: TagEmbedding | None,
    with_targets: bool = False,
    word_embedding: WordEmbedding | None = None,
) -> HostSide:
    """Remove the padding from `tokens` (batch, max_length), and fold in factored tags.

    `with_targets` is for `prev_output_tokens`, and adds what the loss needs.
    """
    is_token = tokens != PAD
    tokens, lengths = tokens[is_token], is_token.sum(1)
    side = {"lengths": lengths, "tokens": tokens}
    if word_embedding is not None:
        side["word_ids"] = word_embedding.assign_word_ids(tokens)
    # Each sentence's input begins with EOS, which is also the last target of the one before.
    if tag_embedding is None:
        return {**side, "targets": np.roll(tokens, -1)} if with_targets else side
    decisions, word_tags = tag_embedding.assign_word_tags(tokens)
    is_row = (decisions < FIRST_TAG) & ~tag_embedding.is_lemma(tokens)
    side["lengths"] = np.diff(is_row.cumsum()[lengths.cumsum() - 1], prepend=0)
    side["tokens"], side["tags"] = tokens[is_row], word_tags[is_row]
    if word_embedding is not None:
        side["word_ids"] = side["word_ids"][is_row]
    if tag_embedding.has_lemmas:
        side["lemmas"] = tag_embedding.assign_word_lemmas(tokens, decisions)[is_row]
    if with_targets:
        side["targets"] = np.roll(decisions, -1)[is_row]
        side["piece_rows"] = np.flatnonzero(side["targets"] != END_SENTENCE)
        side["piece_targets"] = np.roll(side["tokens"], -1)[side["piece_rows"]]
    return side


def serialize_batch(
    sides: list[HostSide], device: torch.device, bucketed: bool = False
) -> tuple[tuple[SideShape, ...], Tensor]:
    """Pad all arrays, and copy them to `device` as one int64 tensor.

    Args:
        sides: the source, and optionally the target.
        device: the model's device.
        bucketed: round the shapes up coarsely and for both sides together, so that few occur.

    Returns:
        The shapes, which are hashable, and the tensor. `deserialize_batch` takes both.
    """
    shapes = _get_bucketed_shapes(sides) if bucketed else tuple(map(_get_tight_shape, sides))
    sizes = _get_field_sizes(shapes)
    buffer = torch.empty(sum(sizes), dtype=torch.long, pin_memory=device.type == "cuda")
    fields = iter(np.split(buffer.numpy(), np.cumsum(sizes)))
    for side, shape in zip(sides, shapes):
        for name, field_shape in shape.field_shapes:
            field, values = next(fields).reshape(field_shape), side[name]
            field[: len(values)] = values
            field[len(values) :] = _FILL_VALUES.get(name, 0)
    return shapes, buffer.to(device, non_blocking=True)


def deserialize_batch(shapes: tuple[SideShape, ...], buffer: Tensor) -> list[PackedSide]:
    """Split the result of `serialize_batch` into its sides."""
    tensors, sides = iter(buffer.split(_get_field_sizes(shapes))), []
    for shape in shapes:
        fields = {name: next(tensors).view(field_shape) for name, field_shape in shape.field_shapes}
        sides.append(PackedSide(PackedBatchLayout(fields.pop("lengths"), shape.layout), **fields))
    return sides


def _get_field_sizes(shapes: tuple[SideShape, ...]) -> list[int]:
    return [math.prod(field_shape) for shape in shapes for _, field_shape in shape.field_shapes]


def _build_shape(side: HostSide, layout: LayoutShape, row_counts: dict[str, int]) -> SideShape:
    return SideShape(
        layout, tuple((name, (row_counts[name], *side[name].shape[1:])) for name in side)
    )


def _get_tight_shape(side: HostSide) -> SideShape:
    row_counts = {name: round_up_row_count(len(values) + 1) for name, values in side.items()}
    layout = LayoutShape(row_counts["tokens"], int(side["lengths"].max()), len(side["tokens"]))
    return _build_shape(side, layout, {**row_counts, "lengths": len(side["lengths"])})


def _get_bucketed_shapes(sides: list[HostSide]) -> tuple[SideShape, ...]:
    row_count = _round_to_bucket(max(len(side["tokens"]) for side in sides) + 1, _MIN_BUCKET_ROWS)
    max_length = _round_to_bucket(max(side["lengths"].max() for side in sides), _MIN_BUCKET_SIZE)
    batch_size = _round_to_bucket(len(sides[0]["lengths"]) + 1, _MIN_BUCKET_SIZE)
    layout = LayoutShape(row_count, max_length, None)
    return tuple(
        _build_shape(side, layout, {**dict.fromkeys(side, row_count), "lengths": batch_size})
        for side in sides
    )


def _round_to_bucket(size: int, minimum: int) -> int:
    """Return the first of `minimum` times 1, 1.5, 2, 3, 4, 6... that is at least `size`."""
    bucket = minimum
    while bucket * 3 // 2 < size:
        bucket *= 2
    return bucket if bucket >= size else bucket * 3 // 2
