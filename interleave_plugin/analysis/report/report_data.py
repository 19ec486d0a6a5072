"""The input of a report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from interleave_plugin.analysis.accuracy.result import AccuracyResult
from interleave_plugin.analysis.error_counts import SystemErrors
from interleave_plugin.analysis.learning_curves import LearningCurve
from interleave_plugin.analysis.problems import Problems
from interleave_plugin.analysis.scores import Scores
from interleave_plugin.analysis.significance_markers import Tags
from interleave_plugin.analysis.systems import Document, System


@dataclass(frozen=True)
class ReportData:
    """Everything that a report shows. The first of `systems` is the baseline.

    Attributes:
        errors: Error counts against the first reference; empty if there are no lemmas.
        tags: Tag schemes by system name.
        accuracy: By system name, the result of each run that has one.
        learning_curves: By system name and run number (from 1).
        checkpoints: The paths of the models, by system name and run number.
    """

    references: Sequence[Document]
    systems: Sequence[System]
    scores: Scores
    errors: Sequence[SystemErrors] = ()
    tags: Mapping[str, Tags] = field(default_factory=dict)
    accuracy: Mapping[str, Sequence[AccuracyResult]] = field(default_factory=dict)
    source: Document | None = None
    title: str = "Translation report"
    problems: Problems = field(default_factory=Problems)
    learning_curves: Mapping[str, Mapping[int, LearningCurve]] = field(default_factory=dict)
    checkpoints: Mapping[str, Mapping[int, str]] = field(default_factory=dict)

    @property
    def run_counts(self) -> dict[str, int]:
        return {system.name: len(system.runs) for system in self.systems}
