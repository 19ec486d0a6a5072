"""The style, panel layout and export that all charts share.

A chart is drawn at the text width of LaTeX's `article` class, so that its text keeps its size in
a paper, in print and on a phone.
"""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interleave_plugin.analysis.report.items import ReportItem

# Blue and vermilion are from Okabe and Ito's colour-blind-safe palette.
BLUE, VERMILION = "#0072b2", "#d55e00"
TEXT_COLOR, SECONDARY_COLOR = "#1c2530", "#566170"
_AXIS_COLOR = "#c9d0d8"
_STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.labelcolor": SECONDARY_COLOR,
    "axes.edgecolor": _AXIS_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "xtick.color": _AXIS_COLOR,
    "xtick.labelcolor": SECONDARY_COLOR,
    "xtick.labelsize": 8,
    "ytick.left": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "interleave",
    "pdf.fonttype": 42,
}
_WIDTH_INCHES = 4.75
_CAPTION_LINE_LENGTH = 72
LINE_INCHES = 0.145


def make_chart_item(name: str, title: str, draw_figure: Callable[[], Figure]) -> ReportItem:
    """Return the chart of `draw_figure` with its SVG and PDF files, which are reproducible."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The SVG keeps text as text, so the browser finds a font for any script.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw_figure()
        svg = _save_figure(figure, "svg", {"Date": None})
        figure.set_layout_engine("none")
        pdf = _save_figure(figure, "pdf", {"CreationDate": None})
    return ReportItem(name, title, {"svg": svg, "pdf": pdf})


def create_panels(
    panel_count: int, max_columns: int, panel_inches: float, caption: str
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its grid of axes, row by row.

    Args:
        panel_count: The number of axes.
        max_columns: The greatest number of axes side by side.
        panel_inches: The height of a row, with its title and tick labels.
        caption: Text below the panels, which explains an exported chart without the page.
    """
    column_count = min(panel_count, max_columns)
    row_count = math.ceil(panel_count / column_count)
    caption_lines = textwrap.wrap(caption, _CAPTION_LINE_LENGTH)
    height = row_count * panel_inches + (len(caption_lines) + 0.5) * LINE_INCHES
    figure = Figure((_WIDTH_INCHES, height), layout="constrained")
    figure.supxlabel("\n".join(caption_lines), fontsize=8, color=SECONDARY_COLOR)
    grid = figure.add_gridspec(row_count, column_count, wspace=0.05, hspace=0.06)
    return figure, [figure.add_subplot(grid[index]) for index in range(panel_count)]


def wrap_name(name: str, line_length: int) -> list[str]:
    """Return a system's `name` as at most three lines."""
    return textwrap.wrap(name, line_length, max_lines=3, placeholder="…")


def _save_figure(figure: Figure, extension: str, metadata: dict[str, None]) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=extension, metadata=metadata)
    return stream.getvalue()
