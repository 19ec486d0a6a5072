"""Moves several arrays between the host and a device in one copy. On a CPU nothing is copied."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# Every array starts at a multiple of this many bytes, so that it can be viewed in its own dtype.
_ALIGNMENT = 8


def upload_arrays(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Return `arrays` as tensors on `device`, without a device sync."""
    tensors = list(map(torch.from_numpy, arrays))
    if device.type == "cpu":
        return tensors
    buffer = pack_tensors(tensors, pin_memory=device.type == "cuda")
    return unpack_tensors(buffer.to(device, non_blocking=True), tensors)


def download_tensors(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Return `tensors`, which are on one device, as arrays."""
    if not tensors[0].is_cpu:
        tensors = unpack_tensors(pack_tensors(tensors).cpu(), tensors)
    return [tensor.numpy() for tensor in tensors]


def pack_tensors(tensors: Sequence[Tensor], pin_memory: bool = False) -> Tensor:
    """Copy `tensors` into one uint8 buffer on their device."""
    size = sum(map(_get_aligned_size, tensors))
    buffer = torch.empty(size, dtype=torch.uint8, device=tensors[0].device, pin_memory=pin_memory)
    for view, tensor in zip(unpack_tensors(buffer, tensors), tensors):
        view.copy_(tensor)
    return buffer


def unpack_tensors(buffer: Tensor, templates: Sequence[Tensor]) -> list[Tensor]:
    """Return views of a `pack_tensors` buffer, with the shapes and dtypes of `templates`."""
    chunks = buffer.split(list(map(_get_aligned_size, templates)))
    return [
        chunk.view(template.dtype)[: template.numel()].view(template.shape)
        for chunk, template in zip(chunks, templates)
    ]


def _get_aligned_size(tensor: Tensor) -> int:
    return -(-tensor.numel() * tensor.element_size() // _ALIGNMENT) * _ALIGNMENT
