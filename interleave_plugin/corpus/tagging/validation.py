"""Checks on the plain text that a tagger is given."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from interleave_plugin.corpus.formats.readers import read_text
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import STANDARD_STREAM, PathLike, make_line_error

MAX_CHARACTERS = 10_000
_SUBWORD_MARKER = re.compile(r"(?<=\w)@@(?= \S)|^▁(?= ?\w)")
# Ordinary text may contain a marker, so a file counts as segmented only if markers are frequent.
_MIN_SEGMENTED_LINES = 3
_MIN_SEGMENTED_FRACTION = 0.1


def validate_tagger_input(sentences: Iterable[Sentence], path: PathLike) -> Iterator[Sentence]:
    """Yield `sentences`. Raises `InputError` for an over-long line or subword-segmented text."""
    line_count = segmented_count = 0
    first_error = None
    for sentence in sentences:
        if sentence.words is None and sentence.text:
            if len(sentence.text) > MAX_CHARACTERS:
                message = f"the limit for tagging is {MAX_CHARACTERS:,} characters a line"
                raise make_line_error(path, sentence.line, message)
            line_count += 1
            if marker := _SUBWORD_MARKER.search(sentence.text):
                segmented_count += 1
                first_error = first_error or _make_subword_error(path, sentence.line, marker[0])
                if segmented_count >= max(
                    _MIN_SEGMENTED_LINES, _MIN_SEGMENTED_FRACTION * line_count
                ):
                    raise first_error
        yield sentence
    if first_error and 2 * segmented_count >= line_count:
        raise first_error


def validate_text_file(path: PathLike) -> int | None:
    """Validate `path` before tagging starts, and return its line count (None for a pipe)."""
    if path == STANDARD_STREAM or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    ):
        return None
    return sum(1 for _ in validate_tagger_input(read_text(path), path))


def _make_subword_error(path: PathLike, line_number: int, marker: str) -> InputError:
    message = (
        f"this text is segmented into subwords ({marker!r}), but a tagger needs whole words; "
        "use the text from before segmentation"
    )
    return make_line_error(path, line_number, message)
