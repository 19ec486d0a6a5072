"""A torch release that drops a private name must fail here, not select a slow path unnoticed."""

import platform
import re
from pathlib import Path

import pytest
import torch

from interleave_plugin.ops import capabilities
from interleave_plugin.ops.linear import resolve_matmul_dtype

CPU_INFO = Path("/proc/cpuinfo")
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not CPU_INFO.exists() or torch.__version__ < "2.6",
    reason="needs Linux on x86-64 and a recent torch",
)


def test_the_private_kernels_exist():
    assert capabilities.HAS_ONEDNN_LINEAR
    assert callable(torch._softmax_backward_data)
    assert callable(torch._fused_adamw_)


def test_cpu_features_equal_those_that_linux_reports():
    flags = re.search(r"(?m)^flags\s*:(.*)$", CPU_INFO.read_text())[1].split()
    assert ("avx512f" in flags) == capabilities.HAS_AVX512
    assert ("avx512_bf16" in flags) == capabilities.supports_bf16(torch.device("cpu"))
    if hasattr(torch.cpu, "get_capabilities"):
        assert {"avx512_f", "avx512_bf16", "avx512_fp16", "amx_bf16", "sse4a"} <= (
            torch.cpu.get_capabilities().keys()
        )


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        pytest.param("sse4a", torch.float32, id="Zen 3"),
        pytest.param("sse4a avx512_bf16", torch.bfloat16, id="Zen 4"),
        pytest.param("sse4a avx512_bf16 avx512_fp16", torch.bfloat16, id="AMD with FP16"),
        pytest.param("avx512_bf16", torch.bfloat16, id="Cooper Lake"),
        pytest.param("avx512_bf16 avx512_fp16 amx_bf16", torch.bfloat16, id="Emerald Rapids"),
        pytest.param("avx512_bf16 avx512_fp16", torch.float32, id="Emerald Rapids without AMX"),
    ],
)
def test_auto_selects_bf16_only_where_it_is_faster(monkeypatch, request, features, expected):
    monkeypatch.setattr(capabilities, "_has_cpu_feature", features.split().__contains__)
    for query in (capabilities.supports_bf16, capabilities.prefers_bf16):
        query.cache_clear()
        request.addfinalizer(query.cache_clear)
    assert resolve_matmul_dtype("auto", torch.zeros(1)) == expected
    assert resolve_matmul_dtype("bf16", torch.zeros(1)) == torch.bfloat16
