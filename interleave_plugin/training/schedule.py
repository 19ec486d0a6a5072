"""The multi-task schedule: when Adam restarts, the adapted phase begins and training stops."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass
from typing import Any

logger = logging.getLogger(__name__)


@dataclass
class ScheduleState:
    """What a resumed run needs to equal an uninterrupted one. Checkpoints store these names."""

    restarts: int = 0
    stale_validations: int = 0
    best_loss: float = math.inf
    best_weights: dict[str, Any] | None = None
    restart_due: bool = False
    adapted_in_epoch: int | None = None
    validated_at: int = -1


@dataclass
class Schedule:
    """`patience` counts validations; `adapt_after` counts updates, and 0 disables it."""

    adam_restarts: int
    patience: int
    has_adapted_phase: bool
    adapt_after: int
    state: ScheduleState

    @property
    def is_adapted(self) -> bool:
        return self.state.adapted_in_epoch is not None

    @property
    def is_patience_exhausted(self) -> bool:
        return self.state.stale_validations >= self.patience

    @property
    def is_finished(self) -> bool:
        return self.is_patience_exhausted and (self.is_adapted or not self.has_adapted_phase)

    def record_validation(self, loss: float, num_updates: int) -> bool:
        """Record a validation `loss`, and return whether it is the best of its phase."""
        state = self.state
        if num_updates == state.validated_at:
            return False
        is_best = loss < state.best_loss
        state.validated_at, state.best_loss = num_updates, min(loss, state.best_loss)
        state.stale_validations = 0 if is_best else state.stale_validations + 1
        return is_best

    def advance_phase(self, num_updates: int, epoch: int) -> None:
        """Set `restart_due` if patience has run out or the adapted phase must begin."""
        state = self.state
        if self.is_adapted:
            return
        may_restart = state.restarts < self.adam_restarts
        is_phase_finished = self.is_patience_exhausted and not may_restart
        is_switch_due = num_updates >= self.adapt_after if self.adapt_after else is_phase_finished
        if self.has_adapted_phase and is_switch_due:
            logger.info("update %d: adapting the best model to the main task", num_updates)
            state.adapted_in_epoch, state.best_loss = epoch, math.inf
        elif self.is_patience_exhausted and may_restart:
            state.restarts += 1
            logger.info(
                "update %d: restart %d of Adam, from the best model", num_updates, state.restarts
            )
        else:
            return
        state.restart_due, state.stale_validations = True, 0
