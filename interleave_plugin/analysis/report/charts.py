"""Charts that compare systems.

Each system has a row and each metric a panel. Every value is also written out, so that no
information depends on colour and ten systems need no legend.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from interleave_plugin.analysis.report.figures import (
    BLUE,
    LINE_INCHES,
    TEXT_COLOR,
    VERMILION,
    create_panels,
    wrap_name,
)
from interleave_plugin.analysis.scores.run_statistics import RunStatistics
from interleave_plugin.analysis.tables import NOT_APPLICABLE

_STRIPE_COLOR = "#f3f5f8"
_NAME_LINE_LENGTH = 14
_BAR_HEIGHT = 0.62


class Point(NamedTuple):
    """A `value` with its error bar, and a `suffix` for its label."""

    value: float
    low: float
    high: float
    suffix: str = ""

    @classmethod
    def from_statistics(cls, statistics: RunStatistics | None, suffix: str = "") -> Point | None:
        """Return the mean, with one standard deviation on each side."""
        if statistics is None:
            return None
        mean, stdev = statistics.mean, statistics.stdev or 0
        return cls(mean, mean - stdev, mean + stdev, suffix)


class Panel(NamedTuple):
    """One point for each system; None where the value is unavailable."""

    title: str
    points: Sequence[Point | None]


class Chart(NamedTuple):
    """`names` label the rows of each of the `panels`, and `caption` is drawn below them."""

    names: Sequence[str]
    panels: Sequence[Panel]
    caption: str

    def draw_scores(self) -> Figure:
        """Draw dots with error bars, and a dashed line at the first system."""
        return self._draw(self._plot_scores, max_columns=2)

    def draw_changes(self) -> Figure:
        """Draw bars from zero, with one scale for all panels."""
        return self._draw(self._plot_changes, max_columns=2)

    def draw_percentages(self) -> Figure:
        """Draw bars on a scale from 0 to 100."""
        return self._draw(self._plot_percentages, max_columns=1)

    def _draw(self, plot_panel: Callable[[Axes, Panel], None], max_columns: int) -> Figure:
        names = [wrap_name(name, _NAME_LINE_LENGTH) for name in self.names]
        row_inches = 0.07 + LINE_INCHES * max(map(len, names))
        panel_inches = 0.55 + row_inches * len(names)
        figure, all_axes = create_panels(len(self.panels), max_columns, panel_inches, self.caption)
        for axes, panel in zip(all_axes, self.panels):
            axes.set(title=panel.title, ylim=(len(names) - 0.4, -0.6), yticks=[])
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            plot_panel(axes, panel)
        for axes in all_axes[::max_columns]:
            axes.set_yticks(range(len(names)), ["\n".join(lines) for lines in names])
        return figure

    def _plot_scores(self, axes: Axes, panel: Panel) -> None:
        points = [point for point in panel.points if point]
        low, high = min(point.low for point in points), max(point.high for point in points)
        span = (high - low) or 1
        axes.set_xlim(low - 0.08 * span, high + 0.5 * span)
        _shade_alternate_rows(axes, panel)
        axes.axvline(points[0].value, color="#97a1ad", linestyle="--", linewidth=1, zorder=1)
        axes.scatter([p.value for p in points], range(len(points)), s=22, color=BLUE, zorder=3)
        # Each label covers the baseline's line, which would otherwise cross it.
        for row, label in enumerate(_label_points(axes, panel, ".2f")):
            background = _STRIPE_COLOR if row % 2 else "white"
            label.set_bbox({"facecolor": background, "linewidth": 0, "pad": 1})

    def _plot_changes(self, axes: Axes, panel: Panel) -> None:
        points = [point for each in self.panels for point in each.points if point]
        low, high = min([0, *(p.low for p in points)]), max([0, *(p.high for p in points)])
        label_margin = ((high - low) or 1) * 0.7
        axes.set_xlim(low - label_margin * (1 if low < 0 else 0.1), high + label_margin)
        values = [point.value if point else 0 for point in panel.points]
        colors = [BLUE if value < 0 else VERMILION for value in values]
        axes.barh(range(len(values)), values, height=_BAR_HEIGHT, color=colors)
        _shade_alternate_rows(axes, panel)
        axes.axvline(0, color=TEXT_COLOR, linewidth=0.8)
        axes.xaxis.set_major_formatter("{x:g}%")
        _label_points(axes, panel, "+.1f")

    def _plot_percentages(self, axes: Axes, panel: Panel) -> None:
        values = [point.value if point else 0 for point in panel.points]
        axes.barh(range(len(values)), 100, height=_BAR_HEIGHT, color="#eef1f5")
        axes.barh(range(len(values)), values, height=_BAR_HEIGHT, color=BLUE)
        axes.set(xlim=(0, 170), xticks=range(0, 101, 25))
        axes.spines["bottom"].set_bounds(0, 100)
        axes.xaxis.set_major_formatter("{x:g}%")
        _label_points(axes, panel, ".1f", position=100)


def _shade_alternate_rows(axes: Axes, panel: Panel) -> None:
    for row in range(1, len(panel.points), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=_STRIPE_COLOR, linewidth=0, zorder=0)


def _label_points(
    axes: Axes, panel: Panel, format_spec: str, position: float | None = None
) -> list[Text]:
    """Draw each error bar, and write the value at `position` or else at the end of the bar."""
    labels: list[Text] = []
    for row, point in enumerate(panel.points):
        text, end, direction = NOT_APPLICABLE, 0.0, 1.0
        if point:
            text = format(point.value, format_spec).replace("-", "−") + point.suffix
            direction = math.copysign(1, point.value)
            end = point.high if direction > 0 else point.low
            if point.low < point.high:
                axes.hlines(row, point.low, point.high, color=TEXT_COLOR, linewidth=1.1)
        anchor, offset = (position or end, row), (4 * direction, 0)
        alignment = "left" if direction > 0 else "right"
        labels.append(
            axes.annotate(
                text, anchor, offset, textcoords="offset points", ha=alignment, va="center"
            )
        )
    return labels
