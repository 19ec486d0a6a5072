"""Gradients as views of one tensor, so that one kernel can scale or measure them all."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from interleave_plugin.ops.capabilities import get_foreach_op


class FlatGradients:
    """Storage at a fixed address for the gradients of `parameters`, as a CUDA graph needs it."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        self.buffer = parameters[0].new_zeros(sum(map(torch.numel, parameters)))
        self.views = split_into_views(self.buffer, parameters)

    def attach_views(self, is_used: Sequence[bool]) -> None:
        """Make its view the `.grad` of each used parameter, with the gradient so far, or zeros."""
        is_empty = all(parameter.grad is None for parameter in self.parameters)
        if is_empty:
            self.buffer.zero_()
        for parameter, view, used in zip(self.parameters, self.views, is_used):
            if used and (grad := parameter.grad) is not view:
                if grad is not None:
                    view.copy_(grad)
                elif not is_empty:
                    view.zero_()
                parameter.grad = view

    def accumulate(self, grads: Sequence[Tensor | None]) -> None:
        """Add one gradient, or None, for each parameter to its view."""
        views = [view for view, grad in zip(self.views, grads) if grad is not None]
        get_foreach_op("add_")(views, [grad.contiguous() for grad in grads if grad is not None])


def split_into_views(buffer: Tensor, templates: Sequence[Tensor]) -> list[Tensor]:
    """Return consecutive views of the flat `buffer`, with the shapes of `templates`."""
    return list(map(Tensor.view_as, buffer.split(list(map(torch.numel, templates))), templates))


def merge_views(grads: list[Tensor]) -> list[Tensor]:
    """Return the one tensor that the disjoint `grads` cover, if there is one; else `grads`."""
    base = grads[0]._base if grads else None
    if base is None or any(grad._base is not base for grad in grads):
        return grads
    return [base] if sum(map(Tensor.numel, grads)) == base.numel() else grads
