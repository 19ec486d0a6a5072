"""Error counts as tables."""

from __future__ import annotations

from collections.abc import Sequence

from interleave_plugin.analysis.error_counts import EDIT_METRICS, SystemErrors, list_parts_of_speech
from interleave_plugin.analysis.tables import NOT_APPLICABLE, Cell, Table

# The classes that tables and charts show. They keep typography apart from inflection.
CLASS_TITLES = {
    "pure_inflection": "Inflection",
    "typography": "Typography",
    "reordering": "Reordering",
    "missing": "Missing",
    "extra": "Extra",
    "lexical": "Lexical",
    "all_lexical": "All lexical",
}


def build_count_table(systems: Sequence[SystemErrors]) -> Table:
    """Return each system's count and rate of each class."""
    notes = [
        "Rates are shares of the reference's words; for extra words, of the system's.",
        "All lexical = missing + extra + lexical.",
        _make_inflection_note(systems[0]),
    ]
    rows = _make_count_rows(systems, list(CLASS_TITLES))
    return Table("Errors by class, in words", ["System", *CLASS_TITLES.values()], rows, notes)


def build_edit_table(systems: Sequence[SystemErrors]) -> Table:
    """Return each system's WER, RPER and HPER."""
    notes = ["WER: edits. RPER, HPER: words of the reference, of the system, that the other lacks."]
    header = ["System", *map(str.upper, EDIT_METRICS)]
    return Table("Errors in all, in words", header, _make_count_rows(systems, EDIT_METRICS), notes)


def build_change_table(systems: Sequence[SystemErrors]) -> Table:
    """Return each class's change from the first of `systems`, in percent."""
    baseline, *others = systems
    rows = []
    for system in others:
        changes = [system.get_change(baseline, metric) for metric in CLASS_TITLES]
        texts = [change.format("+.1f") if change else NOT_APPLICABLE for change in changes]
        rows.append(list(map(Cell, [system.name, *texts])))
    notes = [f"Percent change from the baseline, {baseline.name}. Negative is better."]
    counts = filter(None, map(baseline.get_count, CLASS_TITLES))
    if any(not count.mean for count in counts):
        notes.append(f"{NOT_APPLICABLE}: the baseline has no such errors.")
    notes.append(_make_inflection_note(baseline))
    title = f"Change in errors from {baseline.name}, in percent"
    return Table(title, ["System", *CLASS_TITLES.values()], rows, notes)


def build_pos_table(systems: Sequence[SystemErrors]) -> Table:
    """Return each class's count and change, by part of speech and system."""
    baseline = systems[0]
    rows = [
        [Cell(pos), Cell(system.name)]
        + [_make_pos_cell(system, baseline, metric, pos) for metric in CLASS_TITLES]
        for pos in list_parts_of_speech(systems)
        for system in systems
    ]
    notes = ["The POS is the reference word's; for extra words, the system's."]
    if len(systems) > 1:
        notes.append(f"( ): change from {baseline.name} in percent, where it has such errors.")
    header = ["POS", "System", *CLASS_TITLES.values()]
    return Table("Errors by part of speech", header, rows, notes, label_columns=2)


def _make_inflection_note(system: SystemErrors) -> str:
    if system.lemma_problem:
        return (
            f"Inflection and typography are {NOT_APPLICABLE} because {system.lemma_problem}. "
            "Such errors count as lexical."
        )
    return (
        "Typography: only case, quotation marks or dashes differ. "
        "Hjerson's inflection class = inflection + typography."
    )


def _make_count_rows(systems: Sequence[SystemErrors], metrics: Sequence[str]) -> list[list[Cell]]:
    return [
        [Cell(system.name), *(_make_count_cell(system, metric) for metric in metrics)]
        for system in systems
    ]


def _make_count_cell(system: SystemErrors, metric: str) -> Cell:
    count, rate = system.get_count(metric), system.get_rate(metric)
    if count is None or rate is None:
        return Cell(NOT_APPLICABLE)
    return Cell(count.format(",.0f"), annotation=f"({rate.mean:.1f}%)")


def _make_pos_cell(system: SystemErrors, baseline: SystemErrors, metric: str, pos: str) -> Cell:
    count = system.get_count(metric, pos)
    if count is None:
        return Cell(NOT_APPLICABLE)
    change = None if system is baseline else system.get_change(baseline, metric, pos)
    return Cell(count.format(",.0f"), annotation=f"({change.mean:+.1f})" if change else "")
