"""The tables and charts of a report, each with its exported files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from interleave_plugin.analysis.latex import format_as_latex
from interleave_plugin.analysis.tables import Table, format_as_markdown


class ReportItem(NamedTuple):
    """A table or, if `table` is None, a chart.

    Attributes:
        name: The base name of the exported files.
        files: File contents by extension.
        collapsed: Whether the page hides the table until it is clicked or printed.
    """

    name: str
    title: str
    files: dict[str, bytes]
    table: Table | None = None
    collapsed: bool = False


class Section(NamedTuple):
    """`name` is the section's HTML id."""

    name: str
    title: str
    introduction: str
    items: Sequence[ReportItem]


def make_table_item(name: str, table: Table, collapsed: bool = False) -> ReportItem:
    """Return `table` with its LaTeX and Markdown files."""
    files = {"tex": format_as_latex(table).encode(), "md": format_as_markdown(table).encode()}
    return ReportItem(name, table.title, files, table, collapsed)
