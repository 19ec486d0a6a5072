"""Label-smoothed cross-entropy with R-Drop, from log-probabilities or fused with the output layer.

R-Drop (Liang et al. 2021) runs each batch twice under different dropout. Each row then adds
`rdrop_weight` times its KL divergence from the same token's row in the other pass, which is
detached. Rows are ordered: the first pass, the second pass, padding.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from interleave_plugin.ops.capabilities import HAS_AVX512
from interleave_plugin.ops.forward_context import WeightAndBias
from interleave_plugin.ops.linear import accumulate_grad_weight, apply_linear
from interleave_plugin.ops.prepacked_linear import PrepackedLinear

IGNORE_INDEX = -1
"""The target of a padding row."""
MIN_PROBABILITY = 1e-37
"""Replaces a probability that has underflowed."""

# On a CPU, a chunk's logits should fit in the cache. oneDNN has a higher cost for each chunk.
_CPU_CHUNK_ROWS, _GPU_CHUNK_ROWS = 512 if HAS_AVX512 else 256, 8192
_INTEGER_DTYPES = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class TokenLosses(NamedTuple):
    loss: Tensor
    """The training loss, summed over the rows."""
    nll: Tensor
    """(rows,), each target's negative log-likelihood; 0 for padding."""
    is_correct: Tensor
    """(rows,), whether the target is the most probable class; False for padding."""


class BatchLosses(NamedTuple):
    """Scalar sums over a batch. Only `loss` has a gradient, and `nll` includes `tag_nll`."""

    loss: Tensor
    nll: Tensor
    tag_nll: Tensor
    tag_count: Tensor
    correct_tag_count: Tensor

    @classmethod
    def from_tokens(cls, losses: TokenLosses, is_tag: Tensor) -> BatchLosses:
        """Sum `losses`. `is_tag` has shape (rows,), and is False for padding."""
        nll = losses.nll.detach()
        counts = is_tag.sum(), (losses.is_correct & is_tag).sum()
        return cls(losses.loss, nll.sum(), (nll * is_tag).sum(), *counts)


def compute_label_smoothed_loss(
    log_probs: Tensor, targets: Tensor, smoothing: float, rdrop_weight: float = 0
) -> TokenLosses:
    """Compute fairseq's label-smoothed loss from `log_probs` (rows, classes), `targets` (rows,)."""
    target_weight, smoothing_weight = _get_smoothing_weights(smoothing, log_probs.size(1))
    is_target = targets != IGNORE_INDEX
    target_log_probs = log_probs.gather(1, targets.clamp_min(0)[:, None])[:, 0]
    nll = -target_log_probs * is_target
    loss = target_weight * nll.sum()
    if smoothing:
        loss = loss - smoothing_weight * (log_probs.sum(1) * is_target).sum()
    if rdrop_weight:
        rows, target_count = torch.arange(len(targets), device=targets.device), is_target.sum()
        other_pass = torch.where(is_target, (rows + target_count // 2) % target_count, rows)
        probs = log_probs.detach().exp()
        loss = loss + rdrop_weight * ((probs - probs[other_pass]) * log_probs).sum()
    return TokenLosses(loss, nll, (target_log_probs >= log_probs.detach().amax(1)) & is_target)


def compute_linear_cross_entropy(
    hidden_states: Tensor,
    weights: WeightAndBias,
    targets: Tensor,
    smoothing: float,
    rdrop_weight: float,
    dtype: torch.dtype,
) -> TokenLosses:
    """Compute `compute_label_smoothed_loss` of an output layer, one chunk of logits at a time.

    Args:
        hidden_states: (rows, dim). With R-Drop, the number of rows is even.
        weights: the output layer's weight (classes, dim) and bias (classes,).
        targets: (rows,).
        smoothing: the label-smoothing epsilon.
        rdrop_weight: 0 disables R-Drop.
        dtype: the precision of the matmuls.
    """
    settings = smoothing, rdrop_weight, dtype, torch.is_grad_enabled()
    if not rdrop_weight:
        return TokenLosses(*_LinearCrossEntropy.apply(hidden_states, *weights, targets, *settings))
    # Make the two passes of each token adjacent, so that they are in the same chunk.
    is_target, rows = targets != IGNORE_INDEX, torch.arange(len(targets), device=targets.device)
    order = torch.where(is_target, rows // 2 + rows % 2 * (is_target.sum() // 2), rows)
    hidden_states = hidden_states.index_select(0, order)
    loss, *per_row = _LinearCrossEntropy.apply(hidden_states, *weights, targets[order], *settings)
    return TokenLosses(loss, *(values.scatter(0, order, values) for values in per_row))


def get_output_weights(layer: nn.Linear, vocab_indices: Tensor | None) -> WeightAndBias:
    """Return the weight and bias of `layer`, restricted to `vocab_indices` if these are given."""
    if vocab_indices is None:
        return layer.weight, layer.bias
    bias = None if layer.bias is None else layer.bias.index_select(0, vocab_indices)
    return layer.weight.index_select(0, vocab_indices), bias


def compute_max_probability(probabilities: Tensor, dim: int) -> Tensor:
    """Return `amax(dim)`. It is far faster on integers, and non-negative floats sort like them."""
    bits = probabilities.view(_INTEGER_DTYPES[probabilities.element_size()])
    return bits.amax(dim).view(probabilities.dtype)


def _get_smoothing_weights(smoothing: float, class_count: int) -> tuple[float, float]:
    """Return the additional weight of the target class, and the weight of every class."""
    smoothing_weight = smoothing / (class_count - 1)
    return 1 - smoothing - smoothing_weight, smoothing_weight


def _softmax_in_place(logits: Tensor) -> Tensor:
    """On a CPU, overwrite `logits`: a second tensor of their size would not fit in the cache."""
    # Small probabilities underflow in fp16, but not in bf16.
    logits = logits.float() if logits.dtype == torch.float16 else logits
    return torch.softmax(logits, 1, out=logits if logits.is_cpu else None)


def _add_kl_gradient(grad_logits: Tensor, rdrop_weight: float) -> None:
    """Add R-Drop's gradient in place. Even rows are the first pass, odd rows the second."""
    first_pass, second_pass = grad_logits[0::2], grad_logits[1::2]
    difference = first_pass - second_pass
    first_pass.add_(difference, alpha=rdrop_weight)
    second_pass.sub_(difference, alpha=rdrop_weight)


class _LinearCrossEntropy(torch.autograd.Function):
    """Computes the gradients in the forward pass, while each chunk's softmax is in memory."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        rdrop_weight: float,
        dtype: torch.dtype,
        needs_grad: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        target_weight, smoothing_weight = _get_smoothing_weights(smoothing, len(weight))
        is_target, targets = targets != IGNORE_INDEX, targets.clamp_min(0)
        row_mask, target_count = is_target[:, None], is_target.sum()
        # With zero inputs, padding rows add nothing to `grad_weight`.
        inputs, weight = inputs.to(dtype) * row_mask, weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        # Prepacking pays only with oneDNN, which would also compile a kernel for the last chunk.
        layer: Callable[[Tensor], Tensor] = partial(apply_linear, weight=weight, bias=bias)
        if HAS_AVX512:
            layer = PrepackedLinear(weight, bias, dtype)
        grad_input, grad_weight = torch.zeros_like(inputs, dtype=torch.float32), None
        grad_bias = None if bias is None else torch.zeros_like(bias, dtype=torch.float32)
        row_statistics = []
        chunk_size = _CPU_CHUNK_ROWS if inputs.is_cpu else _GPU_CHUNK_ROWS
        for start in range(0, len(inputs), chunk_size):
            chunk = slice(start, start + chunk_size)
            logits = layer(inputs[chunk])
            # Indexing, because `scatter_` would convert a whole bf16 tensor to fp32.
            at_target = torch.arange(len(logits), device=logits.device), targets[chunk]
            target_logits, probs = logits[at_target], _softmax_in_place(logits)
            target_probs, max_probs = probs[at_target], compute_max_probability(probs, 1)
            row_statistics.append(torch.stack([target_logits.to(probs), target_probs, max_probs]))
            if needs_grad or rdrop_weight:
                probs[at_target] = target_probs - target_weight
                if rdrop_weight:
                    _add_kl_gradient(probs, rdrop_weight)
                grad_logits = probs.to(dtype)
                grad_input[chunk] = apply_linear(grad_logits, weight.t())
                grad_weight = accumulate_grad_weight(grad_weight, inputs[chunk], grad_logits)
                if grad_bias is not None:
                    grad_bias += grad_logits.mul_(row_mask[chunk].to(dtype)).sum(0)
                del grad_logits
            # The next chunk then reuses this memory, which is in the cache.
            del logits, probs

        # Smoothing weighs all logits equally, so its terms follow from two column sums.
        input_sum, weight_sum = inputs.float().sum(0), weight.float().sum(0)
        logit_sum = input_sum @ weight_sum
        grad_input.sub_(smoothing_weight * weight_sum).mul_(row_mask)
        if grad_weight is not None:
            grad_weight = grad_weight.float().contiguous().sub_(smoothing_weight * input_sum)
        if bias is not None and grad_bias is not None:
            logit_sum += target_count * bias.float().sum()
            grad_bias -= smoothing_weight * target_count
        ctx.gradients = grad_input, grad_weight, grad_bias

        target_logits, target_probs, max_probs = torch.cat(row_statistics, 1).float()
        nll = -target_probs.clamp_min(MIN_PROBABILITY).log() * is_target
        is_correct = (target_probs >= max_probs) & is_target
        log_normalizer_sum = (target_logits * is_target + nll).sum()
        loss = target_weight * nll.sum()
        loss += smoothing_weight * (len(weight) * log_normalizer_sum - logit_sum)
        if rdrop_weight:
            # KL(p, q) + KL(q, p) = (p - q) . (logits_p - logits_q), here mapped back to the inputs.
            input_difference = inputs[0::2].float() - inputs[1::2].float()
            divergence = ((grad_input[0::2] - grad_input[1::2]) * input_difference).sum()
            loss += rdrop_weight / (1 + 2 * rdrop_weight) * divergence
        ctx.mark_non_differentiable(nll, is_correct)
        return loss, nll, is_correct

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        scaled = (None if grad is None else grad * grad_loss for grad in ctx.gradients)
        return (*scaled, None, None, None, None, None)
