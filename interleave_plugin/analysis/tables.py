"""Tables, and their formats as plain text and Markdown. Markup in a cell is escaped."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

NOT_APPLICABLE = "n/a"

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|~$]")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Cell(NamedTuple):
    """A value, then its significance `markers` and an `annotation` such as an interval."""

    text: str
    bold: bool = False
    markers: str = ""
    annotation: str = ""

    def format(self, escape: Callable[[str], str], bold_template: str) -> str:
        """Return the cell as one string, each part passed through `escape`."""
        text = bold_template.format(escape(self.text)) if self.bold else escape(self.text)
        return text + escape(self.markers) + (self.annotation and f" {escape(self.annotation)}")


class Table(NamedTuple):
    """A table with a title and footnotes.

    Attributes:
        label_columns: The number of leading columns that hold names instead of values.
        group_size: The number of adjacent value columns that must not be separated.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    label_columns: int = 1
    group_size: int = 1

    @property
    def annotation_widths(self) -> list[int]:
        """For each column, the length of its longest annotation."""
        return [max(len(cell.annotation) for cell in column) for column in zip(*self.rows)]

    @property
    def marker_widths(self) -> list[int]:
        """For each column, the greatest number of markers in a cell."""
        return [max(len(cell.markers) for cell in column) for column in zip(*self.rows)]


def format_as_text(table: Table) -> str:
    """Return `table` for a terminal. A star replaces bold type."""
    header, columns = [], []
    for heading, cells, width in zip(table.header, zip(*table.rows), table.annotation_widths):
        values = [cell._replace(annotation="").format(str, "* {}") for cell in cells]
        annotations = [cell.annotation for cell in cells]
        if all(annotations):
            values = [f"{value} {text:>{width}}" for value, text in zip(values, annotations)]
        header.append(heading)
        columns.append(values)
        # tabulate strips the padding that would replace a missing annotation.
        if any(annotations) and not all(annotations):
            header.append("")
            columns.append(annotations)
    grid = _tabulate(header or table.header, list(zip(*columns)), table.label_columns, "simple")
    return _join_paragraphs(table.title, grid, "\n".join(table.notes))


def format_as_markdown(table: Table) -> str:
    """Return `table` as a GitHub-flavoured Markdown table."""
    header = list(map(_escape_markdown, table.header))
    rows = [[cell.format(_escape_markdown, "**{}**") for cell in row] for row in table.rows]
    grid = _tabulate(header, rows, table.label_columns, "pipe")
    notes = "\n".join(f"- {_escape_markdown(note)}" for note in table.notes)
    return _join_paragraphs(f"**{_escape_markdown(table.title)}**", grid, notes)


def _tabulate(
    header: Sequence[str], rows: Sequence[Sequence[str]], label_columns: int, table_format: str
) -> str:
    from tabulate import tabulate

    alignments = ["left"] * label_columns + ["right"] * (len(header) - label_columns)
    return tabulate(
        rows, header, table_format, colalign=alignments if rows else None, disable_numparse=True
    )


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text).translate(_HTML_ENTITIES)


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs)) + "\n"
