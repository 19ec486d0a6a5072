"""Files outside the study directory, identified by content and checked for modification."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FileStatuses = tuple[tuple[str, int, int, int], ...]


class Input(NamedTuple):
    """A file or directory outside the study. Jobs hash its `identity`, not its `path`."""

    path: str
    identity: str
    content_path: str | None = None
    """What `identity` is the hash of. None if `identity` is a constant."""
    statuses: FileStatuses = ()
    """`read_statuses()` at the time of hashing."""

    @classmethod
    def from_path(cls, path: str) -> Input:
        statuses = cls(path, "", path).read_statuses()
        return cls(path, _hash_content(path), path, statuses)

    def read_statuses(self) -> FileStatuses:
        """Return each file's name, size, mtime and ctime. Any write changes the ctime."""
        statuses = []
        for file in _list_files(self.content_path) if self.content_path else ():
            with suppress(FileNotFoundError):
                status = file.stat()
                statuses.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return tuple(statuses)

    def has_changed(self) -> bool:
        """Return whether the content now differs from the content that was hashed."""
        if self.content_path is None or self.read_statuses() == self.statuses:
            return False
        return _hash_content(self.content_path) != self.identity


def _list_files(path: str) -> list[Path]:
    root = Path(path)
    files = sorted(root.rglob("*")) if root.is_dir() else [root]
    return [file for file in files if file.is_file() and "__pycache__" not in file.parts]


def _hash_content(path: str) -> str:
    digest = hashlib.sha256()
    for file in _list_files(path):
        digest.update(os.fsencode(file.relative_to(path)) + b"\0")
        with file.open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
