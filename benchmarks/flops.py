"""The floating-point operations that training needs, and the rate that this CPU can reach."""

from __future__ import annotations

import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from interleave_plugin.ops.linear import apply_linear, resolve_matmul_dtype
from interleave_plugin.vocabulary.manifest import Manifest

# The `tiny` size.
_EMBED_DIM, _FFN_DIM, _LAYER_COUNT = 128, 256, 4
_MATRIX_SIZE = 2048


def count_flops_per_token(data: Path, source: np.ndarray, target: np.ndarray) -> float:
    """Return the FLOPs of the matmuls in a forward and a backward pass, per target token.

    Padding, masked attention scores, element-wise operations and the optimizer are not counted.

    Args:
        data: a data-bin.
        source, target: (pairs,), the token counts of its training sentences.
    """
    projection, feed_forward = _EMBED_DIM**2, 2 * _EMBED_DIM * _FFN_DIM
    # Cross-attention projects each source token twice and each target token twice.
    linear = (source + target).sum() * (6 * projection + feed_forward)
    score_count = (source * source + target * (target + 1) // 2 + source * target).sum()
    output = target.sum() * _EMBED_DIM * len(Manifest.from_directory(data).symbols)
    multiplications = _LAYER_COUNT * (linear + 2 * _EMBED_DIM * score_count) + output
    # Each has an addition, and the backward pass has two matmuls for each forward one.
    return float(6 * multiplications / target.sum())


def measure_matmul_rate(compute_dtype: str) -> float:
    """Return the FLOP/s of large matmuls in `compute_dtype`, one on each core at a time."""
    matrix = torch.randn(_MATRIX_SIZE, _MATRIX_SIZE)
    matrix = matrix.to(resolve_matmul_dtype(compute_dtype, matrix))
    thread_count = torch.get_num_threads()

    def measure_core(_: int) -> float:
        torch.set_num_threads(1)
        seconds = timeit.repeat(lambda: apply_linear(matrix, matrix), number=1, repeat=5)
        return 2 * _MATRIX_SIZE**3 / min(seconds)

    with ThreadPoolExecutor(thread_count) as pool:
        rate = sum(pool.map(measure_core, range(thread_count)))
    torch.set_num_threads(thread_count)
    return rate
