"""The jobs that compare one group's runs on one test set."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from interleave_plugin.study.planning.data_steps import DataSteps
from interleave_plugin.study.planning.inputs import Input
from interleave_plugin.study.planning.jobs import (
    Argument,
    Artifact,
    File,
    Job,
    Output,
    format_option,
    get_all_jobs,
    get_producer_jobs,
)
from interleave_plugin.study.planning.system_steps import MODEL_FILE, DecodingArtifacts, Run

_NO_FILE = "-"


class StudyState(NamedTuple):
    """What the reports are planned from."""

    is_done: Callable[[Job], bool]
    has_file: Callable[[Artifact], bool]
    failures: Mapping[Job, str]
    changed_inputs: list[Input]
    results_directory: Path

    def are_available(self, files: Iterable[File | None]) -> bool:
        return all(map(self.is_done, get_producer_jobs(files)))


class Report(NamedTuple):
    name: str
    files: dict[str, Artifact]
    """Keyed by file name in the results directory."""
    missing_results: list[str]


def describe_changed_input(file: Input) -> str:
    return f"{file.path} has changed since the study started; run it again to use the new content"


@dataclass(frozen=True)
class Comparison:
    data: DataSteps
    name: str
    test: str
    runs: list[Run]

    @property
    def reference(self) -> File | None:
        """The tagged reference, if errors are counted."""
        return self.data.plan_tagged_reference(self.test) if self.data.study.count_errors else None

    def plan_report(self, state: StudyState) -> Report | None:
        """Plan the report of the finished runs. Return None if no run has finished."""
        trained = [run for run in self.runs if run.training not in state.failures]
        runs = [
            run
            for run in trained
            if run.system.translation and state.are_available([run.decoded[self.test].translation])
        ]
        if not runs:
            return None
        measured = [
            run
            for run in trained
            if (run in runs or not run.system.translation)
            and state.are_available([run.decoded[self.test].accuracy])
        ]
        tagged = [run.decoded[self.test].tagged for run in runs]
        reference = self.reference if state.are_available([self.reference, *tagged]) else None
        missing_results = _format_run_names(
            run for run in self.runs if run not in {*runs, *measured}
        )
        unmeasured = _format_run_names(run for run in runs if run not in measured)
        missing_results += [f"the accuracy of {name}" for name in unmeasured]
        if self.reference and not reference:
            missing_results.append("the error classes")
        if runs[0].system is not self.runs[0].system:
            missing_results.append(f"its baseline, which is replaced by {runs[0].system.name}")

        subject, scoring = f"{self.name} {self.test}", self._get_scoring_arguments(runs, state)
        # `translate` leaves no tags or pieces, so whatever looks like them is text.
        texts: list[Argument] = ["--as-is", "--ref", self.data.corpus.tests[self.test].files[1]]
        texts += self._name_by_system(runs, lambda decoded: decoded.translation)
        arguments = ["interleave", "score", *texts, *scoring, "--json"]
        files = {"scores.json": Job("score", subject, arguments, "scores.json").artifact}
        if reference:
            texts = ["--as-is", "--ref", reference]
            texts += self._name_by_system(runs, lambda decoded: decoded.tagged)
            arguments = ["interleave", "errors", *texts, "--json"]
            files["errors.json"] = Job("errors", subject, arguments, "errors.json").artifact
        title = f"{self.data.study.title}: {self.name}, {self.test}"
        title += f" (incomplete: lacks {'; '.join(missing_results)})" if missing_results else ""
        arguments = [
            *("interleave", "report", *texts, *scoring),
            *([] if self._can_count_overlap(state) else self._source_arguments),
            *format_option("no-errors", not reference),
            *self._get_run_arguments(runs, measured, state),
            *format_option("title", title),
            *("-o", Output("report.html"), "--export", Output("figures")),
        ]
        report = Job("report", subject, arguments)
        files.update({name: Artifact(report, name) for name in report.outputs})
        return Report(f"{self.name}/reports/{self.test}", files, missing_results)

    @property
    def _source_arguments(self) -> list[Argument]:
        return ["--source", self.data.corpus.tests[self.test].files[0]]

    def _can_count_overlap(self, state: StudyState) -> bool:
        """A changed training file is no longer what the systems were trained on."""
        return not any(file in state.changed_inputs for file in self.data.train)

    def _get_scoring_arguments(self, runs: list[Run], state: StudyState) -> list[Argument]:
        """Return the options that `score` and `report` share: metrics, and what went wrong."""
        data = self.data
        arguments: list[Argument] = ["--lang", data.corpus.langs[1], *data.study.scoring_arguments]
        if self._can_count_overlap(state):
            arguments += [*self._source_arguments, "--train", *data.train]
        for run in runs:
            report = run.decoded[self.test].decoding_report
            arguments += ["--decoding-report", _name_optional_file(run, report, state)]
        files = (file for run in self.runs for file in run.decoded[self.test])
        jobs = get_all_jobs(get_producer_jobs([self.reference, *files]))
        for job in filter(state.failures.__contains__, jobs):
            arguments += format_option("failed-job", f"{job}: {state.failures[job]}")
        used_inputs = {file for job in jobs for file in job.inputs}
        for file in filter(used_inputs.__contains__, state.changed_inputs):
            arguments += format_option("changed-input", describe_changed_input(file))
        return arguments

    def _get_run_arguments(
        self, runs: list[Run], measured: list[Run], state: StudyState
    ) -> list[Argument]:
        arguments: list[Argument] = []
        for name, system in {run.system.name: run.system for run in runs}.items():
            arguments += ["--tags", f"{name}={','.join(system.schemes)}"]
            arguments += format_option("back-translated", system.back_translation and name)
        for accuracy in self._name_by_system(measured, lambda decoded: decoded.accuracy):
            arguments += ["--accuracy", accuracy]
        for run in runs:
            arguments += ["--train-log", _name_optional_file(run, run.training_log, state)]
            model_path = state.results_directory / run.results_path / MODEL_FILE
            arguments += ["--checkpoint", f"{run.system.name}={model_path}"]
        return arguments

    def _name_by_system(
        self, runs: list[Run], select: Callable[[DecodingArtifacts], File | None]
    ) -> list[Artifact]:
        return [
            artifact._replace(prefix=f"{run.system.name}=")
            for run in runs
            if isinstance(artifact := select(run.decoded[self.test]), Artifact)
        ]


def _name_optional_file(run: Run, artifact: Artifact | None, state: StudyState) -> str:
    """Return NAME=FILE as a plain string: as a dependency, a deleted file would rerun its job."""
    return (
        f"{run.system.name}={artifact.path if artifact and state.has_file(artifact) else _NO_FILE}"
    )


def _format_run_names(runs: Iterable[Run]) -> list[str]:
    by_system = groupby(runs, key=lambda run: run.system.name)
    return [
        f"{name} seed {', '.join(str(run.seed) for run in system_runs)}"
        for name, system_runs in by_system
    ]
