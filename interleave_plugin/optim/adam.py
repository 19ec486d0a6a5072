"""Faster steps for fairseq's Adam, with the same results and the same saved state."""

from __future__ import annotations

import inspect
import math
from collections import defaultdict
from typing import Any

import torch
from fairseq.optim.adam import Adam, FairseqAdam
from torch import Tensor

from interleave_plugin.ops.capabilities import get_foreach_op
from interleave_plugin.ops.flat_gradients import merge_views

_HAS_FUSED_ADAM = torch.__version__ >= "2.4"


def skip_compiler_import() -> None:
    """torch imports its compiler only to exclude these methods from it: seconds, and 150 MB."""
    for name in ("add_param_group", "load_state_dict", "state_dict", "zero_grad"):
        setattr(Adam, name, inspect.unwrap(getattr(Adam, name)))


def use_foreach_gradient_ops(optimizer: Any) -> None:
    """Replace fairseq's Python loops that scale and clip the gradients by foreach kernels."""
    if not isinstance(optimizer, FairseqAdam) or "multiply_grads" in vars(optimizer):
        return

    def get_gradients() -> list[Tensor]:
        grads = [grad for parameter in optimizer.params if (grad := parameter.grad) is not None]
        return merge_views(grads)

    def multiply_grads(factor: Any) -> None:
        get_foreach_op("mul_")(get_gradients(), float(factor))

    def clip_grad_norm(max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        norm = torch.stack(get_foreach_op("norm")(get_gradients())).norm()
        norm = norm if aggregate_norm_fn is None else aggregate_norm_fn(norm)
        if 0 < max_norm < norm:
            multiply_grads(max_norm / (norm + 1e-6))
        return norm

    optimizer.multiply_grads, optimizer.clip_grad_norm = multiply_grads, clip_grad_norm


def step_optimizer(optimizer: Any) -> None:
    """Take one step of a fairseq optimizer, through the fused kernel if it is plain Adam."""
    if type(optimizer) is FairseqAdam and type(optimizer.optimizer) is Adam:
        step_fused_adam(optimizer.optimizer)
    else:
        optimizer.step()


def step_fused_adam(adam: Adam) -> None:
    """Equals `adam.step()`, with one kernel in place of ten operations per parameter."""
    if not _HAS_FUSED_ADAM:
        Adam.step(adam)
        return
    for group in adam.param_groups:
        # In multi-task training, parameters have taken different numbers of steps.
        parameters_by_step = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                state = adam.state[parameter]
                if not state:
                    state["step"] = 0
                    state["exp_avg"] = torch.zeros_like(parameter)
                    state["exp_avg_sq"] = torch.zeros_like(parameter)
                state["step"] += 1
                parameters_by_step[state["step"]].append((parameter, state))
        for step, pairs in parameters_by_step.items():
            _apply_fused_kernel(pairs, group, step)


@torch.no_grad()
def _apply_fused_kernel(pairs: list[tuple[Any, Any]], group: dict[str, Any], step: int) -> None:
    """Update (parameter, state) `pairs` that are all at `step`."""
    parameters, states = zip(*pairs)
    beta1, beta2 = group["betas"]
    # The public `torch.optim.adamw.adamw` imports the compiler, and keeps `step` in tensors.
    torch._fused_adamw_(
        parameters,
        [parameter.grad.contiguous() for parameter in parameters],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        [torch.full((), float(step), device=parameters[0].device)] * len(parameters),
        lr=group["lr"],
        beta1=beta1,
        beta2=beta2,
        weight_decay=group["weight_decay"],
        # fairseq adds epsilon before the bias correction, torch after it.
        eps=group["eps"] / math.sqrt(1 - beta2**step),
        amsgrad=False,
        maximize=False,
    )


def clear_zero_gradients(optimizer: Any) -> None:
    """Set all-zero gradients to None, so that Adam's momentum does not move unused parameters.

    Distributed and fp16 training give such gradients to the parameters of the other tasks.
    """
    parameters = [parameter for parameter in optimizer.params if parameter.grad is not None]
    is_used = torch.stack([parameter.grad.any() for parameter in parameters]).tolist()
    for parameter, used in zip(parameters, is_used):
        if not used:
            parameter.grad = None
