"""Detects truncated data-bin files, on which fairseq crashes or reads arbitrary tokens."""

from __future__ import annotations

import glob
import struct
from pathlib import Path
from typing import IO, Any

from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike

_MMAP_MAGIC = b"MMIDIDX\0\0"
_LEGACY_MAGIC = b"TNTIDX\0\0"
# Bytes per token, by fairseq's dtype code.
_ITEM_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 4, 7: 8, 8: 2, 9: 4, 10: 8}


def validate_split(data_directory: PathLike, split: str) -> None:
    """Raise `InputError` if a `.bin` or `.idx` file of `split` is truncated or missing.

    Reads only the headers. Works for the output of `fairseq-preprocess` too.
    """
    prefixes = {
        path.with_suffix("")
        for subdirectory in ("", "labelled")
        for suffix in (".bin", ".idx")
        for path in Path(data_directory, subdirectory).glob(f"{glob.escape(split)}.*{suffix}")
    }
    for prefix in sorted(prefixes):
        index_path, data_path = Path(f"{prefix}.idx"), Path(f"{prefix}.bin")
        for path in (index_path, data_path):
            if not path.is_file():
                raise _make_file_error(path, "missing")
        try:
            with index_path.open("rb") as index_file:
                expected_size = _read_data_size(index_file)
        except (struct.error, KeyError, ValueError, OverflowError, OSError):
            raise _make_file_error(index_path, "truncated or damaged") from None
        if (size := data_path.stat().st_size) < expected_size:
            raise _make_file_error(data_path, f"truncated ({size:,} of {expected_size:,} bytes)")


def _make_file_error(path: Path, state: str) -> InputError:
    return InputError(f"{path}: the file is {state}; copy or prepare the data again")


def _read_data_size(index_file: IO[bytes]) -> int:
    """Return the size of the `.bin` file in bytes, after reading the last entry of its index."""

    def read_at(offset: int, layout: str) -> tuple[Any, ...]:
        index_file.seek(offset)
        return struct.unpack(layout, index_file.read(struct.calcsize(layout)))

    (magic,) = read_at(0, "9s")
    if magic == _MMAP_MAGIC:
        # After the 26-byte header come an int32 length and then an int64 offset per sentence.
        dtype_code, sentence_count = read_at(17, "<BQ")
        if not sentence_count:
            return 0
        (last_length,) = read_at(26 + 4 * (sentence_count - 1), "<i")
        (last_offset,) = read_at(26 + 12 * sentence_count - 8, "<q")
        return last_offset + last_length * _ITEM_SIZES[dtype_code]
    if magic.startswith(_LEGACY_MAGIC):
        # After the 48-byte header come int64 dimension offsets, data offsets and lengths.
        item_size, sentence_count, length_count = read_at(24, "<QQQ")
        lengths_offset = 48 + 16 * (sentence_count + 1)
        read_at(lengths_offset + 8 * (length_count - 1), "<q")
        return read_at(lengths_offset - 8, "<q")[0] * item_size
    # `--dataset-impl huffman` has yet another header, and variable-length codes.
    if magic.startswith(b"HUFFIDX"):
        return 0
    raise ValueError("unknown index format")
