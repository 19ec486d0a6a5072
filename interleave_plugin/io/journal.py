"""A journal of a long job's completed batches, stored next to its output for resuming.

A record is a key, a length and compressed text. The key hashes every input of the text, so a
record is either valid for the new run or unused. zlib's checksum detects a partly written record.
"""

from __future__ import annotations

import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import get_hidden_sibling_path, make_write_error, wrap_write_errors
from interleave_plugin.io.lines import PathLike
from interleave_plugin.io.locking import acquire_lock

_HEADER = struct.Struct("<32sI")


class Journal:
    """First `replay` the records in order, until one is missing; then `record` new ones."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.is_outdated = False

    def replay(self, source: str) -> str | None:
        """Return the next record's text if its key matches `source`; else truncate the journal."""
        start = self._file.tell()
        try:
            key, length = _HEADER.unpack(self._file.read(_HEADER.size))
            if key == _compute_key(source):
                return zlib.decompress(self._file.read(length)).decode("utf-8")
            self.is_outdated = True
        except (struct.error, zlib.error):
            pass
        self._file.seek(start)
        self._file.truncate()
        return None

    def record(self, source: str, text: str) -> None:
        """Append `text`, keyed by the hash of `source`."""
        compressed = zlib.compress(text.encode("utf-8"), 1)
        self._file.write(_HEADER.pack(_compute_key(source), len(compressed)) + compressed)
        self._file.flush()


@contextmanager
def open_journal(output: PathLike) -> Iterator[Journal]:
    """Open and lock the journal of the file `output`. It is deleted if the block succeeds."""
    path = get_hidden_sibling_path(output, "resume")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        raise make_write_error(output, error) from None
    with wrap_write_errors(output), open(descriptor, "r+b") as file:
        # Worker processes can outlive a killed parent, so they must not inherit the lock.
        if not acquire_lock(descriptor, inheritable=False):
            raise InputError(f"{output}: another run is writing this file")
        succeeded = False
        try:
            yield Journal(file)
            succeeded = True
        finally:
            if succeeded or not os.fstat(descriptor).st_size:
                path.unlink(missing_ok=True)


def _compute_key(source: str) -> bytes:
    return hashlib.sha256(source.encode("utf-8")).digest()
