"""The report's section on forced decoding and labelling."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from interleave_plugin.analysis.accuracy.result import (
    FORCED_SUBSETS,
    INFREQUENT_MAX_COUNT,
    AccuracyResult,
)
from interleave_plugin.analysis.report.charts import Chart, Panel, Point
from interleave_plugin.analysis.report.figures import make_chart_item
from interleave_plugin.analysis.report.items import ReportItem, Section, make_table_item
from interleave_plugin.analysis.scores.run_statistics import RunStatistics
from interleave_plugin.analysis.tables import NOT_APPLICABLE, Cell, Table

_Results = Mapping[str, Sequence[AccuracyResult]]

_MAX_CONFUSIONS = 10
_MODE_TITLES = {
    "force_tags": "Word accuracy, given the reference's tags",
    "force_pos": "Word accuracy, given the reference's parts of speech",
    "force_words": "Tag accuracy, given the reference's words",
}
_SUBSET_TITLES = {
    "all": "All words",
    "infrequent": "Infrequent words",
    "oov": "Unseen words",
    "tag": "Whole tag",
    "pos": "Part of speech",
}
_LABEL_METRIC_TITLES = ("Error rate", "POS error rate", "Precision", "Recall", "F1")
_INTRODUCTION = (
    "Forced decoding constrains either the tags or the words of the output to the reference, and "
    f"lets the model choose the others. Infrequent words occur at most {INFREQUENT_MAX_COUNT} "
    "times in the training target; they include the unseen ones."
)


def build_accuracy_section(results: _Results) -> Section:
    """Return the section for `results`, which hold each system's runs."""
    items = [item for mode in FORCED_SUBSETS for item in _make_forced_items(mode, results)]
    items.sort(key=lambda item: item.collapsed)
    tables = {
        "labels": _build_label_table(results),
        "confusions": _build_confusion_table(results),
        "tag-replacements": _build_replacement_table(results),
    }
    items += [make_table_item(name, table) for name, table in tables.items() if table.rows]
    return Section("accuracy", "Accuracy", _INTRODUCTION, items)


def _make_forced_items(mode: str, results: _Results) -> Iterator[ReportItem]:
    subsets = FORCED_SUBSETS[mode]
    accuracies = {
        name: [_average_runs(runs, mode, subset) for subset in subsets]
        for name, runs in results.items()
        if any(run.forced.get(mode) for run in runs)
    }
    if not accuracies:
        return
    name, title = mode.replace("_", "-"), _MODE_TITLES[mode]
    headings = [_SUBSET_TITLES[subset] for subset in subsets]
    panels = [
        Panel(heading, [Point.from_statistics(each, f"% {counts}") for each, counts in column])
        for heading, column in zip(headings, zip(*accuracies.values()))
    ]
    chart = Chart(list(accuracies), panels, f"{title}.")
    yield make_chart_item(name, title, chart.draw_percentages)
    rows = [
        [Cell(system), *(_make_cell(each, counts) for each, counts in row)]
        for system, row in accuracies.items()
    ]
    notes = [f"{title}, in percent. ( ): correct and total words."]
    table = Table(f"{title}, in percent", ["System", *headings], rows, notes)
    yield make_table_item(name, table, collapsed=True)


def _average_runs(
    runs: Sequence[AccuracyResult], mode: str, subset: str
) -> tuple[RunStatistics | None, str]:
    """Return the accuracies, and the mean counts as text. An empty subset has no accuracy."""
    all_counts = (run.forced.get(mode, {}).get(subset) for run in runs)
    counts = [each for each in all_counts if each is not None and each.total]
    if not counts:
        return None, ""
    correct, total = (f"{fmean(column):,.1f}".removesuffix(".0") for column in zip(*counts))
    return RunStatistics([each.accuracy for each in counts]), f"({correct} of {total})"


def _build_label_table(results: _Results) -> Table:
    rows = []
    for name, runs in results.items():
        for label_set in dict.fromkeys(label_set for run in runs for label_set in run.labels):
            scores = [run.labels[label_set] for run in runs if label_set in run.labels]
            row = [Cell(name), Cell(label_set), Cell(f"{scores[0].words:,}")]
            for column in zip(*(each.percentages for each in scores)):
                values = [value for value in column if value is not None]
                row.append(_make_cell(RunStatistics(values) if values else None))
            rows.append(row)
    header = ["System", "Labels", "Words", *_LABEL_METRIC_TITLES]
    return Table("Labelling, in percent", header, rows, label_columns=2)


def _build_confusion_table(results: _Results) -> Table:
    pairs = {
        name: [each for run in runs for each in run.confusions or ()]
        for name, runs in results.items()
    }
    return _build_tag_pair_table("Most confused tags", "Predicted", pairs, results)


def _build_replacement_table(results: _Results) -> Table:
    pairs = {
        name: [each for run in runs for each in run.tag_replacements]
        for name, runs in results.items()
    }
    return _build_tag_pair_table("Reference tags unseen in training", "Forced as", pairs, results)


def _build_tag_pair_table(
    title: str, heading: str, pairs: Mapping[str, Sequence[tuple[str, str, int]]], results: _Results
) -> Table:
    """Return each system's most frequent `pairs`: a reference tag, another tag and a count."""
    rows = []
    for name, entries in pairs.items():
        counts: Counter[tuple[str, str]] = Counter()
        for reference, other, count in entries:
            counts[reference, other] += count
        for (reference, other), count in counts.most_common(_MAX_CONFUSIONS):
            texts = (name, reference, other, _describe_difference(reference, other), f"{count:,}")
            rows.append(list(map(Cell, texts)))
    notes = ["Summed over the runs."] if any(len(runs) > 1 for runs in results.values()) else []
    header = ["System", "Reference", heading, "Differs in", "Words"]
    return Table(title, header, rows, notes, label_columns=4)


def _describe_difference(reference: str, predicted: str) -> str:
    """Return "POS", or the names of the features in which two tags differ."""
    first, second = (tag.strip("<>").partition("_") for tag in (reference, predicted))
    if first[0] != second[0]:
        return "POS"
    features = set(first[2].split("|")) ^ set(second[2].split("|"))
    return ", ".join(sorted({feature.partition("=")[0] for feature in features} - {"", "_"}))


def _make_cell(statistics: RunStatistics | None, counts: str = "") -> Cell:
    return Cell(statistics.format(".1f") if statistics else NOT_APPLICABLE, annotation=counts)
