"""Loads checkpoints for the `interleave` commands, without a fairseq command line."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Union

import torch
from fairseq import checkpoint_utils, utils

import interleave_plugin
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.errors import InputError
from interleave_plugin.io.checkpoint import read_checkpoint
from interleave_plugin.io.lines import PathLike
from interleave_plugin.ops.allocator import configure_malloc
from interleave_plugin.tasks.config import MultitaskConfig
from interleave_plugin.tasks.multitask import MultitaskTask
from interleave_plugin.vocabulary.manifest import TASK_STATE_KEY

Checkpoints = Union[PathLike, Sequence[PathLike]]


def split_checkpoint_paths(checkpoints: Checkpoints) -> list[str]:
    """A list, or as in fairseq several paths joined by colons, is an ensemble."""
    if not isinstance(checkpoints, (str, os.PathLike)):
        return [os.fspath(path) for path in checkpoints]
    path = os.fspath(checkpoints)
    return [path] if os.path.exists(path) else utils.split_paths(path)


def load_models(
    checkpoints: Checkpoints,
    dictionaries: TaskDictionaries | None = None,
    compute_dtype: str = "auto",
    cpu: bool = False,
) -> tuple[MultitaskTask, list[Any]]:
    """Return a task and the models of `checkpoints`, in evaluation mode and on a GPU unless `cpu`.

    Without the `dictionaries` of a data-bin, each checkpoint must contain a manifest.
    """
    interleave_plugin.register()
    configure_malloc()
    task, models = None, []
    for path in split_checkpoint_paths(checkpoints):
        state = read_checkpoint(path)
        if dictionaries is None and TASK_STATE_KEY not in (state.get("task_state") or {}):
            raise InputError(
                f"{path}: has no subword model, since it was not trained by this plugin's task on "
                "data from `interleave prepare`; use fairseq-generate or fairseq-interactive"
            )
        if task is None:
            task_dictionaries = dictionaries or TaskDictionaries(path, None, None)
            task = _create_task(state["cfg"].task, task_dictionaries, compute_dtype)
        task.dictionaries.load_from_checkpoint(state.get("task_state"), path)
        (model,), _, _ = checkpoint_utils.load_model_ensemble_and_task(
            [path], task=task, state=state
        )
        use_cuda = torch.cuda.is_available() and not cpu
        models.append(model.cuda().eval() if use_cuda else model.eval())
    if task is None:
        raise InputError("name a checkpoint")
    return task, models


def _create_task(
    training_cfg: Any, dictionaries: TaskDictionaries, compute_dtype: str
) -> MultitaskTask:
    """Return a task with the position limits and the padding side of `training_cfg`."""
    names = ("max_source_positions", "max_target_positions", "left_pad_source")
    inherited = {
        name: value for name in names if (value := getattr(training_cfg, name, None)) is not None
    }
    cfg = MultitaskConfig(data=dictionaries.directory, compute_dtype=compute_dtype, **inherited)
    cfg.train_subset, cfg.dataset_impl, cfg.required_seq_len_multiple = "train", None, 1
    return MultitaskTask(cfg, dictionaries)
