"""Patches that are applied once fairseq has been imported."""

from __future__ import annotations

import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from interleave_compat import config_copying, safe_loading

_PLUGIN = "interleave_plugin"


@functools.cache
def apply_patches() -> None:
    """Apply the patches, once per process."""
    from fairseq import utils
    from fairseq.data import data_utils
    from fairseq.dataclass import utils as config_utils
    from fairseq.distributed import utils as distributed_utils
    from fairseq.file_io import PathManager
    from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
    from fairseq.tasks.translation_from_pretrained_bart import TranslationFromPretrainedBARTTask

    safe_loading.allow_checkpoint_classes()
    call_after_method(TransformerEncoderLayerBase, "__init__", _disable_fast_path)
    call_after_method(TranslationFromPretrainedBARTTask, "__init__", _restore_task_args)
    distributed_utils.infer_init_method = _honour_torchrun(distributed_utils.infer_init_method)
    data_utils.batch_by_size = _keep_last_batch(data_utils.batch_by_size)
    utils.import_user_module = _wrap_user_module_import(utils.import_user_module)
    config_utils.compose = config_copying.speed_up_compose(config_utils.compose)
    PathManager.copy = staticmethod(_make_copy_atomic(PathManager.copy))


def call_after_method(owner: type, name: str, callback: Callable[[Any], None]) -> None:
    """Make the method `name` of `owner` end with `callback(self)`."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        method(self, *args, **kwargs)
        callback(self)

    setattr(owner, name, wrapper)


def _disable_fast_path(layer: Any) -> None:
    """With torch 2 the fused inference path crashes on left-padded batches."""
    layer.can_use_fastpath = False


def _restore_task_args(task: Any) -> None:
    """The mBART task reads `self.args`, which its base class has renamed to `cfg`."""
    task.args = task.cfg


def _keep_last_batch(batch_by_size: Callable[..., Any]) -> Callable[..., Any]:
    """fairseq's main branch drops a last batch whose size is not the required multiple."""

    @functools.wraps(batch_by_size)
    def batch_all_indices(indices: Iterable[int], *args: Any, **kwargs: Any) -> list[Any]:
        array = indices if isinstance(indices, np.ndarray) else np.fromiter(indices, np.int64)
        if not len(array):
            return []
        batches = batch_by_size(array, *args, **kwargs)
        remainder = array[sum(map(len, batches)) :]
        return [*batches, remainder] if len(remainder) else batches

    return batch_all_indices


def _honour_torchrun(infer_init_method: Callable[..., None]) -> Callable[..., None]:
    """fairseq's main branch ignores `torchrun` at world size 1, and divides by the GPU count."""

    @functools.wraps(infer_init_method)
    def infer_with_world_size(cfg: Any, *args: Any, **kwargs: Any) -> None:
        is_launched = {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK"} <= os.environ.keys()
        if is_launched and cfg.distributed_init_method is None and not cfg.tpu:
            cfg.distributed_world_size = int(os.environ["WORLD_SIZE"])
            if not torch.cuda.device_count():
                cfg.distributed_init_method, cfg.distributed_no_spawn = "env://", True
                cfg.distributed_rank = int(os.environ["RANK"])
        infer_init_method(cfg, *args, **kwargs)

    return infer_with_world_size


def _wrap_user_module_import(import_user_module: Callable[[Any], None]) -> Callable[[Any], None]:
    """fairseq registers nothing from a package that is imported already, or rejects it."""

    @functools.wraps(import_user_module)
    def import_or_register(args: Any) -> None:
        directory_name = os.path.basename(
            os.path.abspath(getattr(args, "user_dir", None) or os.sep)
        )
        if directory_name == _PLUGIN and _PLUGIN in sys.modules:
            sys.modules[_PLUGIN].register()
        else:
            import_user_module(args)

    return import_or_register


def _make_copy_atomic(copy: Callable[..., Any]) -> Callable[..., Any]:
    """`checkpoint_last.pt` is made by a copy, which a kill or a full disk would leave truncated."""

    def copy_then_rename(src_path: str, dst_path: str, overwrite: bool = False) -> Any:
        if not (overwrite and os.path.isfile(src_path)) or "://" in dst_path:
            return copy(src_path, dst_path, overwrite)
        temporary_path = f"{dst_path}.tmp"
        try:
            shutil.copyfile(src_path, temporary_path)
            os.replace(temporary_path, dst_path)
        finally:
            if os.path.exists(temporary_path):
                os.remove(temporary_path)
        return True

    return copy_then_rename
