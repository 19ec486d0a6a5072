"""The task `multitask_translation`."""

from __future__ import annotations

import math
from typing import Any

import torch
from fairseq import utils
from fairseq.tasks import register_task

from interleave_plugin.corpus.data_validation import validate_split
from interleave_plugin.criteria.multitask import MultitaskCrossEntropy
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.data.multitask_dataset import (
    LabelledDataset,
    MultitaskDataset,
)
from interleave_plugin.errors import InputError
from interleave_plugin.models.base import InterleaveModel
from interleave_plugin.names import TRANSLATION
from interleave_plugin.optim import adam
from interleave_plugin.tasks.config import MultitaskConfig
from interleave_plugin.tasks.interleaved import InterleavedTask
from interleave_plugin.training.hooks import TrainerHooks
from interleave_plugin.training.schedule import Schedule, ScheduleState
from interleave_plugin.training.scheduled_training import ScheduledTraining


@register_task("multitask_translation", dataclass=MultitaskConfig)
class MultitaskTask(InterleavedTask):
    """Translation and labelling in one model."""

    is_multitask = True

    def __init__(self, cfg: MultitaskConfig, dictionaries: TaskDictionaries) -> None:
        super().__init__(cfg, dictionaries)
        prepared = [TRANSLATION, *dictionaries.labels]
        selected = [name.strip() for name in cfg.tasks.split(",")] if cfg.tasks else prepared
        if not dictionaries.is_empty:
            _check_task_names("--tasks", selected, prepared)
        self.tasks = [name for name in prepared if name in selected]
        self.weights = _parse_weights(cfg.task_weights)
        self.training: ScheduledTraining | None = None
        self._validated_subset_count = 0

    @property
    def target_dictionary(self) -> Any:
        if self.decode_task == TRANSLATION:
            return self.tgt_dict
        _check_task_names("--decode-task", [self.decode_task], list(self.dictionaries.labels))
        return self.dictionaries.labels[self.decode_task]

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        if not isinstance(model, InterleaveModel) and not from_checkpoint:
            raise InputError("--task multitask_translation needs an interleave_ architecture")
        return model

    def has_sharded_data(self, split: str) -> bool:
        """Make fairseq call `load_dataset` again for each epoch."""
        return True

    def load_dataset(
        self, split: str, epoch: int | None = None, combine: bool = False, **kwargs: Any
    ) -> None:
        # Only `fairseq-generate` loads a checkpoint's data without naming an epoch.
        if epoch is None and "task_cfg" in kwargs:
            self.set_up_generate()
            self.datasets[split] = self.task_dataset(split, self.decode_task)
            return
        epoch, tasks, weights = epoch or 1, self.tasks, None
        if split == self.cfg.train_subset:
            weights, self._added_pair_count = self.weights, 0
            switch_epoch = self.training.schedule.state.adapted_in_epoch if self.training else None
            if self.training and switch_epoch is not None and epoch > switch_epoch:
                tasks, weights = [self.training.main_task], None
        parts = {name: self.task_dataset(split, name, epoch, combine) for name in tasks}
        # A partial pass continues in the next epoch, which therefore needs the same batches.
        seed = self.flags.get("common.seed") if weights else None
        self.datasets[split] = MultitaskDataset(parts, weights, epoch, seed)

    def task_dataset(self, split: str, name: str, epoch: int = 1, combine: bool = False) -> Any:
        """Load and return the data of the task `name` in `split`."""
        if name == TRANSLATION:
            super().load_dataset(split, epoch, combine)
            return self.datasets.pop(split)
        directories = [
            path
            for path in utils.split_paths(self.cfg.data)
            if LabelledDataset.exists(path, split, name)
        ]
        if not directories:
            raise InputError(f"{self.cfg.data}: has no split named {split} for {name}")
        directory = directories[(epoch - 1) % len(directories)]
        validate_split(directory, split)
        return LabelledDataset(directory, split, name, self.dictionaries)

    def _restrict_validation(self, task: str) -> None:
        """Remove all tasks but `task` from the validation sets."""
        for split, dataset in self.datasets.items():
            if split != self.cfg.train_subset:
                self.datasets[split] = MultitaskDataset({task: dataset.parts[task]})

    def attach_trainer(self, hooks: TrainerHooks) -> None:
        cfg, flags, trainer = self.cfg, self.flags, hooks.trainer
        if not isinstance(trainer.get_criterion(), MultitaskCrossEntropy):
            raise InputError(
                "--task multitask_translation needs --criterion multitask_cross_entropy"
            )
        has_adapted_phase = cfg.train_schedule == "adapted" or cfg.adapt_after > 0
        _check_task_names("--task-weights", list(self.weights), self.tasks)
        if has_adapted_phase:
            _check_task_names("--main-task", [str(cfg.main_task)], self.tasks)
        elif cfg.main_task != TRANSLATION:
            raise InputError("--main-task needs --train-schedule adapted")
        if min(cfg.adam_restarts, cfg.adapt_after, cfg.restart_patience - 1) < 0:
            raise InputError(
                "--restart-patience must be above 0; --adam-restarts and --adapt-after, 0 or more"
            )
        if trainer.cfg.checkpoint.patience > 0:
            raise InputError("--patience conflicts with the schedule; use --restart-patience")
        if has_adapted_phase and not cfg.adapt_after:
            flags.reject(["dataset.disable_validation"], "needs --adapt-after to switch phase")
        if trainer.cfg.checkpoint.best_checkpoint_metric == "loss":
            flags.set("checkpoint.best_checkpoint_metric", "nll_loss")
        # A batch does not use the other tasks' parameters, and Adam must be able to skip them.
        flags.set("distributed_training.find_unused_parameters", True)
        flags.set("common.fp16_no_flatten_grads", True)
        schedule = Schedule(
            cfg.adam_restarts,
            cfg.restart_patience,
            has_adapted_phase,
            cfg.adapt_after,
            ScheduleState(),
        )
        super().attach_trainer(hooks)
        self.training = ScheduledTraining(
            hooks, schedule, str(cfg.main_task), self._restrict_validation
        )
        hooks.callbacks.append(self.training)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        if torch.distributed.is_initialized() or hasattr(optimizer, "scaler"):
            adam.clear_zero_gradients(optimizer)
        super().optimizer_step(optimizer, model, update_num)

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        super().begin_valid_epoch(epoch, model)
        self._validated_subset_count = 0

    def post_validate(self, model: Any, stats: dict[str, Any], meters: Any) -> None:
        """Pass the loss of the first validation subset, over all tasks, to the schedule."""
        self._validated_subset_count += 1
        if self.training and self._validated_subset_count == 1:
            # fairseq rounds to three decimals, and a tie would replace `checkpoint_best.pt`.
            stats["nll_loss"] = float(meters["nll_loss"].avg)
            self.training.after_validation(stats["nll_loss"])


def _check_task_names(flag: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(
                f"{flag}: no task {name!r} here; there is {', '.join(known) or 'none'}"
            )


def _parse_weights(text: str | None) -> dict[str, float]:
    try:
        pairs = (item.split("=") for item in text.split(",")) if text else ()
        weights = {name.strip(): float(weight) for name, weight in pairs}
        if all(0 < weight < math.inf for weight in weights.values()):
            return weights
    except ValueError:
        pass
    raise InputError(f"--task-weights {text}: give positive numbers, as in mt=1,ner=0.5")
