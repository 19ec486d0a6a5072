"""Turns ordinary forward code into a `Program`, by running it on symbolic rows.

Tracing raises `TypeError` or `AttributeError` at an operation that has no kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from interleave_plugin.ops.forward_context import ForwardContext, WeightAndBias
from interleave_plugin.ops.kernels.builder import LANES
from interleave_plugin.ops.kernels.matmul import PackedWeights, add_linear
from interleave_plugin.ops.kernels.normalization import add_base2_softmax, add_layer_norm
from interleave_plugin.ops.kernels.program import Buffer, Program, ProgramBuilder


class TracedRows:
    """Stands for a tensor (rows, width) that `program` holds in `buffer`."""

    def __init__(self, program: ProgramBuilder, buffer: Buffer) -> None:
        self.program, self.buffer = program, buffer

    @classmethod
    def __torch_function__(
        cls, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        inputs, kwargs = args[0], kwargs or {}
        if function is functional.layer_norm:
            parameters = kwargs["weight"], kwargs["bias"], kwargs["eps"]
            output = add_layer_norm(inputs.program, inputs.buffer, *parameters)
            return TracedRows(inputs.program, output)
        if function is functional.relu and isinstance(inputs, _TracedLinear):
            return inputs.fuse_relu()
        return NotImplemented

    def __add__(self, other: Any) -> Any:
        return other.fuse_residual(self) if isinstance(other, _TracedLinear) else NotImplemented


@dataclass
class _TracedLinear(TracedRows):
    """A linear layer's output. Its call is recorded at first use, with the fused operations."""

    program: ProgramBuilder
    weights: PackedWeights
    inputs: Buffer
    has_relu: bool = False
    residual: Buffer | None = None

    @cached_property
    def buffer(self) -> Buffer:  # type: ignore[override]
        return add_linear(self.program, self.weights, self.inputs, self.has_relu, self.residual)

    def fuse_relu(self) -> Any:
        return NotImplemented if self.residual else replace(self, has_relu=True)

    def fuse_residual(self, residual: TracedRows) -> Any:
        return NotImplemented if self.residual else replace(self, residual=residual.buffer)


class CompiledLinear:
    """A linear layer on CPU tensors.

    With `has_softmax`, its outputs are logits in base 2, and it returns their softmax.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, is_quantized: bool, has_softmax: bool = False
    ) -> None:
        self.out_features = len(weight)
        if has_softmax:
            padding = -len(weight) % LANES
            bias = weight.new_zeros(len(weight)) if bias is None else bias
            weight = functional.pad(weight, (0, 0, 0, padding))
            bias = functional.pad(bias, (0, padding), value=-torch.inf)
        self.weights = PackedWeights(weight, bias, is_quantized)
        self._has_softmax = has_softmax
        self._input = Buffer(self.weights.input_width, is_input=True)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (rows, in_features) to (rows, out_features), whose rows need not be adjacent."""
        row_count, width = inputs.shape
        if width != self.weights.in_features:
            raise ValueError(f"expected {self.weights.in_features} input columns, got {width}")
        if width < self._input.width:
            inputs = functional.pad(inputs, (0, self._input.width - width))
        output = self._program.run(row_count, {self._input: inputs.float().contiguous()})
        return output[:, : self.out_features] if self._has_softmax else output

    @cached_property
    def _program(self) -> Program:
        program = ProgramBuilder()
        output = add_linear(program, self.weights, self._input)
        if self._has_softmax:
            add_base2_softmax(program, output)
        return Program(program.calls, output)


class CompiledContext(ForwardContext):
    """An inference context whose linear layers accept both CPU tensors and `TracedRows`."""

    is_compiled = True

    def __init__(self, is_quantized: bool) -> None:
        super().__init__(torch.float32)
        self.is_quantized = is_quantized
        self.programs: dict[Hashable, Any] = {}
        """What the models have traced with this context."""

    def apply_linear(
        self, inputs: Any, get_weights: Callable[..., WeightAndBias], *arguments: Hashable
    ) -> Any:
        key = get_weights, arguments
        if (layer := self._cache.get(key)) is None:
            layer = self._cache[key] = CompiledLinear(*get_weights(*arguments), self.is_quantized)
        if isinstance(inputs, TracedRows):
            return _TracedLinear(inputs.program, layer.weights, inputs.buffer)
        return layer(inputs)
