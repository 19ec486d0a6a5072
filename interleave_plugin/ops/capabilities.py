"""What the CPU, the GPU and the installed torch support."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable
from functools import cache
from typing import Any

import torch


def _has_cpu_feature(name: str) -> bool:
    """Return whether the CPU has the extension `name`. oneDNN's variable can disable AVX-512."""
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if name.startswith("avx512") and max_isa.startswith(("SSE", "AVX2")):
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get(name))
    # Older releases of torch have only private queries, or none.
    return bool(getattr(torch.cpu, f"_is_{name.removesuffix('_f')}_supported", bool)())


HAS_AVX512 = _has_cpu_feature("avx512_f")
# torch has no public entry point to oneDNN's linear kernel; a test checks that these exist.
HAS_ONEDNN_LINEAR = platform.machine() in ("x86_64", "AMD64") and all(
    hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight")
)


@cache
def supports_bf16(device: torch.device) -> bool:
    """Return whether `device` multiplies bf16 natively. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return _has_cpu_feature("avx512_bf16") and torch.backends.mkldnn.is_available()


@cache
def prefers_bf16(device: torch.device) -> bool:
    """Return whether `device` multiplies bf16 faster than fp32."""
    if device.type == "cuda" or not supports_bf16(device):
        return supports_bf16(device)
    # From Sapphire Rapids on, Intel's AVX-512 BF16 has about half the rate of its fp32. These CPUs
    # need AMX, which a virtual machine may hide. Only AMD has SSE4a.
    is_recent_intel = _has_cpu_feature("avx512_fp16") and not _has_cpu_feature("sse4a")
    return _has_cpu_feature("amx_bf16") or not is_recent_intel


def get_foreach_op(name: str) -> Callable[..., Any]:
    """Return `torch.foreach.<name>`, which older releases of torch call `_foreach_<name>`."""
    if hasattr(torch, "foreach"):
        return getattr(torch.foreach, name)
    return getattr(torch, f"_foreach_{name}")
