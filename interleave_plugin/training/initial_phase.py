"""The first epochs of a training, which get other data than the rest."""

from __future__ import annotations

from typing import Any

from fairseq.trainer import Trainer

from interleave_plugin.errors import InputError
from interleave_plugin.optim.linear_decay import compute_progress
from interleave_plugin.training.hooks import TrainingCallback


class InitialPhase(TrainingCallback):
    """The epochs that begin in the first `fraction` of the training, for the task's `field`.

    Checkpoints store its last epoch so far, since a run may resume in the middle of an epoch.
    If a resumed run has a higher limit, the phase continues.
    """

    def __init__(self, trainer: Trainer, field: str, fraction: float) -> None:
        self._trainer, self._fraction, self._last_epoch = trainer, fraction, 0
        self._state_key = f"interleave_{field}_epochs"
        self._limits = trainer.cfg.optimization
        if self._limits.max_epoch <= 0 and self._limits.max_update <= 0:
            raise InputError(f"--{field.replace('_', '-')} needs --max-epoch or --max-update")

    def includes_epoch(self, epoch: int) -> bool:
        """Return whether `epoch`, which now begins or resumes, belongs to the phase."""
        progress = compute_progress(self._limits, self._trainer.get_num_updates(), epoch - 1)
        if epoch > self._last_epoch and progress < self._fraction:
            self._last_epoch = epoch
        return epoch <= self._last_epoch

    def after_load(self, extra_state: dict[str, Any] | None) -> None:
        # With `--reset-optimizer` or `--finetune-from-model`, a new run begins at update 0.
        if extra_state and self._trainer.get_num_updates():
            self._last_epoch = extra_state.get(self._state_key, 0)

    def get_extra_state(self) -> dict[str, Any]:
        return {self._state_key: self._last_epoch}
