"""Every hook into fairseq's trainer and training loop. fairseq itself has no callbacks."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer

from interleave_compat.config_access import speed_up_config_access
from interleave_compat.patches import call_after_method
from interleave_plugin.errors import InputError
from interleave_plugin.optim.linear_decay import LinearDecay

logger = logging.getLogger(__name__)
_EARLY_STOPPING_KEY = "interleave_early_stopping"
# The messages with which fairseq rejects a checkpoint that does not fit the command.
_RESUME_ERRORS = ("Cannot load model", "Criterion does not match", "Optimizer does not match")


class TrainerClient:
    """A mixin for a task that needs the trainer."""

    def attach_trainer(self, hooks: TrainerHooks) -> None:
        """Add callbacks to `hooks`. Called once, before a checkpoint is loaded."""
        raise NotImplementedError


class TrainingCallback:
    """The events of a training run, in order. The defaults do nothing."""

    def before_resume(self, path: str) -> None:
        """Called before the existing checkpoint at `path` is loaded."""

    def after_load(self, extra_state: dict[str, Any] | None) -> None:
        """Called with the checkpoint's `extra_state`, or with None if there was no checkpoint."""

    def before_step(self, samples: list[Any]) -> list[Any]:
        """Return the batches to use for the next update."""
        return samples

    def after_step(self) -> None:
        """Called after each update, before validation."""

    def before_validation(self) -> None:
        """Called before each validation set."""

    def get_stop_reason(self) -> str | None:
        """Return why training must stop now, if it must."""
        return None

    def get_extra_state(self) -> dict[str, Any]:
        """Return entries for the `extra_state` of a checkpoint."""
        return {}

    def after_training(self) -> None:
        """Called once the last checkpoint is saved, or if a resumed run was already finished."""


class TrainerHooks:
    """Wraps the methods of `trainer` and the loop of `fairseq-train`, and runs `callbacks`.

    It also saves the last epoch, restores early stopping, and leaves a finished run unchanged.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.cfg = trainer, trainer.cfg
        self.callbacks: list[TrainingCallback] = []
        self.train_iterator: Any = None
        self._warnings: list[str] = []
        self._is_between_epochs = False
        trainer.get_train_iterator = partial(self._get_train_iterator, trainer.get_train_iterator)
        trainer.load_checkpoint = partial(self._load_checkpoint, trainer.load_checkpoint)
        trainer.save_checkpoint = partial(self._save_checkpoint, trainer.save_checkpoint)
        trainer.train_step = partial(self._train_step, trainer.train_step)
        trainer.begin_valid_epoch = partial(self._begin_valid_epoch, trainer.begin_valid_epoch)
        trainer.lr_step_update = partial(self._lr_step_update, trainer.lr_step_update)
        trainer.lr_step = partial(self._lr_step, trainer.lr_step)
        if not trainer.tpu:
            trainer._set_seed = self._set_seed
        speed_up_config_access()
        # fairseq keeps the state of early stopping in attributes of `should_stop_early`.
        self._early_stopping_state: dict[str, Any] = {}
        if (module := _find_training_loop()) is not None:
            train, should_stop_early = _get_unpatched_functions(module)
            module.train = partial(self._train_epoch, train)
            module.should_stop_early = partial(self._should_stop, should_stop_early)
            self._early_stopping_state = vars(module.should_stop_early)

    def warn(self, message: str) -> None:
        """Log `message` once now, and again at the end of the log, where users look."""
        if message not in self._warnings:
            self._warnings.append(message)
            logger.warning(message)

    def reset_optimizer(self) -> None:
        """Discard the optimizer's state, and keep the learning rate and its schedule."""
        trainer = self.trainer
        learning_rate, scheduler_state = trainer.get_lr(), trainer.lr_scheduler.state_dict()
        trainer._build_optimizer()
        trainer.lr_scheduler.load_state_dict(scheduler_state)
        trainer.lr_step_begin_epoch(self.train_iterator.epoch)
        trainer.optimizer.set_lr(learning_rate)

    def reset_best_metric(self) -> None:
        """Let the next validated checkpoint replace `checkpoint_best.pt`."""
        vars(checkpoint_utils.save_checkpoint).pop("best", None)

    def save_unless_scheduled(self, valid_loss: float) -> None:
        """Save a checkpoint, unless fairseq saves one after the current validation anyway."""
        cfg, iterator = self.cfg.checkpoint, self.train_iterator
        interval = cfg.save_interval_updates
        is_update_saved = interval > 0 and self.trainer.get_num_updates() % interval == 0
        is_epoch_saved = iterator.end_of_epoch() and iterator.epoch % cfg.save_interval == 0
        if not (is_update_saved or is_epoch_saved):
            checkpoint_utils.save_checkpoint(cfg, self.trainer, iterator, valid_loss)

    def _get_train_iterator(self, original: Callable, *args: Any, **kwargs: Any) -> Any:
        self.train_iterator = original(*args, **kwargs)
        return self.train_iterator

    def _load_checkpoint(self, original: Callable, path: str, *args: Any, **kwargs: Any) -> Any:
        if os.path.isfile(path):
            for callback in self.callbacks:
                callback.before_resume(path)
        try:
            extra_state = original(path, *args, **kwargs)
        except Exception as error:
            if not str(error).startswith(_RESUME_ERRORS):
                raise
            cause = " ".join(str(error.__context__ or error).split())[:300]
            raise InputError(f"{path}: does not match this command's flags: {cause}") from None
        for callback in self.callbacks:
            callback.after_load(extra_state)
        # With `--reset-optimizer` or `--finetune-from-model`, a new run begins at update 0.
        if extra_state is not None and self.trainer.get_num_updates():
            early_stopping = extra_state.get(_EARLY_STOPPING_KEY, {})
            metric = self.cfg.checkpoint.best_checkpoint_metric
            self._early_stopping_state.update(early_stopping.get(metric, {}))
            if reason := self._get_finish_reason(extra_state):
                logger.info("%s: training is already finished (%s)", path, reason)
                # fairseq tests its other limits only after an update.
                self.cfg.optimization.max_epoch = -1
                self._finish_training()
        return extra_state

    def _get_finish_reason(self, extra_state: dict[str, Any]) -> str | None:
        limits, patience = self.cfg.optimization, self.cfg.checkpoint.patience
        is_reset = self.cfg.checkpoint.reset_dataloader
        next_epoch = 1 if is_reset else extra_state["train_iterator"]["epoch"]
        hours = extra_state.get("previous_training_time", 0) / 3600
        is_reached = {
            "--max-update": 0 < limits.max_update <= self.trainer.get_num_updates(),
            "--max-epoch": 0 < limits.max_epoch < next_epoch,
            "--stop-time-hours": 0 < limits.stop_time_hours < hours,
            "--patience": 0 < patience <= self._early_stopping_state.get("num_runs", 0),
        }
        reasons = (f"{flag} is reached" for flag in is_reached if is_reached[flag])
        return next(reasons, None) or self._get_stop_reason()

    def _get_stop_reason(self) -> str | None:
        return next(filter(None, (item.get_stop_reason() for item in self.callbacks)), None)

    def _save_checkpoint(self, original: Callable, path: str, extra_state: dict[str, Any]) -> Any:
        metric = self.cfg.checkpoint.best_checkpoint_metric
        extra_state = {**extra_state, _EARLY_STOPPING_KEY: {metric: {**self._early_stopping_state}}}
        for callback in self.callbacks:
            extra_state.update(callback.get_extra_state())
        return original(path, extra_state)

    def _train_step(self, original: Callable, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
        for callback in self.callbacks:
            samples = callback.before_step(samples)
        try:
            logging_output = original(samples, *args, **kwargs)
        except FloatingPointError as error:
            cause = str(error).partition("\n")[0]
            update = self.trainer.get_num_updates() + 1
            raise InputError(
                f"training diverged: at update {update}, {cause}; lower --lr or set --clip-norm"
            ) from None
        for callback in self.callbacks:
            callback.after_step()
        return logging_output

    def _begin_valid_epoch(self, original: Callable, epoch: int) -> None:
        for callback in self.callbacks:
            callback.before_validation()
        original(epoch)

    def _set_seed(self) -> None:
        """Seed as fairseq does. `torch.manual_seed` saves a traceback for each unused backend."""
        seed = self.cfg.common.seed + self.trainer.get_num_updates()
        torch.default_generator.manual_seed(seed)
        if self.trainer.cuda:
            torch.cuda.manual_seed_all(seed)

    def _lr_step_update(self, original: Callable) -> float:
        """fairseq tells a scheduler which epoch has begun, but not how much of it is done."""
        scheduler, iterator = self.trainer.lr_scheduler, self.train_iterator
        if isinstance(scheduler, LinearDecay):
            scheduler.completed_epochs = 0
            if iterator is not None:
                batch_count = -(-len(iterator.frozen_batches) // iterator.num_shards)
                fraction = iterator.iterations_in_epoch / batch_count
                scheduler.completed_epochs = iterator.epoch - 1 + fraction
        return original()

    def _should_stop(self, original: Callable, cfg: Any, valid_loss: float | None) -> bool:
        if reason := self._get_stop_reason():
            logger.info("stopping training: %s", reason)
        return original(cfg, valid_loss) or reason is not None

    def _train_epoch(self, original: Callable, *args: Any, **kwargs: Any) -> Any:
        valid_losses, should_stop = original(*args, **kwargs)
        self._is_between_epochs = not should_stop
        if should_stop:
            self._finish_training()
        return valid_losses, should_stop

    def _lr_step(self, original: Callable, epoch: int, val_loss: float | None = None) -> float:
        """After this call, fairseq's loop ends at `--max-epoch` or `--stop-min-lr`, unsaved."""
        learning_rate, limits = original(epoch, val_loss), self.cfg.optimization
        is_last_epoch = 0 < limits.max_epoch <= epoch or learning_rate <= limits.stop_min_lr
        if self._is_between_epochs and is_last_epoch:
            cfg = self.cfg.checkpoint
            if epoch % cfg.save_interval:
                # Otherwise fairseq would write no `checkpoint{epoch}.pt`.
                cfg.save_interval = 1
                checkpoint_utils.save_checkpoint(cfg, self.trainer, self.train_iterator, val_loss)
            self._finish_training()
        return learning_rate

    def _finish_training(self) -> None:
        for message in self._warnings:
            logger.warning(message)
        for callback in self.callbacks:
            callback.after_training()


@cache
def install_hooks() -> None:
    """Patch fairseq so that a `TrainerClient` task gets the hooks of its trainer."""
    call_after_method(Trainer, "__init__", _attach_task)
    distributed_utils.call_main = partial(_call_main, distributed_utils.call_main)


def _attach_task(trainer: Trainer) -> None:
    if isinstance(trainer.task, TrainerClient):
        trainer.task.attach_trainer(TrainerHooks(trainer))


def _call_main(original: Callable, cfg: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq spawns one process per GPU, so without a GPU it would run nothing."""
    distributed = cfg.distributed_training
    world_size, gpu_count = distributed.distributed_world_size, torch.cuda.device_count()
    has_launcher = "WORLD_SIZE" in os.environ or distributed.distributed_port > 0
    if world_size > 1 and not (has_launcher or distributed.distributed_no_spawn or cfg.common.tpu):
        if cfg.common.cpu or gpu_count == 0:
            raise InputError(
                f"--distributed-world-size {world_size} on the CPU needs a launcher: torchrun "
                f"--nproc-per-node {world_size} --master-addr 127.0.0.1 --no-python fairseq-train "
                "... --cpu --distributed-backend gloo; or pass --distributed-world-size 1"
            )
        if gpu_count < world_size and distributed.distributed_init_method is None:
            raise InputError(f"--distributed-world-size {world_size}: found {gpu_count} GPUs")
    return original(cfg, *args, **kwargs)


def _find_training_loop() -> Any:
    """Return the module of `fairseq-train`, which is `__main__` under `python -m`."""
    modules = (sys.modules.get(name) for name in ("__main__", "fairseq_cli.train"))
    loop_functions = {"train", "should_stop_early", "validate_and_save"}
    return next(
        (module for module in modules if module and loop_functions <= vars(module).keys()), None
    )


@cache
def _get_unpatched_functions(module: Any) -> tuple[Callable, Callable]:
    """Cached, so that a second trainer in one process does not run the hooks of the first."""
    return module.train, module.should_stop_early
