"""Sentence pairs from one TSV or CSV file."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from interleave_plugin.corpus.formats.pair_columns import find_pair_columns
from interleave_plugin.corpus.formats.readers import has_conllu_suffix
from interleave_plugin.corpus.formats.tables import Row, read_table
from interleave_plugin.corpus.sentence import Sentence, clean_text
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_display_name, make_line_error

_MAX_COLUMN_COUNT = 100


class PairTable(NamedTuple):
    pairs: list[tuple[Sentence, Sentence]]
    """A source and a target for each row after the header. An empty cell is an empty sentence."""
    description: str
    """One line that tells the user which columns were read, with the first pair."""


def read_pairs(
    path: PathLike, languages: Sequence[str], columns: Sequence[str] | None = None
) -> PairTable:
    """Read the sentence pairs of a table.

    Args:
        path: A TSV file, or a CSV file named `.csv`; either may be compressed.
        languages: The source and target language codes. A header row that names the languages,
            or `source` and `target`, chooses the columns. Without one, the source is the first
            of the two columns of sentences, unless language identification finds the reverse.
        columns: The source and target columns, as 1-based numbers or header names.
    """
    if has_conllu_suffix(path):
        raise InputError(f"{path}: CoNLL-U holds one language; give a source and a target file")
    rows = read_table(path)
    for row in rows:
        row.cells[:] = map(clean_text, row.cells)
    while rows and not any(rows[-1].cells):
        rows.pop()
    width = max((len(row.cells) for row in rows), default=0)
    if width > _MAX_COLUMN_COUNT:
        line = next(row.line for row in rows if len(row.cells) == width)
        raise make_line_error(path, line, f"the limit is {_MAX_COLUMN_COUNT} columns")
    padded_rows = [
        row
        if len(row.cells) == width
        else Row(row.line, row.cells + [""] * (width - len(row.cells)))
        for row in rows
    ]
    indices, header_index = find_pair_columns(path, padded_rows, languages, columns)
    if columns is None:
        _reject_extra_cells(path, rows, header_index)
    source_index, target_index = indices
    pairs = [
        (Sentence(cells[source_index], None, line), Sentence(cells[target_index], None, line))
        for line, cells in padded_rows[0 if header_index is None else header_index + 1 :]
    ]
    first_pair = next((pair for pair in pairs if pair[0].text and pair[1].text), None)
    if first_pair is None:
        raise InputError(f"{get_display_name(path)}: no row has both a source and a target")
    sides = ", ".join(
        f"{language} is column {index + 1} ({textwrap.shorten(sentence.text, 40)!r})"
        for language, index, sentence in zip(languages, indices, first_pair)
    )
    header = "" if header_index is None else f"; line {rows[header_index].line} is the header"
    return PairTable(pairs, f"{get_display_name(path)}: {sides}{header}")


def _reject_extra_cells(path: PathLike, rows: list[Row], header_index: int | None) -> None:
    """Raise `InputError` for a row with a stray delimiter, which would truncate its sentence."""
    if header_index is None:
        expected = statistics.mode(len(row.cells) for row in rows if sum(map(bool, row.cells)) > 1)
    else:
        expected = len(rows[header_index].cells)
    for line, cells in rows:
        if any(cells[expected:]):
            raise make_line_error(
                path,
                line,
                f"found {len(cells)} columns, but other rows have {expected}; remove or quote the "
                "delimiter inside the sentence, or ignore extra cells with --columns",
            )
