"""Keeps a CPU's cores for the data-parallel workers while a small model trains."""

from __future__ import annotations

from typing import Any

import torch
from fairseq.trainer import Trainer

from interleave_plugin.models.base import InterleaveModel
from interleave_plugin.ops.thread_pool import release_cores, reserve_cores
from interleave_plugin.training.hooks import TrainingCallback

# A larger model's gradient sums and optimizer step gain from intra-op threads.
_MAX_PARAMETER_COUNT = 5_000_000


class CoreReservation(TrainingCallback):
    """Runs the main thread without intra-op threads, from an update to the next validation."""

    def __init__(self, trainer: Trainer) -> None:
        model = trainer.get_model()
        self._is_enabled = (
            isinstance(model, InterleaveModel)
            and model.supports_shards()
            and sum(map(torch.numel, model.parameters())) <= _MAX_PARAMETER_COUNT
        )

    def before_step(self, samples: list[Any]) -> list[Any]:
        if self._is_enabled:
            reserve_cores()
        return samples

    def before_validation(self) -> None:
        release_cores()

    def after_training(self) -> None:
        release_cores()
