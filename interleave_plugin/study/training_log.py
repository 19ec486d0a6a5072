"""Progress and divergence of a training, from its log."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from interleave_plugin.analysis.divergence import describe_divergence
from interleave_plugin.analysis.learning_curves import TRAIN_SUBSET, LogRecord

_TRAINING_LINE = re.compile(
    r"\| train(?:_inner)? \| epoch (\d+)(?::\s+(\d+) / (\d+))? .*num_updates[= ]([\d.e+]+)"
)


class TrainingLimits(NamedTuple):
    """A training's `--max-epoch` and `--max-update`; 0 means unlimited."""

    epochs: int
    updates: int

    @classmethod
    def from_command(cls, command: Sequence[str]) -> TrainingLimits:
        options = dict(zip(command, command[1:]))
        values = (options.get(flag, "") for flag in ("--max-epoch", "--max-update"))
        return cls(*(int(value) if value.isdecimal() else 0 for value in values))


def parse_training_progress(log: str, limits: TrainingLimits) -> float | None:
    """Return the fraction of the nearer of `limits` that fairseq's `log` has reached."""
    lines = _TRAINING_LINE.findall(log)
    if not lines or not any(limits):
        return None
    epoch, batch, batches, updates = lines[-1]
    epochs = int(epoch) - 1 + int(batch) / int(batches) if batch else int(epoch)
    positions = (epochs, float(updates))
    return min(1.0, max(position / limit for position, limit in zip(positions, limits) if limit))


def detect_divergence(records: Iterable[LogRecord], vocab_size: int) -> str | None:
    """Return a failure message if the finished training in `records` diverged, else None."""
    losses: dict[str, list[float]] = {}
    for record in records:
        losses.setdefault(record.subset, []).append(record.values.get("mt_loss", record.loss))
    message = describe_divergence(losses.pop(TRAIN_SUBSET, []), list(losses.values()), vocab_size)
    return message and f"diverged: {message}"
