"""The result of `interleave accuracy`, as tables."""

from __future__ import annotations

from interleave_plugin.analysis.accuracy.result import INFREQUENT_MAX_COUNT, AccuracyResult
from interleave_plugin.analysis.tables import NOT_APPLICABLE, Cell, Table
from interleave_plugin.analysis.wording import describe_limits

_MODE_TITLES = {"force_tags": "tags", "force_pos": "POS", "force_words": "words"}
_SUBSET_TITLES = {
    "all": "all words",
    "infrequent": "infrequent words",
    "oov": "unseen words",
    "tag": "tags",
    "pos": "POS",
}
_LABEL_METRIC_TITLES = ("error %", "POS error %", "precision", "recall", "F1")


def build_accuracy_tables(result: AccuracyResult) -> list[Table]:
    """Return a table for forced decoding and one for labelling, where `result` has them."""
    return [
        table for table in (_build_forced_table(result), _build_label_table(result)) if table.rows
    ]


def describe_tag_replacements(result: AccuracyResult) -> list[str]:
    """Return a sentence that names the back-offs of unseen tags, if there are any."""
    items = [f"{old} as {new} ({count:,})" for old, new, count in result.tag_replacements]
    return [f"Unseen tags most often forced as another: {'; '.join(items)}."] if items else []


def describe_forced_limits(result: AccuracyResult) -> list[str]:
    """Return a sentence for each forcing mode and limit that an output reached."""
    return [
        f"With forced {_MODE_TITLES.get(mode, mode)}, {description}."
        for mode, limits in result.limits.items()
        for description in describe_limits(
            limits.get("length_limit", ()), limits.get("word_limit", ())
        )
    ]


def _build_forced_table(result: AccuracyResult) -> Table:
    rows = [
        [
            Cell(_MODE_TITLES[mode]),
            Cell(_SUBSET_TITLES[subset]),
            Cell(f"{counts.correct:,}"),
            Cell(f"{counts.total:,}"),
            _make_percentage_cell(counts.accuracy if counts.total else None),
        ]
        for mode, subsets in result.forced.items()
        for subset, counts in subsets.items()
    ]
    notes = [
        f"Infrequent: seen at most {INFREQUENT_MAX_COUNT} times in training, or never.",
        f"Reference tags that training never saw: {result.unseen_tags:,}.",
        *describe_tag_replacements(result),
        *describe_forced_limits(result),
    ]
    title = f"Forced decoding of {result.sentences:,} sentences"
    header = ["forced", "evaluated", "correct", "total", "accuracy %"]
    return Table(title, header, rows, notes, label_columns=2)


def _build_label_table(result: AccuracyResult) -> Table:
    rows = [
        [Cell(name), Cell(f"{scores.words:,}"), *map(_make_percentage_cell, scores.percentages)]
        for name, scores in result.labels.items()
    ]
    return Table("Labelling", ["labels", "words", *_LABEL_METRIC_TITLES], rows)


def _make_percentage_cell(value: float | None) -> Cell:
    return Cell(NOT_APPLICABLE if value is None else f"{value:.2f}")
