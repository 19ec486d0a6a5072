"""Makes a training fail if it ends with a loss far above that of a uniform distribution."""

from __future__ import annotations

from typing import Any

from fairseq.logging import metrics

from interleave_plugin.analysis.divergence import describe_divergence
from interleave_plugin.errors import InputError
from interleave_plugin.training.hooks import TrainingCallback

_STATE_KEY = "interleave_epoch_loss"


class DivergenceCheck(TrainingCallback):
    """Tests the last epoch's training loss. Overfitting alone can raise the validation loss."""

    def __init__(self, vocab_size: int) -> None:
        self._vocab_size = vocab_size
        # They may be tensors on a GPU, which are read only at a checkpoint and at the end.
        self._loss_sum: Any = 0.0
        self._token_count: Any = 1

    def after_load(self, extra_state: dict[str, Any] | None) -> None:
        self._loss_sum = (extra_state or {}).get(_STATE_KEY, 0.0)

    def after_step(self) -> None:
        meter = metrics.get_meter("train", "nll_loss") or metrics.get_meter("train", "loss")
        if meter is not None:
            self._loss_sum, self._token_count = meter.sum, meter.count

    def get_extra_state(self) -> dict[str, Any]:
        return {_STATE_KEY: self._compute_epoch_loss()}

    def after_training(self) -> None:
        if message := describe_divergence([self._compute_epoch_loss()], [], self._vocab_size, "--"):
            raise InputError(f"training diverged: {message}, and train in a new --save-dir")

    def _compute_epoch_loss(self) -> float:
        return float(self._loss_sum) / max(1.0, float(self._token_count))
