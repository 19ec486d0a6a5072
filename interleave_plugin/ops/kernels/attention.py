"""The kernel of attention without padding: each query row has its own list of key rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from interleave_plugin.ops.kernels.builder import (
    FLOAT,
    INT64,
    LANES,
    KernelBuilder,
    Matrix,
    Pointer,
    Value,
    Variable,
)
from interleave_plugin.ops.kernels.normalization import emit_exponentials
from interleave_plugin.ops.kernels.program import ROW_COUNT, Buffer, Placeholder, ProgramBuilder

# Values are summed in this many independent chains, which hides the latency of each addition.
_VALUE_CHAINS = 2


@dataclass(frozen=True)
class KeyLists:
    """The placeholders that say which key rows each query row attends to."""

    indices: Placeholder = field(default_factory=Placeholder)
    starts: Placeholder = field(default_factory=Placeholder)
    counts: Placeholder = field(default_factory=Placeholder)
    scratch: Placeholder = field(default_factory=Placeholder)

    def bind_arrays(
        self, indices: np.ndarray, starts: np.ndarray, counts: np.ndarray, head_count: int
    ) -> dict[Placeholder, np.ndarray]:
        """Return inputs with which row i attends to `indices[starts[i]:][:counts[i]]`.

        Every count is positive, and no attention has more than `head_count` heads.
        """
        scratch = np.empty(head_count * (int(counts.max()) + LANES), dtype=np.int64)
        return {
            self.indices: indices,
            self.starts: starts,
            self.counts: counts,
            self.scratch: scratch,
        }


def add_attention(
    program: ProgramBuilder,
    queries: Buffer,
    keys_and_values: Buffer,
    key_lists: KeyLists,
    head_count: int,
    head_dim: int,
) -> Buffer:
    """Append scaled dot-product attention to `program`, and return its output (rows, dim).

    The queries are the first `dim = head_count * head_dim` columns of their buffer, and the keys
    and values the last `2 * dim` of theirs. So a fused projection can serve as both.
    """
    if head_dim % (LANES // 2):
        raise TypeError(f"head_dim {head_dim} is no multiple of {LANES // 2}")
    output = Buffer(head_count * head_dim)
    program.add_call(
        _emit_attention,
        queries,
        keys_and_values,
        output,
        key_lists.indices,
        key_lists.starts,
        key_lists.counts,
        key_lists.scratch,
        keys_and_values.width - 2 * output.width,
        ROW_COUNT,
        head_count=head_count,
        head_dim=head_dim,
    )
    return output


def add_cache_update(
    program: ProgramBuilder, projection: Buffer, cache: Buffer, slots: Placeholder
) -> None:
    """Append `cache[slots] = projection[:, -cache.width:]` to `program`."""
    first_column = projection.width - cache.width
    program.add_call(_emit_scatter, projection, cache, slots, first_column, cache.width, ROW_COUNT)


def _emit_scatter(
    code: KernelBuilder,
    source: Matrix,
    destination: Matrix,
    indices: Pointer,
    first_column: Value,
    width: Value,
    row_count: Value,
) -> None:
    with code.loop(0, row_count) as row:
        source_row, destination_row = source[row] + first_column, destination[indices.load(row)]
        with code.loop(0, width, LANES) as column:
            destination_row.store(column, source_row.load(column, LANES))


def _emit_attention(
    code: KernelBuilder,
    queries: Matrix,
    keys_and_values: Matrix,
    output: Matrix,
    indices: Pointer,
    starts: Pointer,
    counts: Pointer,
    scratch: Pointer,
    key_column: Value,
    row_count: Value,
    *,
    head_count: int,
    head_dim: int,
) -> None:
    lanes = math.gcd(head_dim, LANES)
    columns, scale = range(0, head_dim, lanes), head_dim**-0.5 / math.log(2)
    zeros = code.create_constant(FLOAT, [0] * lanes)
    keys = Matrix(keys_and_values.start + key_column, keys_and_values.stride)
    with code.loop(0, row_count) as row:
        key_indices, count = indices + starts.load(row), counts.load(row)
        scores = Matrix(scratch.view(FLOAT), count + lanes)  # (heads, keys)

        def get_key(position: Value) -> Pointer:
            """A position past the end repeats the last key, and its score is masked."""
            return keys[key_indices.load(position.clamp_max(count - 1))]

        with code.loop(0, count, lanes) as position:
            block = [get_key(position + lane) for lane in range(lanes)]
            is_key = code.create_constant(INT64, range(lanes)) < count - position
            with code.loop(0, head_count) as head:
                offset = head * head_dim
                query = [(queries[row] + offset).load(column, lanes) for column in columns]
                products = []
                for key in block:
                    total = zeros
                    for column, vector in zip(columns, query):
                        total = vector.multiply_add((key + offset).load(column, lanes), total)
                    products.append(total)
                scores[head].store(position, (_sum_each(products) * scale).where(is_key, -math.inf))

        with code.loop(0, head_count) as head:
            weights, offset = scores[head], head * head_dim
            normalizer = emit_exponentials(code, weights, count, lanes)
            chains = [[Variable(zeros) for _ in columns] for _ in range(_VALUE_CHAINS)]
            with code.loop(0, count, _VALUE_CHAINS) as position:
                for index, sums in enumerate(chains):
                    value = get_key(position + index) + (offset + head_count * head_dim)
                    weight = weights.load(position + index).broadcast(lanes)
                    for column, each in zip(columns, sums):
                        each.value = weight.multiply_add(value.load(column, lanes), each.value)
            for column, (first, *others) in zip(columns, zip(*chains)):
                total = sum((each.value for each in others), first.value)
                (output[row] + offset).store(column, total * normalizer)


def _sum_each(vectors: Sequence[Value]) -> Value:
    """Return the vector whose lane i is the sum of the lanes of `vectors[i]`."""
    lanes = len(vectors)
    for level in range(lanes.bit_length() - 1):
        # Each pair is merged: lanes whose index has this bit clear continue the first's sum.
        bit = 1 << level
        own = [lane + lanes * bool(lane & bit) for lane in range(lanes)]
        partner = [index ^ bit for index in own]
        vectors = [
            first.shuffle(own, second) + first.shuffle(partner, second)
            for first, second in zip(vectors[::2], vectors[1::2])
        ]
    return vectors[0]
