"""Checkpoint averaging."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import torch
from fairseq import checkpoint_utils
from omegaconf import OmegaConf

from interleave_plugin.decoding.brevity_penalty import BREVITY_STATE_KEY
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import create_file_atomically
from interleave_plugin.io.checkpoint import read_checkpoint
from interleave_plugin.io.lines import PathLike
from interleave_plugin.training.architecture import check_settings, check_tied_weights


def find_last_checkpoints(directory: PathLike, count: int) -> list[str]:
    """Return the paths of the last `count` epoch checkpoints in `directory`, newest first."""
    if not os.path.isdir(directory):
        raise InputError(f"{directory}: --last needs the directory that training saved to")
    paths = checkpoint_utils.checkpoint_paths(os.fspath(directory), r"checkpoint(\d+)\.pt")
    if not 0 < count <= len(paths):
        raise InputError(f"{directory}: has {len(paths)} epoch checkpoints, and --last is {count}")
    return paths[:count]


def average_checkpoints(paths: Sequence[PathLike], output: PathLike) -> None:
    """Write to `output` the first of `paths`, with the mean weights and no optimizer state."""
    with create_file_atomically(output, paths) as temporary_path:
        result = read_checkpoint(paths[0])
        weights = result["model"]
        sums = {
            name: value.double() for name, value in weights.items() if value.is_floating_point()
        }
        for path in paths[1:]:
            other = read_checkpoint(path)
            if _get_signature(other) != _get_signature(result):
                raise InputError(f"{path}: has another architecture or dictionary than {paths[0]}")
            check_settings(result["cfg"].model, other["cfg"].model, path)
            check_tied_weights(weights, other["model"], path)
            for name, total in sums.items():
                total += other["model"][name]
        # In place, so that tied weights are still stored once.
        for name, total in sums.items():
            weights[name].copy_(total / len(paths))
        result.pop("last_optimizer_state", None)
        result["extra_state"] = {"train_iterator": result["extra_state"]["train_iterator"]}
        result["cfg"] = OmegaConf.to_container(result["cfg"], resolve=True, enum_to_str=True)
        with temporary_path.open("wb") as file:
            torch.save(result, file)


def _get_signature(checkpoint: dict[str, Any]) -> tuple[Any, ...]:
    """Return the weights' shapes, and the task state without its decoding defaults."""
    shapes = {name: value.shape for name, value in checkpoint["model"].items()}
    task_state = dict(checkpoint.get("task_state") or {})
    task_state.pop(BREVITY_STATE_KEY, None)
    return shapes, task_state
