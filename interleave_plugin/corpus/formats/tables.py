"""The rows of a TSV file, or of a CSV file as spreadsheets save it."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_format_suffix, make_line_error, read_lines

_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
# In order of preference: a sentence is least likely to contain the first.
_CSV_DELIMITERS = "\t;,"
_DELIMITER_DECLARATION = re.compile(r'"?sep=(.)"?')
_QUOTED_TSV_CELL = re.compile(r'(?<![^\t\n])"((?:[^"\t]|"")*)"(?![^\t\n])')
_SAMPLE_ROW_COUNT = 200


class Row(NamedTuple):
    line: int
    """The 1-based line on which the row starts."""
    cells: list[str]


def read_table(path: PathLike) -> list[Row]:
    """Return the rows of `path`: CSV if its suffix is `.csv`, or else TSV."""
    suffix = get_format_suffix(path)
    if suffix in _WORKBOOK_SUFFIXES:
        raise InputError(f'{path}: this is a workbook; save its sheet as "CSV UTF-8"')
    lines = [line for _, line in read_lines(path)]
    if lines and (declaration := _DELIMITER_DECLARATION.fullmatch(lines[0])):
        return list(_parse_csv(path, ["", *lines[1:]], declaration[1]))[1:]
    if suffix == ".csv":
        delimiter = max(_CSV_DELIMITERS, key=lambda candidate: _score_delimiter(lines, candidate))
        if delimiter != "\t":
            return list(_parse_csv(path, lines, delimiter))
    if _has_spreadsheet_quoting("\n".join(lines)):
        return list(_parse_csv(path, lines, "\t"))
    return [Row(line_number, line.split("\t")) for line_number, line in enumerate(lines, 1)]


def _parse_csv(path: PathLike, lines: list[str], delimiter: str) -> Iterator[Row]:
    # `csv` would take a lone carriage return for the end of a row.
    terminated_lines = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(terminated_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            yield Row(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        message = f"a quoted cell is not closed, or has a quote that is not doubled ({error})"
        raise make_line_error(path, line_number, message) from None


def _score_delimiter(lines: list[str], delimiter: str) -> float:
    """Return the fraction of sampled rows that `delimiter` splits into the same 2+ columns."""
    lengths: list[int] = []
    if delimiter == "\t":
        lengths = [line.count("\t") + 1 for line in lines[:_SAMPLE_ROW_COUNT] if line]
    else:
        try:
            for row in islice(_parse_csv("", lines, delimiter), _SAMPLE_ROW_COUNT):
                lengths += [len(row.cells)] if row.cells else []
        except InputError:
            lengths.append(1)
    counts = Counter(length for length in lengths if length > 1)
    # On a tie, a comma is reported as the delimiter of a file without any.
    return max(counts.values()) / len(lengths) if counts else float(delimiter == ",") - 1


def _has_spreadsheet_quoting(text: str) -> bool:
    """Whether the quotes in TSV `text` delimit cells. In plain TSV they belong to the sentences."""
    quoted_cells = _QUOTED_TSV_CELL.findall(text)
    unquoted_text = _QUOTED_TSV_CELL.sub("", text)
    if not quoted_cells or '"' in unquoted_text:
        return False
    return (
        any('""' in cell or "\n" in cell for cell in quoted_cells)
        # All text cells are quoted or, as Excel does, exactly those with a comma.
        or not any(map(str.isalpha, unquoted_text))
        or ("," not in unquoted_text and all("," in cell for cell in quoted_cells))
    )
