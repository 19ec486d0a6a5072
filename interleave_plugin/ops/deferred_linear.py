"""A linear layer inside a recurrence, whose weight gradient is computed once for all steps."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from interleave_plugin.ops.linear import apply_linear, compute_grad_weight
from interleave_plugin.ops.packing import round_up_row_count

# The input and the output gradient of each time step.
_StepRecords = list[tuple[Tensor, Tensor]]


class DeferredGradLinear:
    """Replaces autograd's full weight gradient per time step by one matmul over all steps."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.records: _StepRecords = []
        self.dependency = None
        if torch.is_grad_enabled():
            self.dependency = _ParameterGradient.apply(weight, bias, self.records)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (rows, in_features) to (rows, out_features)."""
        return _LinearStep.apply(inputs, self.dependency, self.weight, self.bias, self.records)


class _LinearStep(torch.autograd.Function):
    """One time step. Its backward pass returns `grad_input` and records what the rest needs."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        dependency: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        records: _StepRecords,
    ) -> Tensor:
        ctx.inputs, ctx.weight, ctx.records = inputs.detach().to(weight.dtype), weight, records
        return apply_linear(ctx.inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grad_output = grad_output.contiguous()
        ctx.records.append((ctx.inputs, grad_output))
        grad_input = apply_linear(grad_output, ctx.weight.t())
        return grad_input, grad_output.new_zeros(()), None, None, None


class _ParameterGradient(torch.autograd.Function):
    """Every step depends on this dummy output, so this backward pass runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, records: _StepRecords) -> Tensor:
        ctx.records = records
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        inputs, grad_output = map(_concatenate_steps, zip(*ctx.records))
        ctx.records.clear()
        grad_bias = grad_output.sum(0) if ctx.needs_input_grad[1] else None
        return compute_grad_weight(inputs, grad_output), grad_bias, None


def _concatenate_steps(steps: tuple[Tensor, ...]) -> Tensor:
    """Concatenate (rows, features) tensors, and pad with zeros to a recurring row count."""
    row_count = sum(map(len, steps))
    padding = steps[0].new_zeros(round_up_row_count(row_count) - row_count, steps[0].size(1))
    return torch.cat([*steps, padding])
