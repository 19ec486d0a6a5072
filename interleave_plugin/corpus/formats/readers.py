"""Sentences from a plain-text or CoNLL-U input."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from interleave_plugin.corpus.formats.columns import ENTITY_LABEL, UPOS_TAGS
from interleave_plugin.corpus.formats.conllu import (
    COLUMNS_COMMENT,
    TEXT_COMMENT,
    name_column_format,
    read_conllu,
)
from interleave_plugin.corpus.sentence import Sentence, clean_text
from interleave_plugin.io.lines import (
    LineCallback,
    PathLike,
    get_format_suffix,
    is_standard_input,
    make_line_error,
    peek_standard_input,
    read_lines,
)

_CONLLU_SUFFIXES = (".conllu", ".conllup", ".cupt")
_CONLLU_NAME_HINT = "a CoNLL-U file's name must end in .conllu"
# The first word of a sentence in a CoNLL format, with tabs or with spaces and an empty cell.
_FIRST_WORD_ROW = re.compile(r"1(\t[^\t]+){5,}\t*|(?=.* _ +_ )1( +\S+){9,} *")
_MAX_PEEKED_LINES = 100
_LABELLED_ROW_COUNT = 3


def has_conllu_suffix(path: PathLike) -> bool:
    """Whether the name of `path`, an input or an output, says CoNLL-U or CoNLL-U Plus."""
    return get_format_suffix(path) in _CONLLU_SUFFIXES


def is_conllu(path: PathLike) -> bool:
    """Whether the input `path` is CoNLL-U: by its name or, for standard input, its first rows."""
    return _starts_as_conllu(sys.stdin) if is_standard_input(path) else has_conllu_suffix(path)


def read_text(path: PathLike, on_line: LineCallback | None = None) -> Iterator[Sentence]:
    """Yield one sentence, without words, for each line. Column formats raise `InputError`."""
    # None once a line is not a word with its label.
    labelled_row_count: int | None = 0
    for line_number, line in read_lines(path, on_line):
        if _FIRST_WORD_ROW.fullmatch(line) or COLUMNS_COMMENT.match(line):
            raise make_line_error(path, line_number, _describe_column_format(line))
        if labelled_row_count is not None and line.strip():
            labelled_row_count = labelled_row_count + 1 if _is_labelled_row(line) else None
            if labelled_row_count == _LABELLED_ROW_COUNT:
                message = "this is a column file (a word and its label a line), not plain text"
                raise make_line_error(path, line_number, message)
        yield Sentence(clean_text(line), None, line_number)


def read_sentences(path: PathLike, on_line: LineCallback | None = None) -> Iterator[Sentence]:
    """Yield the sentences of `path`: with words if `is_conllu(path)`, or else one per line.

    `on_line` is called with each line as it is read, before any normalisation.
    """
    return read_conllu(path, on_line) if is_conllu(path) else read_text(path, on_line)


@lru_cache(maxsize=1)
def _starts_as_conllu(stream: object) -> bool:
    """Peek at standard input. The result is cached by `stream`, so it outlasts the reading."""
    for line in islice(peek_standard_input(), _MAX_PEEKED_LINES):
        if COLUMNS_COMMENT.match(line) or TEXT_COMMENT.match(line):
            return True
        if line.strip() and not line.startswith("#"):
            return line[0].isdecimal() and line.count("\t") >= 8
    return False


def _is_labelled_row(line: str) -> bool:
    cells = line.split()
    is_label = [cell in UPOS_TAGS or bool(ENTITY_LABEL.fullmatch(cell)) for cell in cells]
    # A line of labels alone is the output of a labelling task.
    return 2 <= len(cells) <= 4 and is_label[-1] and not is_label[0]


def _describe_column_format(line: str) -> str:
    if COLUMNS_COMMENT.match(line):
        return f"this is CoNLL-U Plus, not plain text; {_CONLLU_NAME_HINT} or .conllup"
    if "\t" not in line:
        name = name_column_format(len(line.split()))
        return f"this is {name} with spaces for tabs, not plain text; convert it to CoNLL-U"
    name = name_column_format(len(line.strip().split("\t")))
    hint = _CONLLU_NAME_HINT if name.startswith("CoNLL-U") else "convert it to CoNLL-U"
    return f"this is {name}, not plain text; {hint}"
