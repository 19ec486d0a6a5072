"""Linear layers and their gradients, through the fastest matmul kernel of each device."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from interleave_plugin.errors import InputError
from interleave_plugin.ops.capabilities import (
    HAS_AVX512,
    HAS_ONEDNN_LINEAR,
    prefers_bf16,
    supports_bf16,
)

# Below this size, oneDNN's kernel lookup takes longer than the matmul.
_ONEDNN_MIN_ROWS = 16


def limit_kernel_caches() -> None:
    """Shrink the kernel caches of oneDNN and torch, which hold 1,024 entries of 0.5 MB each.

    Beam search never returns to an earlier shape. No effect after the process's first matmul.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


def resolve_matmul_dtype(compute_dtype: str, weight: Tensor) -> torch.dtype:
    """Return the matmul dtype for a value of `--compute-dtype` and one of the model's weights.

    Weights in half precision (`--fp16`) and CUDA autocast (`--amp`) take precedence.
    """
    if compute_dtype == "int16":
        raise InputError(
            "--compute-dtype int16 is for this plugin's search on a CPU, "
            "and does not apply to training, validation or --score-reference"
        )
    if weight.dtype != torch.float32:
        return weight.dtype
    if weight.is_cuda and torch.is_autocast_enabled():
        return torch.float16
    if compute_dtype == "bf16" or (compute_dtype == "auto" and prefers_bf16(weight.device)):
        return torch.bfloat16
    return torch.float32


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `inputs @ weight.T + bias` outside autograd.

    Args:
        inputs: (rows, in_features).
        weight: (out_features, in_features).
        bias: (out_features,).
    """
    # With a bias, torch's own bf16 call first copies it into every output row.
    if _uses_onednn(inputs) or (bias is not None and _uses_onednn(inputs, torch.bfloat16)):
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return functional.linear(inputs, weight, bias)


def compute_grad_weight(inputs: Tensor, grad_output: Tensor) -> Tensor:
    """Return `grad_output.T @ inputs`, of shape (out_features, in_features)."""
    # oneDNN copies its first operand, so that should be the narrower one.
    if _uses_onednn(inputs) and inputs.size(1) < grad_output.size(1):
        return apply_linear(inputs.t(), grad_output.t()).t()
    return apply_linear(grad_output.t(), inputs.t())


def accumulate_grad_weight(total: Tensor | None, inputs: Tensor, grad_output: Tensor) -> Tensor:
    """Add `compute_grad_weight(inputs, grad_output)` to `total` in place; None stands for zero."""
    if total is None:
        return compute_grad_weight(inputs, grad_output)
    if _uses_onednn(inputs):
        return total.add_(compute_grad_weight(inputs, grad_output))
    return total.addmm_(grad_output.t(), inputs)


def _uses_onednn(inputs: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """For fp32 torch selects MKL, which is faster with AVX2 but ignores AVX-512 on AMD CPUs."""
    return (
        HAS_ONEDNN_LINEAR
        and inputs.dtype == dtype
        and inputs.is_cpu
        and (HAS_AVX512 if dtype == torch.float32 else supports_bf16(inputs.device))
        and len(inputs) >= _ONEDNN_MIN_ROWS
    )


class LinearFunction(torch.autograd.Function):
    """`functional.linear` on 2-D inputs, with the forward and both backward matmuls in `dtype`."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        inputs, weight = inputs.to(dtype), weight.to(dtype)
        ctx.save_for_backward(inputs, weight)
        return apply_linear(inputs, weight, None if bias is None else bias.to(dtype))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        inputs, weight = ctx.saved_tensors
        grad_output = grad_output.contiguous()
        grad_bias = grad_output.sum(0) if ctx.needs_input_grad[2] else None
        grad_input = apply_linear(grad_output, weight.t())
        return grad_input, compute_grad_weight(inputs, grad_output), grad_bias, None
