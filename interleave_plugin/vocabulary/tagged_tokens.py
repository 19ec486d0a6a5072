"""Words files: each sentence's tokens and reference tags, as gzipped JSON lines."""

from __future__ import annotations

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.tags import Tag, TaggedTokens

_encode_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def create_words_file(path: Path) -> IO[str]:
    """Open a new words file at `path` for `write_tagged_tokens`."""
    return gzip.open(path, "wt", compresslevel=1, encoding="utf-8", newline="\n")


def write_tagged_tokens(stream: IO[str], sentence: TaggedTokens) -> None:
    """Append `sentence` to the words file `stream`."""
    stream.write(_encode_json({"words": sentence.tokens, "tags": sentence.tags}) + "\n")


def read_tagged_tokens(path: Path) -> Iterator[TaggedTokens]:
    """Yield the sentences of the words file at `path`; `InputError` if it is truncated."""
    try:
        # gzip reads an empty file without an error.
        if not path.stat().st_size:
            raise EOFError("the file is empty")
        with gzip.open(path, "rt", encoding="utf-8", newline="\n") as stream:
            for line in stream:
                stored = json.loads(line)
                tags = None if stored["tags"] is None else [Tag(*tag) for tag in stored["tags"]]
                yield TaggedTokens(stored["words"], tags)
    except (OSError, EOFError, zlib.error, ValueError, KeyError) as error:
        raise InputError(
            f"{path}: the file is truncated or damaged ({error}); copy or prepare the data again"
        ) from None
