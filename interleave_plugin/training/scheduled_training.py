"""Applies the decisions of a multi-task `Schedule` to fairseq's trainer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from interleave_plugin.names import TRANSLATION
from interleave_plugin.training.hooks import TrainerHooks, TrainingCallback
from interleave_plugin.training.schedule import Schedule, ScheduleState

STATE_KEY = "interleave_schedule"


class ScheduledTraining(TrainingCallback):
    """A decision only changes the schedule's state; the next update acts on it.

    A checkpoint is written in between, so it always holds all that is needed to resume.

    Args:
        hooks: The hooks of the trainer.
        schedule: Makes the decisions.
        main_task: The task of the adapted phase.
        restrict_validation: Called with `main_task` when the adapted phase begins.
    """

    def __init__(
        self,
        hooks: TrainerHooks,
        schedule: Schedule,
        main_task: str,
        restrict_validation: Callable[[str], None],
    ) -> None:
        self.schedule, self.main_task = schedule, main_task
        self._hooks, self._trainer = hooks, hooks.trainer
        self._restrict_validation = restrict_validation
        self._validation_interval = hooks.cfg.dataset.validate_interval_updates

    def after_load(self, extra_state: dict[str, Any] | None) -> None:
        # With `--reset-optimizer` or `--finetune-from-model`, a new run begins at update 0.
        if extra_state and STATE_KEY in extra_state and self._trainer.get_num_updates():
            self.schedule.state = ScheduleState(**extra_state[STATE_KEY])
            if self.schedule.is_adapted:
                self._restrict_validation(self.main_task)
            position = extra_state["train_iterator"]
            epoch = position["epoch"] - (position["iterations_in_epoch"] == 0)
            self.schedule.advance_phase(self._trainer.get_num_updates(), epoch)

    def before_step(self, samples: list[Any]) -> list[Any]:
        schedule, num_updates = self.schedule, self._trainer.get_num_updates()
        schedule.advance_phase(num_updates, self._hooks.train_iterator.epoch)
        if schedule.state.restart_due:
            self._restart_from_best_model()
        # Validate at the switch, so that the latest model can be the best one.
        is_switch = num_updates + 1 == schedule.adapt_after
        interval = 1 if is_switch else self._validation_interval
        self._hooks.cfg.dataset.validate_interval_updates = interval
        return list(map(self._get_main_task_batch, samples)) if schedule.is_adapted else samples

    def after_validation(self, loss: float) -> None:
        """Record the `loss` of the first validation subset."""
        num_updates = self._trainer.get_num_updates()
        is_best = self.schedule.record_validation(loss, num_updates)
        if is_best:
            parameters = self._trainer.get_model().named_parameters()
            weights = {name: value.detach().to("cpu", copy=True) for name, value in parameters}
            self.schedule.state.best_weights = weights
        self.schedule.advance_phase(num_updates, self._hooks.train_iterator.epoch)
        if is_best and self._hooks.cfg.checkpoint.best_checkpoint_metric == "nll_loss":
            self._hooks.save_unless_scheduled(loss)

    def get_stop_reason(self) -> str | None:
        if self.schedule.is_finished:
            return "the schedule has ended, as the validation loss no longer improves"
        return None

    def get_extra_state(self) -> dict[str, Any]:
        return {STATE_KEY: vars(self.schedule.state)}

    def _get_main_task_batch(self, sample: Any) -> Any:
        """The epoch in which the phase changed still holds batches of the other tasks."""
        if not sample or sample["net_input"].get("task", TRANSLATION) == self.main_task:
            return sample
        dataset = self._hooks.train_iterator.dataset
        return dataset.get_task_batch(self.main_task, int(sample["id"][0]))

    def _restart_from_best_model(self) -> None:
        state = self.schedule.state
        with torch.no_grad():
            for name, value in (state.best_weights or {}).items():
                self._trainer.get_model().get_parameter(name).copy_(value)
        self._hooks.reset_optimizer()
        state.restart_due = False
        if self.schedule.is_adapted:
            self._restrict_validation(self.main_task)
            # The losses of the two phases are not comparable.
            self._hooks.reset_best_metric()
