"""POS tags from column files, such as MasakhaPOS's: a word and its tag in each row."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from interleave_plugin.corpus.formats.columns import (
    ENTITY_LABEL,
    UPOS_TAGS,
    Columns,
    LabelType,
    is_majority,
    read_columns,
)
from interleave_plugin.corpus.formats.conllu import COLUMNS_COMMENT
from interleave_plugin.corpus.formats.readers import is_conllu
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.io.lines import PathLike, read_lines
from interleave_plugin.vocabulary.word import Word

_SAMPLE_LINE_COUNT = 500
_MAX_COLUMN_COUNT = 5


def is_column_file(path: PathLike) -> bool:
    """Whether `path` has a word and its labels in each row. A pipe is never read, so False."""
    if is_conllu(path) or not os.path.isfile(path):
        return False
    lines = [line.strip() for _, line in islice(read_lines(path), _SAMPLE_LINE_COUNT)]
    if any(map(COLUMNS_COMMENT.match, lines)):
        return True
    lines = [line for line in lines if line and not line.startswith("#")]
    has_tabs = is_majority("\t" in line for line in lines)
    rows = [line.split("\t" if has_tabs else None) for line in lines]
    if not rows:
        return False
    [(column_count, row_count)] = Counter(map(len, rows)).most_common(1)
    if not 2 <= column_count <= _MAX_COLUMN_COUNT or row_count <= 0.8 * len(rows):
        return False
    return (has_tabs and is_majority(" " not in line for line in lines)) or is_majority(
        any(cell.isupper() for cell in row[1:]) for row in rows
    )


def read_pos_columns(path: PathLike, column_name: str = "UPOS") -> Iterator[Sentence]:
    """Yield the sentences of a column file, with its tags as `column_name`: UPOS or XPOS."""
    is_upos = column_name == "UPOS"

    def make_words(forms: list[str], tags: list[str]) -> list[Word]:
        return [
            Word(form, upos=tag) if is_upos else Word(form, xpos=tag)
            for form, tag in zip(forms, tags)
        ]

    label_type = LabelType(
        column_name=column_name,
        description="POS tag",
        examples="a POS tag such as NOUN or NN",
        pattern=re.compile(r"(?![BI]-[A-Z]{2})\S+"),
        find_columns=partial(_find_pos_columns, is_upos=is_upos),
        make_words=make_words,
    )
    return read_columns(path, label_type)


def _find_pos_columns(columns: Columns, is_upos: bool) -> list[int]:
    candidates = [
        index
        for index, values in columns.items()
        if not is_majority(map(ENTITY_LABEL.fullmatch, values)) and set(values) != {"_"}
    ]
    upper_case = [index for index in candidates if is_majority(map(str.isupper, columns[index]))]
    preferred = [
        index
        for index in upper_case
        if is_majority(value in UPOS_TAGS for value in columns[index]) == is_upos
    ]
    return preferred or upper_case or candidates
