"""Atomic writes: output goes to a temporary sibling, which is renamed on success."""

from __future__ import annotations

import errno
import glob
import io
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from interleave_plugin.errors import InputError
from interleave_plugin.io.compression import get_compression
from interleave_plugin.io.lines import STANDARD_STREAM, PathLike
from interleave_plugin.io.locking import acquire_lock

_OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_replaceable(path: PathLike) -> bool:
    """False for standard output, pipes and devices, which cannot be replaced by a rename."""
    return not _is_standard_output(path) and (os.path.isfile(path) or not os.path.exists(path))


def reject_overwriting_input(output: PathLike | None, inputs: Iterable[PathLike]) -> None:
    """Raise `InputError` if `output` (None: standard output) is the same file as an input."""
    if output is None or _is_standard_output(output):
        name, output_id = "standard output", _get_file_id(1)
    else:
        name, output_id = os.fspath(output), _get_file_id(output)
    for path in inputs:
        if output_id and output_id == _get_file_id(0 if path == STANDARD_STREAM else path):
            raise InputError(f"{name}: this is also an input; choose another output")


@contextmanager
def open_atomic(path: PathLike | None, inputs: Iterable[PathLike] = ()) -> Iterator[IO[str]]:
    """Open `path` for UTF-8 text; a regular file is replaced only if the block succeeds.

    Args:
        path: The output. None and `-` mean standard output. A suffix such as `.gz` compresses it.
        inputs: Files that `path` must not overwrite.
    """
    reject_overwriting_input(path, inputs)
    if path is None or _is_standard_output(path):
        yield sys.stdout
    elif os.path.isdir(path) or os.fspath(path)[-1:] in ("", os.sep):
        raise InputError(f"{path}: this is a directory; name a file")
    elif is_replaceable(path):
        with (
            _replace_on_success(path, is_directory=False) as temporary_path,
            _open_text(temporary_path, path) as stream,
        ):
            yield stream
    else:
        with wrap_write_errors(path), _open_text(path, path) as stream:
            yield stream


@contextmanager
def create_file_atomically(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` on success. `inputs` are never overwritten."""
    reject_overwriting_input(path, inputs)
    if not is_replaceable(path):
        raise InputError(f"{path}: name a file")
    with _replace_on_success(path, is_directory=False) as temporary_path:
        yield temporary_path


@contextmanager
def create_directory_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary directory that replaces `path` (absent or empty) on success."""
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path}: already exists; remove it or choose another directory")
    if os.path.ismount(target) or target == Path.cwd():
        raise InputError(
            f"{path}: this directory is in use and cannot be replaced; name one inside it"
        )
    with _replace_on_success(path, is_directory=True) as temporary_path:
        yield temporary_path


@contextmanager
def wrap_write_errors(path: PathLike) -> Iterator[None]:
    """Turn an out-of-space `OSError`, which names no file, into an `InputError` for `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in _OUT_OF_SPACE_ERRNOS:
            raise make_write_error(path, error) from None
        raise


def make_write_error(path: PathLike, error: OSError) -> InputError:
    """Return the user-facing error for a failed write to `path`."""
    return InputError(f"{path}: cannot write there ({error.strerror})")


def get_hidden_sibling_path(path: PathLike, suffix: str) -> Path:
    """Return `.NAME.suffix` in the directory of `path`."""
    target = Path(path).resolve()
    # File systems limit names to 255 bytes.
    name = os.fsdecode(os.fsencode(target.name)[:200])
    return target.with_name(f".{name}.{suffix}")


def _is_standard_output(path: PathLike) -> bool:
    return os.fspath(path) in (STANDARD_STREAM, "/dev/stdout")


def _get_file_id(path: PathLike | int) -> tuple[int, int] | None:
    """Return the device and inode of a regular file, or else None."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


@contextmanager
def _open_text(path: PathLike, name: PathLike) -> Iterator[IO[str]]:
    with open(path, "wb") as file:
        compression = get_compression(name)
        binary = compression.wrap(file, "wb") if compression else file
        with io.TextIOWrapper(binary, encoding="utf-8", newline="\n") as stream:
            yield stream


@contextmanager
def _replace_on_success(path: PathLike, is_directory: bool) -> Iterator[Path]:
    target = Path(path).resolve()
    temporary_path = get_hidden_sibling_path(target, f"{uuid.uuid4().hex[:8]}.partial")
    try:
        temporary_path.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_temporaries(target)
        (temporary_path.mkdir if is_directory else temporary_path.touch)()
    except OSError as error:
        raise make_write_error(path, error) from None
    try:
        with _lock_path(temporary_path), wrap_write_errors(path):
            yield temporary_path
            _sync_files(temporary_path)
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    finally:
        _remove_path(temporary_path)


@contextmanager
def _lock_path(path: Path) -> Iterator[bool]:
    """Lock a temporary file or directory for the block. Yields whether the lock is held."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY)
    try:
        yield acquire_lock(descriptor, if_unsupported=False)
    finally:
        os.close(descriptor)


def _remove_stale_temporaries(target: Path) -> None:
    pattern = glob.escape(get_hidden_sibling_path(target, "").name) + "[0-9a-f]" * 8 + ".partial"
    for temporary_path in target.parent.glob(pattern):
        with suppress(OSError), _lock_path(temporary_path) as is_stale:
            if is_stale:
                _remove_path(temporary_path)


def _sync_files(root: Path) -> None:
    """Flush to disk before the rename, so that a power failure cannot leave an empty output."""
    for path in filter(Path.is_file, root.rglob("*") if root.is_dir() else [root]):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _remove_path(temporary_path: Path) -> None:
    if temporary_path.is_dir():
        shutil.rmtree(temporary_path, ignore_errors=True)
    else:
        temporary_path.unlink(missing_ok=True)
