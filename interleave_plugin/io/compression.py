"""Compressed files, recognised by their suffix."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Callable
from typing import IO, Any, NamedTuple

# What a decompressor raises on truncated or corrupt data. Such an `OSError` has no `errno`.
DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


class Compression(NamedTuple):
    name: str
    wrap: Callable[[IO[bytes], Any], Any]
    """Takes an open binary file and the mode, `rb` or `wb`; returns the uncompressed stream."""


def _wrap_gzip(file: IO[bytes], mode: str) -> gzip.GzipFile:
    # With no name and no time in the header, the same text gives the same bytes.
    return gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)


_COMPRESSIONS = {
    ".gz": Compression("gzip", _wrap_gzip),
    ".bz2": Compression("bzip2", bz2.BZ2File),
    ".xz": Compression("xz", lzma.LZMAFile),
}


def get_compression(path: str | os.PathLike[str]) -> Compression | None:
    """Return the compression that the suffix of `path` names, or None."""
    return _COMPRESSIONS.get(os.path.splitext(path)[1].lower())
