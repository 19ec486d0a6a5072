"""Open fairseq's checkpoints and stanza's models on any torch, and run no code from them."""

from __future__ import annotations

import argparse
import collections
import io
import pickle
import sys
import typing
from _codecs import encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch
from torch import _weights_only_unpickler, serialization

# Before 2.6, `weights_only` has no allowlist, or has known bypasses.
_HAS_SAFE_LOADER = torch.__version__ >= "2.6"
_LOADING_MODULES = ("fairseq.checkpoint_utils", "fairseq.models.speech_to_text.xm_transformer")


def allow_checkpoint_classes() -> None:
    """Add the classes in fairseq's checkpoints to the allowlist of `weights_only`."""
    if _HAS_SAFE_LOADER:
        allowlist: list[Any] = [(value, name) for name, value in _get_data_classes().items()]
        serialization.add_safe_globals(allowlist)


def enable_safe_loading() -> None:
    """Make fairseq read its checkpoints through `load`."""
    import fairseq  # noqa: F401

    for name in _LOADING_MODULES:
        if name in sys.modules:
            sys.modules[name].torch = _SafeTorchProxy()  # type: ignore[attr-defined]


def load(file: IO[bytes] | str, map_location: Any = None) -> Any:
    """Return the contents of a checkpoint `file`. Only allowlisted classes are unpickled."""
    if _HAS_SAFE_LOADER:
        with allow_legacy_format():
            return torch.load(file, map_location, weights_only=True)
    return load_restricted(file, map_location)


@contextmanager
def allow_legacy_format() -> Iterator[None]:
    """Let `weights_only` read the format of torch 1.5, as it did until torch 2.16.

    Older checkpoints have that format, and stanza still writes it. torch's allowlist applies.
    """
    read, safe = serialization._legacy_load, _weights_only_unpickler

    def read_safely(file: IO[bytes], map_location: Any, unpickler: Any, **options: Any) -> Any:
        if unpickler is safe:
            file, unpickler = _read_into_memory(file), SimpleNamespace(**vars(safe))
        return read(file, map_location, unpickler, **options)

    serialization._legacy_load = read_safely  # type: ignore[assignment]
    try:
        yield
    finally:
        serialization._legacy_load = read


def _read_into_memory(file: IO[bytes]) -> IO[bytes]:
    """torch tries a file on disk as a tar archive, an older format that it extracts unchecked."""
    return io.BytesIO(file.read())


def load_restricted(file: IO[bytes] | str, map_location: Any = None) -> Any:
    """Load `file` with an allowlist, as `weights_only` does from torch 2.6 on."""
    if isinstance(file, str):
        with open(file, "rb") as opened:
            return load_restricted(opened, map_location)
    restricted = SimpleNamespace(Unpickler=_DataUnpickler, load=_unpickle_data)
    # Not `torch.load`: it runs TorchScript archives, and that of 1.13 ignores `pickle_module`.
    if not serialization._is_zipfile(file):
        file = _read_into_memory(file)
        return serialization._legacy_load(file, map_location, restricted, encoding="utf-8")
    with serialization._open_zipfile_reader(file) as archive:
        return serialization._load(archive, map_location, restricted, encoding="utf-8")


class _SafeTorchProxy:
    """Replaces `torch` in one module, so that the user's own `torch.load` is unchanged."""

    @staticmethod
    def load(file: IO[bytes] | str, map_location: Any = None, weights_only: bool = True) -> Any:
        """`weights_only` is ignored: fairseq's main branch passes False."""
        return load(file, map_location)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        for allowed in (_get_tensor_classes(), _get_data_classes()):
            if path in allowed:
                return allowed[path]
        raise pickle.UnpicklingError(f"{path} is not plain data")


def _unpickle_data(file: IO[bytes], **options: Any) -> Any:
    return _DataUnpickler(file, **options).load()


@cache
def _get_tensor_classes() -> dict[str, Any]:
    """Return the default allowlist of `weights_only`. torch resolves the storages itself."""
    from torch._utils import _rebuild_parameter, _rebuild_tensor, _rebuild_tensor_v2

    dtypes = {str(value): value for value in vars(torch).values() if type(value) is torch.dtype}
    rebuilders = _index_by_name(_rebuild_parameter, _rebuild_tensor, _rebuild_tensor_v2)
    containers = _index_by_name(
        collections.OrderedDict, collections.Counter, torch.Size, torch.device
    )
    return {**dtypes, **rebuilders, **containers, "_codecs.encode": encode}


@cache
def _get_data_classes() -> dict[str, Any]:
    """Return the classes of configs and metrics, by every qualified name that checkpoints use."""
    from fairseq.distributed.utils import _TensorPlaceholder
    from fairseq.logging import meters
    from omegaconf import DictConfig, ListConfig, base, nodes

    node_types = ("Any", "Boolean", "Float", "Integer", "String")
    builtins = (bool, bytes, dict, float, int, list, set, str)
    classes = {
        **_index_by_name(
            argparse.Namespace, collections.defaultdict, _TensorPlaceholder, *builtins
        ),
        **_index_by_name(DictConfig, ListConfig, base.ContainerMetadata, base.Metadata),
        **_index_by_name(*(getattr(nodes, f"{name}Node") for name in node_types)),
        **_index_by_name(
            np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?bhilqBHILQefd")
        ),
        "typing.Any": typing.Any,
        # torch pickles with protocol 2, which keeps the names of Python 2.
        **{f"__builtin__.{cls.__name__}": cls for cls in builtins},
        "__builtin__.long": int,
        "__builtin__.unicode": str,
    }
    for package in ("numpy.core", "numpy._core"):  # numpy 1 and numpy 2
        classes[f"{package}.multiarray._reconstruct"] = np.zeros(1).__reduce__()[0]
        classes[f"{package}.multiarray.scalar"] = np.float64(0).__reduce__()[0]
    for name in ("AverageMeter", "StopwatchMeter", "TimeMeter"):  # fairseq 0.9 and earlier
        classes[f"fairseq.meters.{name}"] = getattr(meters, name)
    return classes


def _index_by_name(*classes: Any) -> dict[str, Any]:
    return {f"{value.__module__}.{value.__qualname__}": value for value in classes}
