"""Opening a checkpoint file, with a clear error for anything that is not one."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike


@contextmanager
def wrap_checkpoint_errors(path: PathLike) -> Iterator[None]:
    """Turn any failure to load the checkpoint at `path` into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except pickle.UnpicklingError:
        raise InputError(f"{path}: not a checkpoint, or one that would run code") from None
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{path}: not a whole fairseq checkpoint ({cause})") from None


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """Return the checkpoint at `path`, on the CPU and in fairseq's current layout."""
    from fairseq import checkpoint_utils

    from interleave_compat import safe_loading

    safe_loading.enable_safe_loading()
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such checkpoint file")
    with wrap_checkpoint_errors(path):
        return checkpoint_utils.load_checkpoint_to_cpu(os.fspath(path))
