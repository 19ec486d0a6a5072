"""Compares trainings by letting them take turns, one update at a time.

A shared virtual machine changes speed by a third within a minute. Commands that run one after
another meet different speeds; commands that take turns meet the same ones.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from timing import parse_result, start_command


class TrainingSpeed(NamedTuple):
    tokens_per_second: float
    megabytes: float


class _Training:
    """A `fairseq-train` whose processes are stopped between its updates."""

    def __init__(self, arguments: Sequence[object]) -> None:
        logging = ["--log-interval", 1, "--log-format", "json"]
        self.process = start_command("fairseq-train", *arguments, *logging, start_new_session=True)
        self.lines: list[str] = []

    def run_update(self) -> tuple[float, float]:
        """Continue until the next update is logged. Return its target tokens and its seconds."""
        assert self.process.stdout is not None
        start = time.perf_counter()
        self.send_signal(signal.SIGCONT)
        for line in self.process.stdout:
            self.lines.append(line)
            if logged := line.partition("| train_inner | ")[2]:
                self.send_signal(signal.SIGSTOP)
                return float(json.loads(logged)["wpb"]), time.perf_counter() - start
        sys.exit("".join(self.lines)[-3000:])

    def finish(self) -> float:
        """Let the command end, and return its peak memory in MB."""
        assert self.process.stdout is not None
        self.send_signal(signal.SIGCONT)
        return parse_result(self.process, self.process.stdout.read()).megabytes

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def train_in_turns(
    commands: Sequence[Sequence[object]], untimed_count: int, timed_count: int
) -> list[TrainingSpeed]:
    """Run `fairseq-train` with each list of arguments in `commands`, for that many updates."""
    with ExitStack() as stack:
        trainings = []
        for arguments in commands:
            trainings.append(_Training([*arguments, "--max-update", untimed_count + timed_count]))
            stack.callback(trainings[-1].send_signal, signal.SIGKILL)
            for _ in range(untimed_count):
                trainings[-1].run_update()
        rounds = [[training.run_update() for training in trainings] for _ in range(timed_count)]
        totals = (map(sum, zip(*updates)) for updates in zip(*rounds))
        return [
            TrainingSpeed(token_count / seconds, training.finish())
            for training, (token_count, seconds) in zip(trainings, totals)
        ]
