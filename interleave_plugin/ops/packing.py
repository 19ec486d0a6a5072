"""Packed batches, which have one row per token, and their conversion to and from padded ones."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from interleave_plugin.ops.capabilities import HAS_AVX512
from interleave_plugin.vocabulary.special_symbols import PAD


def pad_tokens(tokens: Tensor, lengths: Tensor, left_pad: bool) -> Tensor:
    """Map concatenated sentences (tokens,) of `lengths` (batch,) to (batch, max_length)."""
    is_token = torch.arange(int(lengths.max())) < lengths[:, None]
    is_token = is_token.flip(1) if left_pad else is_token
    return torch.full(is_token.shape, PAD).masked_scatter_(is_token, tokens.long())


def round_up_row_count(row_count: int) -> int:
    """Round up slightly, so that shapes repeat: oneDNN compiles a kernel for each shape."""
    if row_count <= 64 or not HAS_AVX512:
        # Without AVX-512, matmuls go through MKL, which takes any shape.
        multiple = 8
    elif row_count <= 512:
        multiple = 32
    else:
        multiple = max(128, 1 << (row_count.bit_length() - 6))
    return -(-row_count // multiple) * multiple


class LayoutShape(NamedTuple):
    """The sizes of a packed batch that the host must know."""

    row_count: int
    """Rows of the packed tensor: the tokens, then at least one padding row."""
    max_length: int
    """Positions of the padded tensor."""
    token_count: int | None
    """None in a bucketed batch, whose shape must not depend on it. Such a batch ends with an
    empty sentence, to which all padding rows belong."""


class PackedBatchLayout:
    """Converts between packed rows and sentences padded on the right, without a device sync.

    Padding rows and padding positions hold arbitrary finite values, and their gradients are zero.

    Attributes:
        lengths, starts: (batch,), each sentence's token count and first row.
        sentence_indices, positions: (rows,), each row's location in the padded tensor.
        is_token: (rows,), False for padding rows.
    """

    def __init__(self, lengths: Tensor, shape: LayoutShape) -> None:
        self.lengths, self.batch_size = lengths, len(lengths)
        self.row_count, self.max_length, self.token_count = shape
        ends = lengths.cumsum(0)
        self.starts = ends - lengths
        rows = self._arange(self.row_count)
        self.is_token = rows < ends[-1:]
        self.sentence_indices = torch.searchsorted(ends[:-1], rows, right=True)
        self.positions = (rows - self.starts[self.sentence_indices]) * self.is_token
        self._gather_indices: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    @cached_property
    def padding_mask(self) -> Tensor:
        """(batch, 1, 1, max_length), added to attention scores: 0 at tokens and -inf at padding."""
        # An empty sentence keeps one position, or its softmax would be NaN.
        is_visible = self._arange(self.max_length) < self.lengths.clamp_min(1)[:, None]
        return is_visible.float().log()[:, None, None]

    def to_padded(self, packed: Tensor, heads: int = 1, parts: int = 1) -> Tensor:
        """Map (rows, parts * heads * dim) to (parts, batch, heads, max_length, dim)."""
        to_padded, to_packed = self._get_gather_indices(heads, parts)
        vectors = packed.reshape(len(to_packed), -1)
        padded = _Gather.apply(vectors, (to_padded, None), self._zero_padding(to_packed))
        return padded.view(parts, self.batch_size, heads, self.max_length, -1)

    def to_packed(self, padded: Tensor) -> Tensor:
        """Map (batch, heads, max_length, dim) to (rows, heads * dim)."""
        to_padded, to_packed = self._get_gather_indices(padded.size(1), 1)
        vectors = padded.reshape(len(to_padded), -1)
        packed = _Gather.apply(vectors, self._zero_padding(to_packed), (to_padded, None))
        return packed.view(self.row_count, -1)

    def _arange(self, size: int) -> Tensor:
        return torch.arange(size, device=self.lengths.device)

    def _zero_padding(self, to_packed: Tensor) -> _GatherSpec:
        """Zero the padding rows, unless they read an empty sentence, whose gradient is zero."""
        if self.token_count is None:
            return to_packed, None
        return to_packed, self.token_count * (len(to_packed) // self.row_count)

    @cached_property
    def _row_indices(self) -> Tensor:
        """(batch, max_length), the row of each position. Padding reads the last row."""
        positions = self._arange(self.max_length)
        is_padding = positions >= self.lengths[:, None]
        return (self.starts[:, None] + positions).masked_fill_(is_padding, self.row_count - 1)

    def _get_gather_indices(self, heads: int, parts: int) -> tuple[Tensor, Tensor]:
        """Return the source of each head's vector in the padded tensor, and in the packed one."""
        if (heads, parts) not in self._gather_indices:
            part, head = self._arange(parts)[:, None], self._arange(heads)
            column = (part * heads + head)[:, None, :, None]
            to_padded = self._row_indices[None, :, None, :] * (parts * heads) + column
            token_offset = self.sentence_indices * (heads * self.max_length) + self.positions
            head_offset = (part * (self.batch_size * heads) + head) * self.max_length
            to_packed = token_offset[:, None, None] + head_offset
            self._gather_indices[heads, parts] = to_padded.flatten(), to_packed.flatten()
        return self._gather_indices[heads, parts]


# Row indices, and the output row from which on the result is zero, if any.
_GatherSpec = tuple[Tensor, Optional[int]]


class _Gather(torch.autograd.Function):
    """A row gather whose gradient is the inverse gather, which is far faster than a scatter."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, forward: _GatherSpec, inverse: _GatherSpec) -> Tensor:
        ctx.inverse = inverse
        return _gather_rows(inputs, *forward)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return _gather_rows(grad_output.contiguous(), *ctx.inverse), None, None


def _gather_rows(inputs: Tensor, indices: Tensor, zero_from: int | None) -> Tensor:
    output = inputs.index_select(0, indices)
    if zero_from is not None:
        output[zero_from:] = 0
    return output


def select_in_place(tensor: Tensor, indices: Tensor, dim: int = 0) -> Tensor:
    """Return `tensor.index_select(dim, indices)`. A CPU overwrites only the slices that move."""
    if not tensor.is_cpu:
        return tensor.index_select(dim, indices)
    moved = (indices != torch.arange(len(indices))).nonzero()[:, 0]
    # Indexing copies one element at a time, so reinterpret the data as 16-byte elements.
    is_aligned = tensor.size(-1) * tensor.element_size() % 16 == 0
    view = (tensor.view(torch.complex128) if is_aligned else tensor).movedim(dim, 0)
    view[moved] = view[indices[moved]]
    return tensor.narrow(dim, 0, len(indices))
