"""Column files: a row for each word, with its labels, and a blank line between sentences."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from interleave_plugin.corpus.formats.conllu import (
    COLUMNS_COMMENT,
    TEXT_COMMENT,
    Block,
    describe_wrong_index,
    read_blocks,
)
from interleave_plugin.corpus.sentence import Sentence, apply_text_spacing, clean_text
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_display_name, make_line_error
from interleave_plugin.vocabulary.word import Word

ENTITY_LABEL = re.compile(r"O|[BIESLU]-\S+")
UPOS_TAGS = frozenset(
    "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split()
)
_NUMERAL_TAGS = ("CD", "CARD", "LS", "NUM")
# Spreadsheets and pandas may write the index 2 as 2.0.
_NUMBER = re.compile(r"[0-9]{1,9}(\.0*)?(E\+0[0-9])?")
_DOCUMENT_START = "-DOCSTART-"
# The layout is inferred from this many sentences.
_SAMPLE_SIZE = 2_000

Columns = dict[int, Sequence[str]]
"""The sampled values of each column that follows the word, by 0-based column index."""


class LabelType(NamedTuple):
    """The annotation that is read from a column file."""

    column_name: str
    """Its name in a `# global.columns` comment."""
    description: str
    examples: str
    pattern: re.Pattern[str]
    """Matches every valid label."""
    find_columns: Callable[[Columns], list[int]]
    """Returns the indices of the columns that may hold it."""
    make_words: Callable[[list[str], list[str]], Sequence[Word]]
    """Returns the words of a sentence, from its forms and labels."""


class _Layout(NamedTuple):
    separator: str | None
    """None stands for any white space."""
    column_count: int
    index_column: int | None
    form_column: int
    label_column: int


def read_columns(path: PathLike, label_type: LabelType) -> Iterator[Sentence]:
    """Yield the sentences of the column file `path`, with the labels of `label_type`.

    The columns are named by a `# global.columns` comment, or else inferred from their values.
    """
    blocks = read_blocks(path)
    sample = list(islice(blocks, _SAMPLE_SIZE))
    if (layout := _infer_layout(path, sample, label_type)) is None:
        return
    first_index = _infer_first_index(sample, layout)
    for start, rows in chain(sample, blocks):
        if words := _parse_block(path, (start, rows), layout, label_type, first_index):
            if comment := next(filter(None, map(TEXT_COMMENT.match, rows)), None):
                words = apply_text_spacing(clean_text(comment[1]), words)
            yield Sentence.from_words(words, start)


def is_majority(flags: Iterable[object], fraction: float = 0.5) -> bool:
    """Whether more than `fraction` of `flags` are true."""
    counts = Counter(map(bool, flags))
    return counts[True] > fraction * (counts[True] + counts[False])


def _split_row(row: str, separator: str | None) -> list[str]:
    return [cell.strip() for cell in row.rstrip().split(separator)]


def _infer_layout(path: PathLike, sample: list[Block], label_type: LabelType) -> _Layout | None:
    lines = [row for _, rows in sample for row in rows if not row.startswith(_DOCUMENT_START)]
    # A file may consist of the word "#", or of hashtags.
    word_rows = [row for row in lines if not row.startswith("#")] or [
        row for row in lines if label_type.pattern.fullmatch(row.split()[-1])
    ]
    if not word_rows:
        return None
    separator = "\t" if "\t" in word_rows[0].strip() else None
    rows = [_split_row(row, separator) for row in word_rows]
    if declaration := next(filter(None, map(COLUMNS_COMMENT.match, lines)), None):
        names = declaration[1].upper().split()
        for name in ("FORM", label_type.column_name):
            if name not in names:
                raise InputError(f"{get_display_name(path)}: global.columns has no {name}")
        index_column = names.index("ID") if "ID" in names else None
        label_column = names.index(label_type.column_name)
        return _Layout(separator, len(names), index_column, names.index("FORM"), label_column)
    column_count = len(rows[0])
    columns = list(zip(*(row for row in rows if len(row) >= column_count)))
    form_column = 0
    while form_column + 2 < column_count and _is_index_column(*columns[form_column:][:2]):
        form_column += 1
    index_column = form_column - 1 if form_column else None
    if _is_label_column(columns[form_column]):
        raise InputError(
            f"{get_display_name(path)}: column {form_column + 1} holds labels, where the words are "
            "expected; name the columns with a first line such as "
            f"`# global.columns = {label_type.column_name} FORM`, with _ for any other"
        )
    candidates = label_type.find_columns(dict(list(enumerate(columns))[form_column + 1 :]))
    if len(candidates) > 1:
        names = ["_"] * column_count
        names[form_column], names[candidates[0]] = "FORM", label_type.column_name
        raise InputError(
            f"{get_display_name(path)}: columns "
            f"{' and '.join(str(index + 1) for index in candidates)} may each hold the "
            f"{label_type.description}s; choose one with a first line such as "
            f"`# global.columns = {' '.join(names)}`"
        )
    # Without a candidate, parsing reports the first invalid label of the usual column.
    default_column = form_column + 1 if form_column else max(column_count - 1, 1)
    label_column = candidates[0] if candidates else default_column
    return _Layout(separator, column_count, index_column, form_column, label_column)


def _is_index_column(values: Sequence[str], next_values: Sequence[str]) -> bool:
    # In a tiny file, every word may be a number, and then a numeral's POS tag follows.
    return is_majority(map(_NUMBER.fullmatch, values), 0.6) and not all(
        value in _NUMERAL_TAGS for value in next_values
    )


def _is_label_column(values: Sequence[str]) -> bool:
    # In a tiny file, the only word may be "O" or "X".
    is_label = (value in UPOS_TAGS or ENTITY_LABEL.fullmatch(value) for value in values)
    return len(set(values)) > 1 and is_majority(is_label, 0.9)


def _infer_first_index(sample: list[Block], layout: _Layout) -> int | None:
    """Return the index of a sentence's first word; None if the indices run through the file."""
    if layout.index_column is None:
        return None
    first_indices = []
    for _, rows in sample:
        cells = (_split_row(row, layout.separator)[layout.index_column :] for row in rows)
        indices = (int(float(row[0])) for row in cells if row and _NUMBER.fullmatch(row[0]))
        first_indices += list(islice(indices, 1))
    is_increasing = first_indices == sorted(set(first_indices))
    return None if is_increasing else min(first_indices)


def _is_comment(row: str, layout: _Layout, label_type: LabelType, follows_word: bool) -> bool:
    if not row.startswith("#"):
        return False
    if layout.form_column:
        return True
    # Between the words of a sentence, "#" is a word too.
    if follows_word:
        return False
    if TEXT_COMMENT.match(row) or COLUMNS_COMMENT.match(row):
        return True
    cells = _split_row(row, layout.separator)
    if layout.separator:
        return len(cells) == 1
    return len(cells) != layout.column_count or not label_type.pattern.fullmatch(
        cells[min(layout.label_column, len(cells) - 1)]
    )


def _parse_block(
    path: PathLike, block: Block, layout: _Layout, label_type: LabelType, first_index: int | None
) -> Sequence[Word]:
    forms: list[str] = []
    labels: list[str] = []
    next_index = first_index
    start, rows = block
    for line_number, row in enumerate(rows, start):
        if row.startswith(_DOCUMENT_START) or _is_comment(row, layout, label_type, bool(forms)):
            continue
        cells = _split_row(row, layout.separator)
        if message := _get_row_error(cells, layout, label_type):
            raise make_line_error(path, line_number, message)
        if layout.index_column is not None:
            index = cells[layout.index_column]
            if not _NUMBER.fullmatch(index) or next_index not in (None, float(index)):
                message = describe_wrong_index(1 if next_index is None else next_index, index)
                raise make_line_error(path, line_number, message)
            next_index = int(float(index)) + 1
        forms.append(clean_text(cells[layout.form_column]))
        labels.append(cells[layout.label_column])
    return label_type.make_words(forms, labels)


def _get_row_error(cells: list[str], layout: _Layout, label_type: LabelType) -> str | None:
    if len(cells) <= layout.form_column + 1 and layout.label_column > layout.form_column:
        return f"expected a word and its {label_type.description} in separate columns"
    # In a file with indices, the columns after the label are often optional.
    if len(cells) <= max(layout.form_column, layout.label_column) or (
        layout.index_column is None and len(cells) != layout.column_count
    ):
        return f"found {len(cells)} columns, but the first row has {layout.column_count}"
    if not label_type.pattern.fullmatch(label := cells[layout.label_column]):
        return f"{label!r} is not {label_type.examples}"
    return None if cells[layout.form_column] else "the word is empty"
