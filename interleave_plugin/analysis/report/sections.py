"""The tables and charts of a report, in order."""

from __future__ import annotations

from collections.abc import Sequence

from interleave_plugin.analysis.error_counts import SystemErrors
from interleave_plugin.analysis.error_counts.tables import (
    CLASS_TITLES,
    build_change_table,
    build_count_table,
    build_pos_table,
)
from interleave_plugin.analysis.report.accuracy_section import build_accuracy_section
from interleave_plugin.analysis.report.charts import Chart, Panel, Point
from interleave_plugin.analysis.report.figures import make_chart_item
from interleave_plugin.analysis.report.items import ReportItem, Section, make_table_item
from interleave_plugin.analysis.report.report_data import ReportData
from interleave_plugin.analysis.report.training_section import build_training_section
from interleave_plugin.analysis.scores import Scores
from interleave_plugin.analysis.scores.tables import (
    build_difference_table,
    build_score_table,
    format_metric_heading,
)
from interleave_plugin.analysis.wording import quote

_MAIN_CLASSES = ("pure_inflection", "typography", "reordering", "all_lexical")
_SEPARATE_CLASSES = [name for name in CLASS_TITLES if name != "all_lexical"]


def build_sections(data: ReportData) -> list[Section]:
    """Return the sections for which `data` has content."""
    sections = [_build_score_section(data)]
    if data.errors:
        sections.append(_build_error_section(data.errors, len(data.references)))
    if data.accuracy:
        sections.append(build_accuracy_section(data.accuracy))
    if data.learning_curves:
        sections.append(build_training_section(data.learning_curves))
    return sections


def _build_score_section(data: ReportData) -> Section:
    items = [make_table_item("scores", build_score_table(data.scores, data.tags))]
    if len(data.systems) > 1:
        items.append(make_table_item("differences", build_difference_table(data.scores)))
    items.append(_make_score_chart(data.scores))
    train_overlap = data.problems.train_overlap
    if train_overlap and (table := train_overlap.build_table(tags=data.tags)):
        items.append(make_table_item("scores-without-overlap", table))
    return Section("scores", "Scores", "", items)


def _make_score_chart(scores: Scores) -> ReportItem:
    panels = []
    for metric in scores.metrics:
        estimates = [system.estimates[metric] for system in scores.systems]
        points = [Point(estimate.score.mean, *estimate.interval) for estimate in estimates]
        panels.append(Panel(format_metric_heading(scores, metric), points))
    names = [system.name for system in scores.systems]
    caption = f"Bars: 95% confidence intervals. Dashed line: the baseline, {quote(names[0])}."
    chart = Chart(names, panels, caption)
    return make_chart_item("scores", "Scores with confidence intervals", chart.draw_scores)


def _build_error_section(systems: Sequence[SystemErrors], reference_count: int) -> Section:
    introduction = (
        "Words that differ from the reference, classified by the Hjerson method (Popović 2011). "
        "It separates missing, extra and lexical errors poorly, so “all lexical” sums them."
    )
    if reference_count > 1:
        introduction += " Only the first reference is used."
    items = [make_table_item("errors", build_count_table(systems))]
    if len(systems) > 1:
        title = f"Change in errors from {systems[0].name}"
        items = [
            _make_change_chart("error-changes", title, systems, _MAIN_CLASSES),
            _make_change_chart("error-classes", "Every class", systems, _SEPARATE_CLASSES),
            *items,
            make_table_item("error-changes", build_change_table(systems), collapsed=True),
        ]
    items.append(make_table_item("errors-by-pos", build_pos_table(systems), collapsed=True))
    return Section("errors", "Errors", introduction, items)


def _make_change_chart(
    name: str, title: str, systems: Sequence[SystemErrors], classes: Sequence[str]
) -> ReportItem:
    baseline, *others = systems
    panels = []
    for metric in classes:
        count = baseline.get_count(metric)
        heading = CLASS_TITLES[metric] + (f" ({count.mean:,.0f})" if count else "")
        points = [Point.from_statistics(each.get_change(baseline, metric)) for each in others]
        panels.append(Panel(heading, points))
    caption = (
        f"Percent change in errors from the baseline, {quote(baseline.name)}, whose counts are in "
        "parentheses. Left of zero is better."
    )
    chart = Chart([system.name for system in others], panels, caption)
    return make_chart_item(name, title, chart.draw_changes)
