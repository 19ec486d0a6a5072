"""The kernel of a linear layer, in fp32 or with weights and inputs quantised to int16."""

from __future__ import annotations

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from interleave_plugin.ops.capabilities import HAS_AVX512
from interleave_plugin.ops.kernels.builder import (
    FLOAT,
    INT16,
    INT32,
    LANES,
    ROUNDING_OFFSET,
    KernelBuilder,
    Matrix,
    Value,
    Variable,
)
from interleave_plugin.ops.kernels.program import ROW_COUNT, Buffer, ProgramBuilder

# A tile of the output is 6 rows by 2 vectors. With its operands it fills AVX2's 16 registers.
_TILE_ROWS, _TILE_VECTORS = 6, 2
_MATMUL_LANES = 16 if HAS_AVX512 else 8
# This many input rows stay in the L2 cache while all weights pass through the L1 cache.
_BLOCK_ROWS = 20 * _TILE_ROWS
_PREFETCH_ROWS = 64
_MIN_MAGNITUDE = 1e-30


class PackedWeights:
    """A linear layer's parameters, as panels of one tile's columns in the order of their use.

    With `is_quantized`, each output channel and each input row is scaled to int16 on its own.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, is_quantized: bool) -> None:
        self.out_features, self.in_features = weight.shape
        self.is_quantized, self.lanes = is_quantized, _MATMUL_LANES
        panel_width = _TILE_VECTORS * self.lanes
        padding = -self.out_features % panel_width
        weight = functional.pad(weight.detach(), (0, 0, 0, padding))
        # Rows: the bias, the scale of each output channel, and zeros as a residual.
        self.vectors = weight.new_zeros(3, len(weight))
        if bias is not None:
            self.vectors[0, : self.out_features] = bias.detach()
        if is_quantized:
            weight = functional.pad(weight, (0, -self.in_features % LANES))
            # The largest magnitude for which no int32 sum can overflow.
            self.max_integer = math.isqrt((2**31 - 1) // weight.size(1))
            self.vectors[1] = weight.abs().amax(1).clamp_min(_MIN_MAGNITUDE) / self.max_integer
            # Two adjacent int16 values are multiplied and summed as one int32 element.
            weight = (weight / self.vectors[1, :, None]).round_().short().view(torch.int32)
        self.depth = weight.size(1)
        self.panels = weight.unflatten(0, (-1, panel_width)).mT.contiguous().flatten(1)

    @property
    def input_width(self) -> int:
        """`in_features`, and the zero columns that quantised inputs must be padded with."""
        return 2 * self.depth if self.is_quantized else self.depth


def add_linear(
    program: ProgramBuilder,
    weights: PackedWeights,
    inputs: Buffer,
    has_relu: bool = False,
    residual: Buffer | None = None,
) -> Buffer:
    """Append `relu(linear(inputs)) + residual` to `program`, and return its output."""
    if inputs.width != weights.input_width:
        raise TypeError(f"expected {weights.input_width} input columns, got {inputs.width}")
    if residual and residual.is_input and residual.width != residual.stride:
        raise TypeError(f"a panel would read past a residual of {residual.width} columns")
    if weights.is_quantized:
        inputs, source = Buffer(weights.depth + LANES), inputs
        sizes = {"width": source.width, "max_integer": weights.max_integer}
        program.add_call(_emit_quantize, source, inputs, ROW_COUNT, **sizes)
    output = Buffer(weights.out_features)
    program.add_call(
        _emit_linear,
        inputs,
        weights.panels,
        weights.vectors,
        residual or weights.vectors[2].expand(2, -1),
        output,
        ROW_COUNT,
        weights.depth,
        len(weights.panels),
        int(has_relu),
        lanes=weights.lanes,
        is_quantized=weights.is_quantized,
    )
    return output


def _emit_linear(
    code: KernelBuilder,
    inputs: Matrix,
    panels: Matrix,
    vectors: Matrix,
    residual: Matrix,
    output: Matrix,
    row_count: Value,
    depth: Value,
    panel_count: Value,
    has_relu: Value,
    *,
    lanes: int,
    is_quantized: bool,
) -> None:
    element, panel_width = INT32 if is_quantized else FLOAT, _TILE_VECTORS * lanes
    tile = list(product(range(_TILE_ROWS), range(_TILE_VECTORS)))
    lower_bound = code.create_constant(FLOAT, -math.inf).where(has_relu < 1, 0)
    with (
        code.loop(0, row_count, _BLOCK_ROWS) as block,
        code.loop(0, panel_count) as panel,
        code.loop(block, (block + _BLOCK_ROWS).clamp_max(row_count), _TILE_ROWS) as first_row,
    ):
        # An incomplete tile repeats the last row.
        rows = [(first_row + index).clamp_max(row_count - 1) for index in range(_TILE_ROWS)]
        input_rows = [inputs[row].view(element) for row in rows]
        weights = panels[panel].view(element)
        sums = {cell: Variable(code.create_constant(element, [0] * lanes)) for cell in tile}
        with code.loop(0, depth) as index:
            panel_row = weights + index * panel_width
            panel_row.prefetch(_PREFETCH_ROWS * panel_width)
            factors = [panel_row.load(vector * lanes, lanes) for vector in range(_TILE_VECTORS)]
            multiply_add = _multiply_add_pairs if is_quantized else Value.multiply_add
            for row, input_row in enumerate(input_rows):
                value = input_row.load(index).broadcast(lanes)
                for vector, factor in enumerate(factors):
                    sums[row, vector].value = multiply_add(value, factor, sums[row, vector].value)
        for row, vector in tile:
            column, result = panel * panel_width + vector * lanes, sums[row, vector].value
            if is_quantized:
                scales = vectors.start.load(vectors.stride + column, lanes)
                result = result.convert(FLOAT) * scales * inputs[rows[row]].load(depth)
            result = (result + vectors.start.load(column, lanes)).clamp_min(lower_bound)
            output[rows[row]].store(column, result + residual[rows[row]].load(column, lanes))


def _multiply_add_pairs(left: Value, right: Value, addend: Value) -> Value:
    """Add the dot product of each lane's two int16 values. On x86 this is `vpmaddwd`."""
    count = 2 * left.node.type.count
    products = left.view(INT16, count).convert(INT32) * right.view(INT16, count).convert(INT32)
    return addend + (products.shuffle(range(0, count, 2)) + products.shuffle(range(1, count, 2)))


def _emit_quantize(
    code: KernelBuilder,
    inputs: Matrix,
    output: Matrix,
    row_count: Value,
    *,
    width: int,
    max_integer: int,
) -> None:
    """Write each row as `width` int16 values, followed by their fp32 scale."""
    with code.loop(0, row_count) as row:
        source, destination = inputs[row], output[row]
        # Magnitudes sort like their bits, and a NaN above them all, so that it is not lost.
        largest = Variable(code.create_constant(FLOAT, [_MIN_MAGNITUDE] * LANES).view(INT32))
        with code.loop(0, width, LANES) as column:
            largest.value = largest.value.clamp_min(source.load(column, LANES).abs().view(INT32))
        scale = largest.value.reduce_lanes(Value.clamp_min).view(FLOAT) * (1 / max_integer)
        inverse_scale = 1 / scale
        with code.loop(0, width, LANES) as column:
            rounded = source.load(column, LANES).multiply_add(inverse_scale, ROUNDING_OFFSET)
            destination.view(INT16).store(column, rounded.view(INT32).convert(INT16))
        destination.store(width // 2, scale)
