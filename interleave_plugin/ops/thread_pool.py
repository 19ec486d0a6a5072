"""Runs independent tensor computations at the same time, each on its own share of the CPU cores.

A small model's operations are too short for torch to parallelise well, but they release the GIL.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch
from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")

# More threads than this mostly wait for the GIL. Further cores become intra-op threads.
_MAX_WORKERS = 8
_CHUNK_ELEMENTS = 1 << 16
_reserved_core_count = 0


def get_worker_count() -> int:
    """Return how many workers divide torch's intra-op threads among them with the fewest left."""
    core_count = _get_core_count()
    return core_count // -(-core_count // _MAX_WORKERS)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for each of `items`, in the caller's grad mode."""
    core_count, worker_count = _get_core_count(), min(len(items), get_worker_count())
    if worker_count <= 1:
        return list(map(function, items))
    is_grad_enabled = torch.is_grad_enabled()

    def run_item(item: Item) -> Result:
        with torch.set_grad_enabled(is_grad_enabled):
            return function(item)

    return list(_get_thread_pool(worker_count, core_count // worker_count).map(run_item, items))


def map_tensor_chunks(
    function: Callable[[list[Tensor]], None], groups: Iterable[list[Tensor]]
) -> None:
    """Call `function` on each of `groups`, a list of tensors of one shape.

    On a CPU, each group is split into chunks that fit in a core's cache, and these run in threads.
    """
    chunks = []
    for group in groups:
        if group[0].is_cpu:
            size = max(1, _CHUNK_ELEMENTS // group[0].numel())
            chunks += [group[start : start + size] for start in range(0, len(group), size)]
        else:
            function(group)
    map_in_threads(function, chunks)


def reserve_cores() -> None:
    """Leave the calling thread one intra-op thread until `release_cores`; workers keep the rest.

    An OpenMP thread that wakes after the workers' turn is often scheduled on its caller's core.
    The two then spin in turn, and each parallel operation takes a time slice.
    """
    global _reserved_core_count
    if not _reserved_core_count:
        _reserved_core_count = torch.get_num_threads()
        torch.set_num_threads(1)


def release_cores() -> None:
    """Undo `reserve_cores`, in the same thread."""
    global _reserved_core_count
    if _reserved_core_count:
        torch.set_num_threads(_reserved_core_count)
        _reserved_core_count = 0


def _get_core_count() -> int:
    return _reserved_core_count or torch.get_num_threads()


@cache
def _get_thread_pool(worker_count: int, threads_per_worker: int) -> ThreadPoolExecutor:
    """Start all workers at once: setting their thread count changes the default of new threads."""
    own_thread_count, barrier = torch.get_num_threads(), Barrier(worker_count)

    def set_worker_threads(_: int) -> None:
        torch.get_num_threads()  # The first call in a thread would reset the next line's setting.
        torch.set_num_threads(threads_per_worker)
        barrier.wait()

    pool = ThreadPoolExecutor(worker_count)
    list(pool.map(set_worker_threads, range(worker_count)))
    torch.set_num_threads(own_thread_count)
    return pool


# A forked process does not inherit its parent's threads.
os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)
