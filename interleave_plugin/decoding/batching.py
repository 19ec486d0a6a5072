"""Splits sentences into batches by length, and runs the batches in parallel on a CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np
import torch

from interleave_plugin.ops.thread_pool import get_worker_count, map_in_threads

Result = TypeVar("Result")
# Source tokens times beam size in a batch. On a CPU: small enough for a core's cache, and large
# enough to amortise the interpreter's overhead.
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 16_000, 400_000
# A shorter sentence costs as much as one of this length, since the output layer then dominates.
_MIN_COUNTED_LENGTH = 16
# A batch's size with padding is at most this multiple of its budget.
_MAX_PADDING_FACTOR = 2
# With fewer hypotheses per thread, contention for the GIL costs more than a thread gains.
_MIN_ROWS_PER_THREAD = 60


def map_batches(
    decode_batch: Callable[[list[int]], list[Result]],
    lengths: Sequence[int],
    beam_size: int,
    device: torch.device,
    parallel: bool,
) -> list[Result]:
    """Return one result per sentence, in the order of the source `lengths`.

    Args:
        decode_batch: maps the sentence indices of a batch to a result for each.
        parallel: whether a CPU may run several batches at once, in no fixed order.
    """
    if not lengths:
        return []
    worker_count = get_worker_count() if parallel and device.type == "cpu" else 1
    useful_threads = len(lengths) * beam_size // _MIN_ROWS_PER_THREAD
    thread_count = max(1, min(worker_count, useful_threads))
    batch_tokens = _CPU_BATCH_TOKENS if device.type == "cpu" else _GPU_BATCH_TOKENS
    batches = make_batches(lengths, batch_tokens // beam_size or 1, thread_count)
    results = (map_in_threads if thread_count > 1 else map)(decode_batch, batches)
    results_by_index = dict(zip(chain(*batches), chain(*results)))
    return [results_by_index[index] for index in range(len(lengths))]


def make_batches(lengths: Sequence[int], batch_tokens: int, thread_count: int) -> list[list[int]]:
    """Group sentence indices, longest first, into batches of at most about `batch_tokens`.

    The batches have equal token counts, and their number is a multiple of `thread_count`. One
    whose padded size would exceed the budget by far is split further.
    """
    order = np.argsort(lengths, kind="stable")[::-1]
    costs = np.maximum(lengths, _MIN_COUNTED_LENGTH)
    cumulative = np.cumsum(costs[order])
    batch_count = -(-cumulative[-1] // (batch_tokens * thread_count)) * thread_count
    boundaries = np.searchsorted(
        cumulative, np.arange(1, batch_count) * cumulative[-1] / batch_count
    )
    batches = []
    for remaining in np.split(order, boundaries):
        while len(remaining):
            size = max(1, _MAX_PADDING_FACTOR * batch_tokens // costs[remaining[0]])
            batches.append(remaining[:size].tolist())
            remaining = remaining[size:]
    return batches
