"""Scaled dot-product attention on padded tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from interleave_plugin.ops.forward_context import ForwardContext

# torch's CPU softmax is ten times slower on rows shorter than one AVX-512 register.
_MIN_SOFTMAX_LENGTH = 16
_HAS_FUSED_ATTENTION = hasattr(functional, "scaled_dot_product_attention")

# cuDNN's attention compiles a plan for each new shape, which takes longer than a whole update.
if hasattr(torch.backends.cuda, "enable_cudnn_sdp"):
    torch.backends.cuda.enable_cudnn_sdp(False)


def get_attention_dtype(inputs: Tensor) -> torch.dtype:
    """Return the dtype for attention over whole sentences.

    A CPU uses fp32: the shapes rarely repeat, and oneDNN would cache a bf16 kernel for each.
    """
    return torch.float32 if inputs.is_cpu else inputs.dtype


def compute_attention(
    projections: Sequence[Tensor], mask: Tensor, dropout_p: float, context: ForwardContext
) -> Tensor:
    """Return the attention output, of shape (batch, heads, query_length, head_dim).

    Args:
        projections: tensors of shape (parts, batch, heads, length, head_dim) whose parts are, in
            order, the query, the key and the value: `[qkv]` or `[q, kv]`.
        mask: fp32, added to the scores; broadcastable to (batch, heads, query_length, key_length).
        dropout_p: dropout of the attention weights, in training.
        context: the current forward pass.
    """
    dropout_p = dropout_p if context.training else 0.0
    # At sentence lengths, torch's fused kernel is several times slower on a CPU.
    is_fused = _HAS_FUSED_ATTENTION and not mask.is_cpu
    if not is_fused and not dropout_p and torch.is_grad_enabled():
        return _Attention.apply(mask, *projections)
    query, key, value = _split_projections(projections)
    if is_fused:
        mask = mask.to(query.dtype).contiguous()
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout_p)
    weights = compute_attention_weights(query, key, mask)
    return context.apply_dropout(weights, dropout_p).to(value.dtype) @ value


def compute_attention_weights(query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
    """Map two (batch, heads, length, head_dim) to fp32 (batch, heads, query_length, key_length)."""
    return _compute_padded_weights(query, key, mask)[..., : key.size(2)]


def _split_projections(projections: Sequence[Tensor]) -> list[Tensor]:
    return [part for projection in projections for part in projection.unbind()]


def _pad_keys(scores: Tensor, fill_value: float) -> Tensor:
    padding = _MIN_SOFTMAX_LENGTH - scores.size(-1)
    return functional.pad(scores, (0, padding), value=fill_value) if padding > 0 else scores


def _compute_padded_weights(query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
    scores = (query @ key.mT).float()
    out = None if scores.requires_grad else scores
    scores = torch.add(mask, scores, alpha=query.size(3) ** -0.5, out=out)
    return _pad_keys(scores, -torch.inf).softmax(3)


class _Attention(torch.autograd.Function):
    """Attention without dropout. Its backward pass writes into the stacked gradients directly."""

    @staticmethod
    def forward(ctx: Any, mask: Tensor, *projections: Tensor) -> Tensor:
        query, key, value = _split_projections(projections)
        weights = _compute_padded_weights(query, key, mask).to(value.dtype)
        ctx.save_for_backward(weights, *projections)
        return weights[..., : key.size(2)] @ value

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        weights, *projections = ctx.saved_tensors
        grad_projections = [torch.empty_like(projection) for projection in projections]
        # From here on, batch and heads are one dimension.
        query, key, value, grad_query, grad_key, grad_value = _split_projections(
            [tensor.flatten(1, 2) for tensor in (*projections, *grad_projections)]
        )
        grad_output, weights = grad_output.flatten(0, 1), weights.flatten(0, 1)
        key_length, scale = key.size(1), key.size(2) ** -0.5
        torch.bmm(weights[..., :key_length].mT, grad_output, out=grad_value)
        grad_weights = _pad_keys(torch.bmm(grad_output, value.mT), 0)
        grad_scores = torch._softmax_backward_data(grad_weights, weights, 2, weights.dtype)
        grad_scores = grad_scores.mul_(scale)[..., :key_length]
        torch.bmm(grad_scores, key, out=grad_query)
        torch.bmm(grad_scores.mT, query, out=grad_key)
        return (None, *grad_projections)
