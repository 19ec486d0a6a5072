"""Learning curves from the log of `fairseq-train`, in its `simple`, `tqdm` or `json` format."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike
from interleave_plugin.names import TRANSLATION

logger = logging.getLogger(__name__)

TRAIN_SUBSET = "train"
# fairseq logs these at the end of each epoch and of each validation.
_TEXT_RECORD = re.compile(r"epoch \d+ \| (?:valid on '([^']*)' subset \| )?(.*)")
_JSON_RECORD = re.compile(r'\{"epoch": .*"([^"]+)_num_updates".*\}')
_NUMBER = r"-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"
_TEXT_FIELD = re.compile(rf"(\w+) ({_NUMBER})(?= \||\s*$)")
_JSON_FIELD = re.compile(rf'"([^"]+)": "?({_NUMBER})["}},]')
_TRANSLATION_LOSS = f"{TRANSLATION}_loss"
_FINAL_SHARE = 0.25
_MAX_CONVERGED_DECREASE = 0.02


class LogRecord(NamedTuple):
    """The statistics of one training epoch or validation, by fairseq's names. NaN is kept."""

    subset: str
    values: dict[str, float]

    @property
    def update(self) -> int:
        return round(self.values["num_updates"])

    @property
    def loss(self) -> float:
        """The loss without label smoothing, which plain cross-entropy logs as `loss`."""
        return self.values.get("nll_loss", self.values["loss"])


class LearningCurve(NamedTuple):
    """The loss in bits per token, by the number of updates, in ascending order of updates."""

    train: dict[int, float]
    valid: dict[int, float]

    @property
    def best_update(self) -> int | None:
        """The update with the lowest validation loss."""
        return min(self.valid, key=lambda update: self.valid[update], default=None)

    @property
    def best_loss(self) -> float:
        return min(self.valid.values(), default=math.inf)

    @property
    def final_decrease(self) -> float:
        """The relative decrease of the best validation loss in the last quarter of the updates."""
        cutoff = (1 - _FINAL_SHARE) * max(self.valid, default=0)
        earlier_loss = min((v for update, v in self.valid.items() if update <= cutoff), default=0)
        return 1 - self.best_loss / earlier_loss if earlier_loss > 0 else 0.0

    @property
    def is_still_improving(self) -> bool:
        """Whether the last validation was the best one, and the loss was still falling fast."""
        is_last_best = self.best_update == max(self.valid, default=0)
        return is_last_best and self.final_decrease > _MAX_CONVERGED_DECREASE


def read_log_records(path: PathLike) -> Iterator[LogRecord]:
    """Yield the records of the log `path`, in order."""
    try:
        # A killed training can leave a partial character in its log.
        with open(path, encoding="utf-8", errors="replace") as stream:
            yield from filter(None, map(_parse_record, stream))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_learning_curve(path: PathLike) -> LearningCurve | None:
    """Read the training loss and the first validation subset's loss; None if `path` has neither.

    Where a resumed training repeats updates, the later records replace the earlier ones. For a
    multi-task model, the loss is that of translation, since the mix of tasks changes.
    """
    losses_by_subset: dict[str, dict[int, float]] = {}
    records = list(read_log_records(path))
    is_multitask = any(_TRANSLATION_LOSS in record.values for record in records)
    for record in records:
        loss = record.values.get(_TRANSLATION_LOSS, math.nan) if is_multitask else record.loss
        losses = losses_by_subset.setdefault(record.subset, {})
        while losses and next(reversed(losses)) >= record.update:
            losses.popitem()
        if math.isfinite(loss):
            losses[record.update] = loss
    train_losses = losses_by_subset.pop(TRAIN_SUBSET, {})
    curve = LearningCurve(train_losses, next(iter(losses_by_subset.values()), {}))
    if not curve.train and not curve.valid:
        logger.warning("%s has no losses of fairseq-train, so it gives no learning curve.", path)
        return None
    return curve


def _parse_record(line: str) -> LogRecord | None:
    """Return None for a `line` that is truncated or is another message."""
    if match := _TEXT_RECORD.search(line):
        subset = match[1] or TRAIN_SUBSET
        fields = _TEXT_FIELD.findall(match[2])
    elif match := _JSON_RECORD.search(line):
        subset = match[1]
        fields = [(k.removeprefix(f"{subset}_"), v) for k, v in _JSON_FIELD.findall(match[0])]
    else:
        return None
    values = {name: float(value) for name, value in fields}
    is_complete = "loss" in values and math.isfinite(values.get("num_updates", math.nan))
    return LogRecord(subset, values) if is_complete else None
