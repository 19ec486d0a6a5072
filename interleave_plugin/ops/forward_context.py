"""The precision, dropout state and cached weights of a forward pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Optional

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from interleave_plugin.ops.linear import LinearFunction
from interleave_plugin.ops.prepacked_linear import PrepackedLinear

WeightAndBias = tuple[Tensor, Optional[Tensor]]

_INT16_RANGE = 1 << 16
# A mask buffer is long enough for at least this many different slices.
_MIN_MASK_OFFSETS = 1 << 15


class ForwardContext:
    """Runs matmuls in `dtype`; residual sums and norms keep the precision of the weights.

    With gradients disabled it caches converted weights, so it must not outlive an update.
    `seed` is for the dropout masks on a CPU; by default it is drawn from torch's generator.
    """

    is_compiled = False
    """True only in `kernels.tracing.CompiledContext`, whose module imports llvmlite."""

    def __init__(self, dtype: torch.dtype, training: bool = False, seed: int | None = None) -> None:
        self.dtype = dtype
        self.training = training
        self._seed = seed
        self._cache: dict[Hashable, Any] = {}
        self._mask_buffers: dict[float, Tensor] = {}

    def apply_layers(self, inputs: Tensor, *layers: nn.Linear) -> Tensor:
        """Map (rows, in_features) to the concatenated outputs of `layers`, with one matmul."""
        return self.apply_linear(inputs, _concatenate_weights, layers)

    def apply_linear(
        self, inputs: Tensor, get_weights: Callable[..., WeightAndBias], *arguments: Hashable
    ) -> Tensor:
        """Apply the weight and bias of `get_weights(*arguments)` to (rows, in_features)."""
        if torch.is_grad_enabled():
            return LinearFunction.apply(inputs, *get_weights(*arguments), self.dtype)
        key = get_weights, arguments
        if key not in self._cache:
            self._cache[key] = PrepackedLinear(*get_weights(*arguments), self.dtype)
        return self._cache[key](inputs)

    def get_cached(self, compute: Callable[[], Tensor]) -> Tensor:
        """Return `compute()`, a function of the weights alone; cached when gradients are off."""
        if torch.is_grad_enabled():
            return compute()
        if compute not in self._cache:
            self._cache[compute] = compute()
        return self._cache[compute]

    def apply_dropout(self, inputs: Tensor, dropout_p: float) -> Tensor:
        """Return `functional.dropout(inputs, dropout_p, self.training)`."""
        if not self.training or dropout_p == 0:
            return inputs
        if not inputs.is_cpu or dropout_p == 1:
            return functional.dropout(inputs, dropout_p)
        return (inputs * self._sample_mask(inputs.shape, dropout_p)).to(inputs.dtype)

    def apply_dropout_add(
        self, residual: Tensor, sublayer_output: Tensor, dropout_p: float
    ) -> Tensor:
        """Return `residual + dropout(sublayer_output)`; on a CPU, in one pass over memory."""
        if not self.training or not 0 < dropout_p < 1 or not residual.is_cpu:
            return residual + self.apply_dropout(sublayer_output, dropout_p)
        mask = self._sample_mask(sublayer_output.shape, dropout_p)
        return _DropoutAdd.apply(residual, sublayer_output, mask)

    def _sample_mask(self, shape: torch.Size, dropout_p: float) -> Tensor:
        """Return a mask of zeros and `1 / (1 - dropout_p)`.

        It is a random slice of a buffer that is sampled once per forward pass. That is many times
        faster than torch's CPU masks, and each element is dropped with the same probability.
        """
        size = shape.numel()
        buffer = self._mask_buffers.get(dropout_p)
        if buffer is None or len(buffer) < size + _MIN_MASK_OFFSETS:
            bits = self._rng.bit_generator.random_raw(size // 4 + _MIN_MASK_OFFSETS)
            threshold = min(round(dropout_p * _INT16_RANGE), _INT16_RANGE - 1) - _INT16_RANGE // 2
            uniform = torch.from_numpy(bits.view(np.int16)).float()
            buffer = uniform.ge_(threshold).mul_(1 / (1 - dropout_p))
            self._mask_buffers[dropout_p] = buffer
        offset = self._rng.integers(len(buffer) - size + 1)
        return buffer[offset : offset + size].view(shape)

    def spawn_context(self) -> ForwardContext:
        """Return a context with independent dropout masks, which another thread can use."""
        seed = int(self._rng.integers(1 << 62)) if self.training else None
        return ForwardContext(self.dtype, self.training, seed)

    @cached_property
    def _rng(self) -> np.random.Generator:
        # fairseq seeds torch before each update, so a resumed run samples the same masks.
        seed = int(torch.randint(1 << 62, ())) if self._seed is None else self._seed
        return np.random.Generator(np.random.SFC64(seed))


class _DropoutAdd(torch.autograd.Function):
    """`residual + sublayer_output * mask`, in the dtype of `residual`."""

    @staticmethod
    def forward(ctx: Any, residual: Tensor, sublayer_output: Tensor, mask: Tensor) -> Tensor:
        ctx.mask, converted = mask, sublayer_output.to(residual.dtype)
        output = torch.empty_like(residual) if converted is sublayer_output else converted
        return torch.addcmul(residual, converted, mask, out=output)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return grad_output, grad_output * ctx.mask, None


def _concatenate_weights(layers: tuple[nn.Linear, ...]) -> WeightAndBias:
    if len(layers) == 1:
        return layers[0].weight, layers[0].bias
    weights, biases = zip(*((layer.weight, layer.bias) for layer in layers))
    return torch.cat(weights), torch.cat(biases)
