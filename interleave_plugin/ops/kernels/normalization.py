"""The kernels that normalise each row: layer normalisation and the softmax."""

from __future__ import annotations

import math
from operator import add

import torch
from torch import Tensor

from interleave_plugin.ops.kernels.builder import (
    FLOAT,
    LANES,
    KernelBuilder,
    Matrix,
    Pointer,
    Value,
    Variable,
    reduce_pairwise,
)
from interleave_plugin.ops.kernels.program import ROW_COUNT, Buffer, ProgramBuilder


def add_layer_norm(
    program: ProgramBuilder, inputs: Buffer, weight: Tensor, bias: Tensor, eps: float
) -> Buffer:
    """Append `functional.layer_norm` to `program`, and return its output."""
    if inputs.width % LANES:
        raise TypeError(f"the width {inputs.width} is no multiple of {LANES}")
    output, parameters = Buffer(inputs.width), torch.stack([weight, bias]).detach()
    arguments = inputs, parameters, output, ROW_COUNT
    program.add_call(_emit_layer_norm, *arguments, width=inputs.width, eps=eps)
    return output


def add_base2_softmax(program: ProgramBuilder, logits: Buffer) -> None:
    """Append an in-place softmax of `logits`, whose width is a multiple of `LANES`, in base 2."""
    program.add_call(_emit_softmax, logits, ROW_COUNT, logits.width)


def emit_exponentials(code: KernelBuilder, logits: Pointer, count: Value, lanes: int) -> Value:
    """Replace `logits` by `2 ** (logits - max(logits))`. Return 1 / their sum, in every lane.

    `count` is rounded up to a multiple of `lanes`; the additional logits must be -inf.
    """
    maximum = Variable(code.create_constant(FLOAT, [-math.inf] * lanes))
    with code.loop(0, count, lanes) as index:
        maximum.value = maximum.value.clamp_min(logits.load(index, lanes))
    shift = maximum.value.reduce_lanes(Value.clamp_min)
    total = Variable(code.create_constant(FLOAT, [0] * lanes))
    with code.loop(0, count, lanes) as index:
        exponentials = (logits.load(index, lanes) - shift).exp2()
        logits.store(index, exponentials)
        total.value += exponentials
    return 1 / total.value.reduce_lanes(add)


def _emit_softmax(code: KernelBuilder, logits: Matrix, row_count: Value, width: Value) -> None:
    with code.loop(0, row_count) as row:
        values = logits[row]
        scale = emit_exponentials(code, values, width, LANES)
        with code.loop(0, width, LANES) as column:
            values.store(column, values.load(column, LANES) * scale)


def _emit_layer_norm(
    code: KernelBuilder,
    inputs: Matrix,
    parameters: Matrix,
    output: Matrix,
    row_count: Value,
    *,
    width: int,
    eps: float,
) -> None:
    def compute_mean(vectors: list[Value]) -> Value:
        return reduce_pairwise(vectors, add).reduce_lanes(add) * (1 / width)

    weight, bias = parameters.start, parameters.start + parameters.stride
    with code.loop(0, row_count) as row:
        source, destination = inputs[row], output[row]
        vectors = [source.load(column, LANES) for column in range(0, width, LANES)]
        mean = compute_mean(vectors)
        deviations = [vector - mean for vector in vectors]
        scale = 1 / (compute_mean([each * each for each in deviations]) + eps).sqrt()
        with code.loop(0, width, LANES) as column:
            normalized = (source.load(column, LANES) - mean) * scale
            affine = weight.load(column, LANES), bias.load(column, LANES)
            destination.store(column, normalized.multiply_add(*affine))
