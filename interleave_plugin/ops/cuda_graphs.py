"""CUDA graphs for a training step's forward and backward pass, one pair per batch shape.

A small model is bound by kernel launches; a graph launches a whole pass at once. The replay is an
autograd function whose backward pass adds to each parameter's `.grad`, so loss scaling, gradient
accumulation and every optimizer work as they do without it. `torch.autograd.grad` does not.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from interleave_plugin.ops.flat_gradients import FlatGradients

StepFunction = Callable[[Tensor], Sequence[Tensor]]
"""Maps an input tensor to scalars: the loss, then statistics. It must not sync with the host."""

# Shapes beyond this number run eagerly, which bounds the memory of the graphs.
_MAX_GRAPHS = 256


def supports_cuda_graphs(device: torch.device) -> bool:
    """Return whether steps on `device` can be captured. DDP's gradient hooks prevent it."""
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return device.type == "cuda" and torch.__version__ >= "2.1" and not is_distributed


class CudaGraphCache:
    """The captured steps of one model. Each backward pass must precede the next `run_step`."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.gradients = FlatGradients(self.parameters)
        # Steps never overlap, so all graphs share one memory pool.
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self.steps: dict[Hashable, _CapturedStep] = {}
        self._seen_keys: set[Hashable] = set()
        self._first_address = self.parameters[0].data_ptr()

    def is_stale(self) -> bool:
        """Return whether the parameters were reallocated, as by `model.half()`."""
        return self.parameters[0].data_ptr() != self._first_address

    def run_step(self, key: Hashable, function: StepFunction, inputs: Tensor) -> Sequence[Tensor]:
        """Return `function(inputs)`. Calls with an equal `key` must launch the same kernels.

        The first call with a key runs eagerly, as a warm-up; the second one captures.
        """
        if key not in self.steps:
            if key not in self._seen_keys or not self._has_capacity():
                self._seen_keys.add(key)
                return function(inputs)
            self.steps[key] = _CapturedStep(self, function, inputs)
        step = self.steps[key]
        step.inputs.copy_(inputs)
        loss, statistics = _Replay.apply(step, self.parameters[0])
        return (loss, *statistics.unbind())

    def _has_capacity(self) -> bool:
        """A capture cannot reuse or free the memory that eager steps have left in torch's cache."""
        device = self.parameters[0].device
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return len(self.steps) < _MAX_GRAPHS and free_bytes > torch.cuda.memory_reserved(device)

    @contextmanager
    def capture_graph(self) -> Iterator[torch.cuda.CUDAGraph]:
        """Like `torch.cuda.graph`, without its device sync and its emptying of the allocator."""
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            # In the default mode, the data loader's thread would fail to pin memory meanwhile.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                yield graph
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)


class _CapturedStep:
    """The two graphs of one shape, and the static tensors that they read and write."""

    def __init__(self, cache: CudaGraphCache, function: StepFunction, inputs: Tensor) -> None:
        self.inputs, self.grad_loss = inputs.clone(), torch.ones((), device=inputs.device)
        with cache.capture_graph() as self.forward_graph:
            loss, *statistics = function(self.inputs)
            self.statistics = torch.stack([value.float() for value in statistics])
        with cache.capture_graph() as self.backward_graph:
            grads = torch.autograd.grad(loss, cache.parameters, self.grad_loss, allow_unused=True)
            cache.gradients.accumulate(grads)
        # Other tasks' parameters keep None as their gradient, so the optimizer skips them.
        self.is_used = [grad is not None for grad in grads]
        self.gradients = cache.gradients
        self.loss = loss.detach()


class _Replay(torch.autograd.Function):
    """Replays a captured step. Results are copies, since the next replay overwrites its own.

    One parameter is an input, only so that autograd calls `backward`. Passing them all through
    autograd would cost more than the graphs of a small model.
    """

    @staticmethod
    def forward(ctx: Any, step: _CapturedStep, parameter: Tensor) -> tuple[Tensor, Tensor]:
        ctx.step = step
        step.forward_graph.replay()
        statistics = step.statistics.clone()
        ctx.mark_non_differentiable(statistics)
        return step.loss.clone(), statistics

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, _: Tensor) -> tuple[None, None]:  # type: ignore[override]
        step = ctx.step
        step.grad_loss.copy_(grad_loss)
        step.gradients.attach_views(step.is_used)
        step.backward_graph.replay()
        return None, None
