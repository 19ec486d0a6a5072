"""Scores as tables."""

from __future__ import annotations

from collections.abc import Mapping

from interleave_plugin.analysis.scores import Scores
from interleave_plugin.analysis.scores.metrics import METRIC_TITLES
from interleave_plugin.analysis.scores.significance import ALPHA
from interleave_plugin.analysis.significance_markers import MARKERS, Tags, get_significance_markers
from interleave_plugin.analysis.tables import Cell, Table
from interleave_plugin.analysis.wording import format_count

_LOWER_IS_BETTER_NOTE = "↓: lower is better."


def format_metric_heading(scores: Scores, metric: str) -> str:
    """Return the title of `metric`, with an arrow if lower is better."""
    return METRIC_TITLES[metric] + ("" if scores.metrics[metric].higher_is_better else " ↓")


def build_score_table(
    scores: Scores, tags: Mapping[str, Tags] | None = None, bold_label: str = "Bold"
) -> Table:
    """Return each system's scores, confidence intervals and p-values.

    Args:
        scores: The scores.
        tags: Tag schemes by system name, for the significance markers.
        bold_label: What the notes call a bold cell; plain text shows a star instead.
    """
    tags = tags or {}
    has_p_values = len(scores.systems) > 1
    header = ["System"]
    rows = [[Cell(system.name)] for system in scores.systems]
    for metric in scores.metrics:
        header += [format_metric_heading(scores, metric), *(["p"] if has_p_values else [])]
        for row, cells in zip(rows, _make_metric_cells(scores, metric, tags)):
            row.extend(cells)
    if tags:
        header += ["Source tags", "Target tags"]
        for system, row in zip(scores.systems, rows):
            row.extend(map(Cell, tags.get(system.name, Tags("", "")).schemes))
    title = f"Scores on {format_count(scores.sentence_count, 'sentence')}"
    notes = _make_notes(scores, bool(tags), bold_label)
    return Table(title, header, rows, notes, group_size=2 if has_p_values else 1)


def build_difference_table(scores: Scores) -> Table:
    """Return each system's difference from the baseline in each metric, and its verdict."""
    baseline, *others = scores.systems
    rows = []
    for system in others:
        row = [Cell(system.name)]
        for metric, comparison in system.compare(baseline).items():
            difference = system.estimates[metric].score.mean - baseline.estimates[metric].score.mean
            row.append(Cell(f"{difference:+.2f}", comparison.is_better, "", comparison.verdict))
        rows.append(row)
    header = ["System", *(format_metric_heading(scores, metric) for metric in scores.metrics)]
    notes = [f"Difference from the baseline, {baseline.name}. Better, worse: p < {ALPHA}."]
    notes += _make_direction_notes(scores)
    return Table(f"Difference from {baseline.name}", header, rows, notes)


def _make_metric_cells(scores: Scores, metric: str, tags: Mapping[str, Tags]) -> list[list[Cell]]:
    estimates = {system.name: system.estimates[metric] for system in scores.systems}
    baseline = scores.systems[0].estimates[metric]
    rows = []
    for name, estimate in estimates.items():
        comparison = estimate.compare(baseline)
        score = Cell(
            estimate.score.format(".2f"),
            bold=comparison.is_better,
            markers=get_significance_markers(name, estimates, tags),
            annotation="[{:.1f}, {:.1f}]".format(*estimate.interval),
        )
        p_value = Cell("" if estimate is baseline else comparison.format_p_value())
        rows.append([score, p_value] if len(estimates) > 1 else [score])
    return rows


def _make_notes(scores: Scores, has_markers: bool, bold_label: str) -> list[str]:
    baseline, *others = scores.systems
    notes = []
    if others:
        notes.append(f"{bold_label}: better than the baseline, {baseline.name}, with p < {ALPHA}.")
    losses = []
    for system in others:
        comparisons = system.compare(baseline).items()
        if titles := [METRIC_TITLES[name] for name, each in comparisons if each.is_worse]:
            losses.append(f"{system.name} ({', '.join(titles)})")
    if losses:
        notes.append(f"Worse than the baseline, with p < {ALPHA}: {'; '.join(losses)}.")
    if has_markers and others:
        notes += [f"{m.symbol}: better than {m.description}, with p < {ALPHA}." for m in MARKERS]
    notes.append(
        "[ ]: 95% confidence interval. "
        f"Paired bootstrap resampling, {scores.sample_count:,} samples, seed {scores.seed}."
    )
    if any(len(each.score.runs) > 1 for s in scores.systems for each in s.estimates.values()):
        notes.append("±: standard deviation between runs. Intervals and p are for their mean.")
    notes += _make_direction_notes(scores)
    return notes + [f"{METRIC_TITLES[name]}: {text}" for name, text in scores.signatures.items()]


def _make_direction_notes(scores: Scores) -> list[str]:
    is_uniform = all(metric.higher_is_better for metric in scores.metrics.values())
    return [] if is_uniform else [_LOWER_IS_BETTER_NOTE]
