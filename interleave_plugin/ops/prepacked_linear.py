"""A linear layer whose weight is prepared once for many calls."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from interleave_plugin.ops.capabilities import HAS_ONEDNN_LINEAR, supports_bf16

# Below this size, oneDNN's kernel lookup takes longer than the matmul.
_ONEDNN_MIN_MULTIPLICATIONS = 1 << 20
# The batch size for which oneDNN chooses the memory layout of a prepacked weight.
_PREPACK_BATCH_SIZE = 320


class PrepackedLinear:
    """A linear layer for inference. Its weight is cast and laid out for the kernel only once."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        is_cast = weight.is_cpu and weight.dtype != dtype
        self.fp32_parameters = (weight.detach(), bias) if is_cast else None
        self.packed_weight = None
        is_native = dtype == torch.float32 or (
            dtype == torch.bfloat16 and supports_bf16(weight.device)
        )
        if HAS_ONEDNN_LINEAR and weight.is_cpu and is_native:
            self.packed_weight = torch.ops.mkldnn._reorder_linear_weight(
                self.weight, _PREPACK_BATCH_SIZE
            )

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (rows, in_features) to (rows, out_features) in `dtype`."""
        is_small = len(inputs) * self.weight.numel() < _ONEDNN_MIN_MULTIPLICATIONS
        if is_small and self.fp32_parameters:
            # torch's bf16 matmul would go through oneDNN's kernel lookup too.
            return functional.linear(inputs.float(), *self.fp32_parameters).to(self.dtype)
        inputs = inputs.to(self.dtype)
        if is_small or self.packed_weight is None:
            return functional.linear(inputs, self.weight, self.bias)
        return torch.ops.mkldnn._linear_pointwise.default(
            inputs, self.packed_weight, self.bias, "none", [], ""
        )
