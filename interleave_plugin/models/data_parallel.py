"""Data parallelism on a CPU: threads run the forward and backward pass of a batch's shards.

The shards and their dropout seeds depend only on the batch and on torch's thread count, and their
gradients are added in a fixed order, so a seeded run is repeatable. The result is an autograd
function of the parameters; gradient accumulation and distributed training work as without it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Optional

import numpy as np
import torch
from torch import Tensor, nn

from interleave_plugin.ops.capabilities import get_foreach_op
from interleave_plugin.ops.cross_entropy import BatchLosses
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.thread_pool import get_worker_count, map_in_threads
from interleave_plugin.vocabulary.special_symbols import PAD

Batch = tuple[Tensor, Tensor, Optional[Tensor]]
"""`src_tokens`, `prev_output_tokens` and `word_indices`, each (batch, max_length)."""
LossFunction = Callable[[Tensor, Tensor, Optional[Tensor], ForwardContext], BatchLosses]
_Gradients = list[Optional[Tensor]]

# Source and target tokens. This bounds the memory of the activations; a lone worker takes twice
# as many, since each further shard costs it 3%.
_MAX_SHARD_TOKENS = 4096
# A shard holds the GIL for about as long as this many tokens take to compute. So n shards take
# token_count / n or n * _GIL_TOKENS, whichever is longer.
_GIL_TOKENS = 80
# Each shard has its own gradients. This keeps them smaller than its activations.
_MAX_PARAMETERS_PER_TOKEN = 20_000


def compute_sharded_losses(
    compute_losses: LossFunction,
    model: nn.Module,
    batch: Batch,
    context: ForwardContext,
    pass_count: int,
) -> BatchLosses:
    """Return `compute_losses(*batch, context)`, as a sum over shards.

    Args:
        compute_losses: returns sums over sentences, and draws random numbers only from its context.
        model: has the parameters that `compute_losses` uses.
        batch: on the CPU.
        context: the current forward pass.
        pass_count: how often `compute_losses` runs each sentence; 2 with R-Drop.
    """
    lengths = [(tokens.numpy() != PAD).sum(1) * pass_count for tokens in batch[:2]]
    needs_grad = torch.is_grad_enabled()
    parameters = [p for p in model.parameters() if p.requires_grad] if needs_grad else []
    parameter_count = sum(map(torch.numel, parameters))
    min_tokens = parameter_count // _MAX_PARAMETERS_PER_TOKEN
    shards = split_batch(lengths[0], lengths[1], get_worker_count(), min_tokens)
    if len(shards) == 1:
        return compute_losses(*batch, context)

    def run_shard(shard: tuple[np.ndarray, ForwardContext]) -> tuple[BatchLosses, _Gradients]:
        indices = torch.from_numpy(shard[0])
        inputs: Any = (None if tensor is None else tensor[indices] for tensor in batch)
        losses = compute_losses(*inputs, shard[1])  # type: ignore[call-arg]
        grads = (
            torch.autograd.grad(losses.loss, parameters, allow_unused=True) if parameters else ()
        )
        return losses._replace(loss=losses.loss.detach()), list(grads)

    results = map_in_threads(run_shard, [(shard, context.spawn_context()) for shard in shards])
    shard_losses, shard_grads = zip(*results)
    losses = BatchLosses(*(torch.stack(values).sum() for values in zip(*shard_losses)))
    # Other tasks' parameters keep None as their gradient, so the optimizer skips them.
    totals = _sum_gradients(shard_grads)
    used_parameters = [parameters[index] for index in totals]
    loss = _AttachGradients.apply(losses.loss, list(totals.values()), *used_parameters)
    return losses._replace(loss=loss)


def split_batch(
    source_lengths: np.ndarray, target_lengths: np.ndarray, worker_count: int, min_tokens: int
) -> list[np.ndarray]:
    """Return the sentence indices of shards with similar token counts, for `worker_count` threads.

    A shard holds targets of similar length, which reduces padding. Both arrays are (batch,).
    There are fewer shards than threads if their mean size would be less than `min_tokens`, or if
    they would mostly wait for the GIL.
    """
    order = np.argsort(-target_lengths, kind="stable")
    lengths = (source_lengths + target_lengths)[order]
    token_count = int(lengths.sum())
    round_count = -(-token_count // (max(2, worker_count) * _MAX_SHARD_TOKENS))
    min_tokens = max(1, min_tokens, min(math.isqrt(token_count * _GIL_TOKENS), _MAX_SHARD_TOKENS))
    shard_count = max(1, min(round_count * worker_count, token_count // min_tokens))
    # A sentence belongs to the shard that holds its middle token.
    shard_indices = (lengths.cumsum() - lengths / 2) * shard_count // token_count
    return np.split(order, np.flatnonzero(np.diff(shard_indices)) + 1)


def _sum_gradients(shard_grads: Sequence[_Gradients]) -> dict[int, Tensor]:
    """Map the index of each parameter that has a gradient to the sum over the shards."""
    totals: dict[int, Tensor] = {}
    for grads in shard_grads:
        addends = {index: grad for index, grad in enumerate(grads) if grad is not None}
        if common := [index for index in addends if index in totals]:
            # Not in place: autograd may return one tensor for two parameters.
            operands = ([side[index] for index in common] for side in (totals, addends))
            addends.update(zip(common, get_foreach_op("add")(*operands)))
        totals.update(addends)
    return totals


class _AttachGradients(torch.autograd.Function):
    """Returns `loss`, whose gradients with respect to `parameters` are already known."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, grads: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.grads = grads
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        # Autograd copies a gradient that something else still refers to.
        grads, scale = vars(ctx).pop("grads"), float(grad_loss)
        return (None, None, *(grads if scale == 1 else get_foreach_op("mul")(grads, scale)))
