"""The report's section on learning curves."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from interleave_plugin.analysis.learning_curves import LearningCurve
from interleave_plugin.analysis.report.figures import (
    BLUE,
    SECONDARY_COLOR,
    create_panels,
    make_chart_item,
    wrap_name,
)
from interleave_plugin.analysis.report.items import Section, make_table_item
from interleave_plugin.analysis.tables import NOT_APPLICABLE, Cell, Table

_Curves = Mapping[str, Mapping[int, LearningCurve]]

_INTRODUCTION = (
    "A validation loss that still falls at the end means that the system is under-trained; one "
    "that rises means overfitting. Tags count as tokens, so losses are not comparable between "
    "systems with different target tags."
)
_CAPTION = (
    "Loss in bits per token against updates, one line for each run. Solid: validation. "
    "Dashed: training. Dot: the lowest validation loss."
)


def build_training_section(curves: _Curves) -> Section:
    """Return the section for `curves`, which are by system name and run number."""
    items = [
        make_chart_item("learning-curves", "Learning curves", partial(_draw_curves, curves)),
        make_table_item("training", _build_table(curves)),
    ]
    return Section("training", "Training", _INTRODUCTION, items)


def _draw_curves(curves: _Curves) -> Figure:
    figure, all_axes = create_panels(len(curves), 2, 1.6, _CAPTION)
    for axes, (name, runs) in zip(all_axes, curves.items()):
        axes.set_title("\n".join(wrap_name(name, 24)))
        for curve in runs.values():
            _plot_curve(axes, curve)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.tick_params("y", labelsize=8, labelcolor=SECONDARY_COLOR)
        axes.grid(axis="y", color="#eef1f5")
    return figure


def _plot_curve(axes: Axes, curve: LearningCurve) -> None:
    train, valid = curve
    axes.plot(list(train), list(train.values()), "--", color=SECONDARY_COLOR, linewidth=0.9)
    axes.plot(list(valid), list(valid.values()), color=BLUE, linewidth=1.3)
    if curve.best_update is not None:
        axes.plot(curve.best_update, curve.best_loss, "o", color=BLUE, markersize=4)


def _build_table(curves: _Curves) -> Table:
    rows = []
    for name, runs in curves.items():
        for run, curve in runs.items():
            texts = [name, str(run), f"{max([*curve.train, *curve.valid]):,}"]
            if curve.best_update is None:
                texts += [NOT_APPLICABLE] * 3
            else:
                texts += [f"{curve.best_loss:.3f}", f"{curve.best_update:,}"]
                texts.append(f"{curve.final_decrease:.1%}")
            rows.append(list(map(Cell, texts)))
    header = ["System", "Run", "Updates", "Best loss", "At update", "Final decrease"]
    notes = ["Final decrease: of the best validation loss, over the last quarter of the updates."]
    return Table("Validation loss", header, rows, notes, label_columns=2)
