"""Numbered lines from a UTF-8 file, a compressed file or standard input."""

from __future__ import annotations

import io
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import chain, islice
from typing import IO, Union

from interleave_plugin.errors import InputError
from interleave_plugin.io.compression import DECOMPRESSION_ERRORS, get_compression

PathLike = Union[str, "os.PathLike[str]"]
LineCallback = Callable[[str], object]
STANDARD_STREAM = "-"
MAX_LINE_BYTES = 100_000
_CARRIAGE_RETURN_MESSAGE = "lines end in a carriage return alone; a line feed is needed"


def get_display_name(path: PathLike) -> str:
    """Return the name of the input `path` for messages."""
    return "standard input" if path == STANDARD_STREAM else os.fspath(path)


def make_line_error(path: PathLike, line: int, message: str) -> InputError:
    """Return an error that names `path` and the 1-based `line`."""
    return InputError(f"{get_display_name(path)}, line {line}: {message}")


def is_standard_input(path: PathLike) -> bool:
    return os.fspath(path) in (STANDARD_STREAM, "/dev/stdin")


def strip_compression_suffix(path: PathLike) -> str:
    """Return `path` without a final `.gz`, `.bz2` or `.xz`."""
    return os.path.splitext(path)[0] if get_compression(path) else os.fspath(path)


def get_format_suffix(path: PathLike) -> str:
    """Return the lower-case suffix that names the format: `.conllu` for `A.CONLLU.gz`."""
    return os.path.splitext(strip_compression_suffix(path))[1].lower()


def read_lines(path: PathLike, on_line: LineCallback | None = None) -> Iterator[tuple[int, str]]:
    """Yield each line's 1-based number and its text. Only a line feed ends a line.

    `on_line` is called with each text, for callers that receive only the parsed result.
    """
    lines = _decode_lines(path, _read_raw_lines(path))
    head = list(islice(lines, 1))
    # A carriage return is white space, unless it is what separates all the lines of the file.
    if head and "\r" in head[0][1].strip():
        for entry in lines:
            head.append(entry)
            if entry[1].strip():
                break
        else:
            raise make_line_error(path, 1, _CARRIAGE_RETURN_MESSAGE)
    for entry in chain(head, lines):
        if on_line:
            on_line(entry[1])
        yield entry


def peek_standard_input() -> Iterator[str]:
    """Yield the next lines of standard input, and leave them for `read_lines` to read again."""
    lookahead = _get_lookahead(sys.stdin.buffer)

    def read_ahead() -> Iterator[bytes]:
        yield from list(lookahead)
        for raw_line in _split_lines(sys.stdin.buffer):
            lookahead.append(raw_line)
            yield raw_line

    return (line for _, line in _decode_lines(STANDARD_STREAM, read_ahead()))


@lru_cache(maxsize=1)
def _get_lookahead(stream: IO[bytes]) -> deque[bytes]:
    """Return the lines that have been peeked from `stream` and not yet consumed."""
    return deque()


def _split_lines(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.readline, MAX_LINE_BYTES), b"")


def _read_raw_lines(path: PathLike) -> Iterator[bytes]:
    if is_standard_input(path):
        lookahead = _get_lookahead(sys.stdin.buffer)
        while lookahead:
            yield lookahead.popleft()
        yield from _split_lines(sys.stdin.buffer)
        return
    compression = get_compression(path)
    try:
        with open(path, "rb") as file:
            # A decompressor's readline is a Python method, several times slower than the buffer's.
            yield from _split_lines(
                io.BufferedReader(compression.wrap(file, "rb")) if compression else file
            )
    except DECOMPRESSION_ERRORS as error:
        if compression is None or (isinstance(error, OSError) and error.errno):
            raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None
        raise InputError(f"{path}: not a complete {compression.name} file ({error})") from None


def _decode_lines(path: PathLike, raw_lines: Iterator[bytes]) -> Iterator[tuple[int, str]]:
    for line_number, raw_line in enumerate(raw_lines, 1):
        if len(raw_line) == MAX_LINE_BYTES:
            message = f"the limit is {MAX_LINE_BYTES:,} bytes a line"
            if raw_line.count(b"\r") > 1:
                message = _CARRIAGE_RETURN_MESSAGE
            raise make_line_error(path, line_number, message)
        try:
            line = raw_line.decode("utf-8")
        except UnicodeDecodeError:
            raise make_line_error(path, line_number, "not valid UTF-8; UTF-8 is needed") from None
        if "\0" in line:
            message = "has NUL bytes, as UTF-16 does; UTF-8 is needed"
            raise make_line_error(path, line_number, message)
        # Files that were joined with `cat` have a byte-order mark on later lines too.
        yield line_number, line.lstrip("\ufeff").rstrip("\r\n")
