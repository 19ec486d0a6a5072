"""An ordered, streaming map over forked processes.

Forking shares the loaded models and needs no `__main__` guard in a user's script. The standard
pools are unsuitable: `multiprocessing.Pool` consumes its whole input and hangs when a worker is
killed, `ProcessPoolExecutor` cannot interrupt a running batch on SIGINT, and the workers of both
can outlive a killed parent.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, suppress
from itertools import chain, islice
from multiprocessing.connection import Connection
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_WORKER_DIED_MESSAGE = "a tagging process was killed; if memory ran out, lower OMP_NUM_THREADS"


def count_usable_cores() -> int:
    """Return the number of cores in the affinity mask, capped by OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def map_in_workers(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Map `function` over `items` in `workers` processes, prefetching at most `workers` + 1."""
    # Forking is unsafe on macOS, and a daemon process may not have children.
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    items = iter(items)
    initial_items = list(islice(items, workers if can_fork else 1))
    if len(initial_items) < 2:
        yield from map(function, chain(initial_items, items))
        return
    with ExitStack() as stack:
        active_workers = deque(_Worker(function, stack) for _ in initial_items)
        for worker, item in zip(active_workers, initial_items):
            worker.send(item)
        for item in items:
            result = active_workers[0].receive()
            active_workers[0].send(item)
            active_workers.rotate(-1)
            yield result
        for worker in active_workers:
            yield worker.receive()


class _Worker:
    """A process that handles one item at a time, and is killed when `stack` exits."""

    def __init__(self, function: Callable[[Any], Any], stack: ExitStack) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, child_pipe = context.Pipe()
        process = context.Process(target=_run_worker, args=(function, child_pipe), daemon=True)
        # The child inherits the mask, so Ctrl-C reaches the parent alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            process.start()
            for callback in (self._pipe.close, process.join, process.kill):
                stack.callback(callback)
        finally:
            child_pipe.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def send(self, item: object) -> None:
        try:
            self._pipe.send(item)
        except OSError:
            raise ChildProcessError(_WORKER_DIED_MESSAGE) from None

    def receive(self) -> Any:
        try:
            result = self._pipe.recv()
        except (EOFError, OSError):
            raise ChildProcessError(_WORKER_DIED_MESSAGE) from None
        if isinstance(result, Exception):
            raise result
        return result


def _run_worker(function: Callable[[Any], Any], pipe: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if torch := sys.modules.get("torch"):
        # Each core has its own process, and OpenMP's threads do not survive a fork.
        torch.set_num_threads(1)
    with suppress(EOFError, OSError):
        while True:
            item = pipe.recv()
            try:
                result = function(item)
            except Exception as error:
                result = error
            pipe.send(result)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
