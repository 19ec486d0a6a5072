"""Extract words from a line by character offset, since taggers alter or drop some characters."""

from __future__ import annotations

import re
from collections.abc import Iterable

from interleave_plugin.vocabulary.word import Word

Span = tuple[int, int]
_NON_SPACE_RUN = re.compile(r"[^ ]+")
_TRIMMED = re.compile(r"[^ ](?:.*[^ ])?")


def split_at_spaces(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """Return the spans of the space-separated tokens in `text[start:end]`."""
    end = len(text) if end is None else end
    return [match.span() for match in _NON_SPACE_RUN.finditer(text, start, end)]


def repair_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """Return `spans` without outer spaces or overlaps, plus spans for the text that they omit."""
    result: list[Span] = []
    position = 0
    for start, end in spans:
        if word := _TRIMMED.search(text, max(start, position), end):
            result += split_at_spaces(text, position, word.start())
            result.append(word.span())
            position = word.end()
    return result + split_at_spaces(text, position)


def extract_word(text: str, span: Span) -> Word:
    """Return the unlabelled word at `span` of `text`."""
    start, end = span
    return Word(text[start:end], space_after=end == len(text) or text[end] == " ")
