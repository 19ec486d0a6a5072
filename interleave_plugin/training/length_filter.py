"""Sentence pairs over the length limit: an error, or a report of those that are skipped."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from interleave_plugin.data.multitask_dataset import MultitaskDataset
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.training.hooks import TrainerHooks

_LIMIT_FLAGS = "--max-source-positions, --max-target-positions and --max-tokens"
_MAX_LISTED_PAIRS = 20


def make_length_error(dataset: Any, split: str, index: int, max_positions: Any) -> InputError:
    """Return the error for the pair at `index` of `dataset`, which exceeds `max_positions`."""
    return InputError(
        f"{split}: sentence {_format_index(dataset, index)} has "
        f"{tuple(map(int, dataset.size(index)))} source and target tokens, and the limit is "
        f"{max_positions}; see {_LIMIT_FLAGS}"
    )


def report_skipped_pairs(
    hooks: TrainerHooks,
    dataset: Any,
    split: str,
    indices: list[int],
    max_positions: Any,
    added_pair_count: int,
) -> None:
    """Name each pair of `indices` in the log or, if there are many, in a file in `--save-dir`.

    `added_pair_count` of the pairs in `dataset` come from augmentation, and are not counted.
    """
    names = [_format_index(dataset, index) for index in sorted(indices)]
    listing = ", ".join(names[:_MAX_LISTED_PAIRS])
    if len(names) > _MAX_LISTED_PAIRS:
        path = Path(hooks.cfg.checkpoint.save_dir, f"skipped.{split}.txt")
        listing += f" and the others in {path}"
        if hooks.trainer.is_data_parallel_master:
            with open_atomic(path) as file:
                file.writelines(f"{name}\n" for name in names)
    hooks.warn(
        f"{split}: {len(names)} of {len(dataset) - added_pair_count} sentence pairs are skipped, "
        f"as they exceed {max_positions} source and target tokens (see {_LIMIT_FLAGS}): "
        f"sentence {listing}"
    )


def _format_index(dataset: Any, index: int) -> str:
    """Return the sentence number, counted from 1, and for multi-task data the task."""
    if isinstance(dataset, MultitaskDataset):
        task, index = dataset.get_local_index(index)
        return f"{index + 1} of {task}"
    return str(index + 1)
