"""Checks before the first update: of a checkpoint to resume from, and of the validation sets."""

from __future__ import annotations

from typing import Any

from fairseq.trainer import Trainer

from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.io.checkpoint import read_checkpoint
from interleave_plugin.training.architecture import (
    check_convolutions,
    check_embedded_words,
    check_settings,
    check_tied_weights,
)
from interleave_plugin.training.hooks import TrainingCallback


class StartupCheck(TrainingCallback):
    def __init__(self, trainer: Trainer, dictionaries: TaskDictionaries) -> None:
        self._trainer, self._dictionaries = trainer, dictionaries

    def before_resume(self, path: str) -> None:
        """fairseq compares only shapes, and gives a task its saved state only for decoding."""
        checkpoint = read_checkpoint(path)
        self._dictionaries.load_from_checkpoint(checkpoint.get("task_state"), path)
        check_settings(self._trainer.cfg.model, checkpoint["cfg"].model, path)
        check_convolutions(self._trainer.cfg.model, checkpoint["cfg"].model, path)
        check_embedded_words(self._trainer.get_model(), self._dictionaries.source_words, path)
        check_tied_weights(self._trainer.get_model().state_dict(), checkpoint["model"], path)

    def after_load(self, extra_state: dict[str, Any] | None) -> None:
        """Batch the validation sets now, so that an over-long sentence costs no training time."""
        dataset_config = self._trainer.cfg.dataset
        if not dataset_config.disable_validation:
            for subset in dataset_config.valid_subset.split(","):
                self._trainer.get_valid_iterator(subset)
