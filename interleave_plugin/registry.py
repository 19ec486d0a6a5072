"""Importing this module registers the plugin with fairseq."""

import gc
import sys
from types import TracebackType
from typing import Any, Optional

from fairseq import checkpoint_utils, hub_utils

import interleave_plugin.criteria.multitask
import interleave_plugin.models.rnn.model
import interleave_plugin.models.transformer.mbart
import interleave_plugin.optim.linear_decay
import interleave_plugin.optim.muon
import interleave_plugin.tasks.multitask  # noqa: F401
from interleave_compat import patches, safe_eval, safe_loading
from interleave_plugin.errors import InputError
from interleave_plugin.io.checkpoint import wrap_checkpoint_errors
from interleave_plugin.tasks.generation import GenerationTask
from interleave_plugin.training.hooks import install_hooks

_default_excepthook = sys.excepthook
_load_checkpoint = checkpoint_utils.load_checkpoint_to_cpu


def _print_exception(
    error_type: type[BaseException], error: BaseException, traceback: Optional[TracebackType]
) -> None:
    """Print an `InputError` as one line. fairseq's commands catch no exceptions."""
    if isinstance(error, InputError):
        print(f"interleave: error: {error}", file=sys.stderr)
    else:
        _default_excepthook(error_type, error, traceback)


def _load_checkpoint_with_errors(path: str, *args: Any, **kwargs: Any) -> Any:
    with wrap_checkpoint_errors(path):
        return _load_checkpoint(path, *args, **kwargs)


def _use_task_subwords(hub: Any) -> None:
    """`from_pretrained` is the one interface that does not call the task's `build_bpe`."""
    if isinstance(hub.task, GenerationTask):
        hub.bpe = hub.task.build_bpe(hub.cfg.bpe)


patches.apply_patches()  # An uninstalled checkout has no import hook.
safe_loading.enable_safe_loading()
safe_eval.enable_safe_eval()
install_hooks()
patches.call_after_method(hub_utils.GeneratorHubInterface, "__init__", _use_task_subwords)
sys.excepthook = _print_exception
checkpoint_utils.load_checkpoint_to_cpu = _load_checkpoint_with_errors
# What torch and fairseq import never becomes garbage, yet each full collection would scan it.
gc.freeze()
