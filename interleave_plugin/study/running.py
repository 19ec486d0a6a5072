"""Validate a study, then run it or print its commands."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from interleave_plugin.analysis.learning_curves import read_log_records
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike
from interleave_plugin.study.config.corpus_check import validate_corpora
from interleave_plugin.study.config.flag_check import validate_flags
from interleave_plugin.study.config.study_file import read_study
from interleave_plugin.study.directory import LOG_FILE, StudyDirectory, get_default_directory
from interleave_plugin.study.execution.local import LocalLauncher
from interleave_plugin.study.execution.progress import ProgressReporter
from interleave_plugin.study.execution.scheduler import Launcher, Scheduler
from interleave_plugin.study.execution.slurm import (
    SlurmLauncher,
    reject_submitted_jobs,
    require_slurm,
)
from interleave_plugin.study.planning.comparisons import Report, StudyState, describe_changed_input
from interleave_plugin.study.planning.jobs import Job, get_pending_jobs
from interleave_plugin.study.planning.plan import Plan, get_report_jobs
from interleave_plugin.study.recipe_store import RecipeStore
from interleave_plugin.study.results import RESULTS_DIRECTORY, link_results
from interleave_plugin.study.training_log import detect_divergence

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyResult:
    reports: list[Path]
    """Directories with `report.html`, `scores.json` and so on."""
    failures: list[str]
    """One message for each failed job, diverged trainings included."""


class StudyRunner:
    def __init__(
        self,
        path: PathLike,
        folder: PathLike | None = None,
        data: PathLike | None = None,
        only: Collection[str] = (),
    ) -> None:
        """Validate a study, its corpora and its directory. Writes nothing.

        Args:
            path: The study file.
            folder: The study directory; by default `path` with the suffix `.study`.
            data: The base of the file's relative paths; by default its own directory.
            only: The names of the systems to run; by default all.
        """
        self._study, self._only = read_study(path, data), only
        self._directory = StudyDirectory(get_default_directory(path) if folder is None else folder)
        self._recipes = RecipeStore(self._directory)
        self._plan = Plan(self._study, self._recipes)
        validate_corpora(self._study, self._get_pending_jobs(failures={}))
        for system in self._plan.systems:
            validate_flags(system)

    def generate_script(self) -> Iterator[str]:
        """Yield the lines of a shell script that runs the pending jobs."""
        directory, failures = self._directory, self._find_diverged_trainings()
        for job, message in failures.items():
            logger.warning("Failed: %s", directory.describe_failure(job, message))
        pending = self._get_pending_jobs(failures)
        planned = set(pending)
        state = self._get_state(failures)._replace(
            is_done=lambda job: job in planned or directory.is_done(job),
            has_file=lambda artifact: artifact.job in planned or directory.has_file(artifact),
        )
        targets = [*pending, *get_report_jobs(self._plan.plan_reports(state))]
        root = shlex.quote(str(directory.root))
        yield from ("set -e", f"mkdir -p {root}", f"cd {root}")
        for job in get_pending_jobs(targets, directory.is_done):
            yield from ("", f"# {job}", job.format_shell_command())

    def run(self, jobs: int | None = None, local: bool = False) -> StudyResult:
        """Run up to `jobs` at a time. With `local`, ignore the study's `slurm` section."""
        directory, resources = self._directory, None if local else self._study.slurm
        if jobs is not None and jobs < 1:
            raise InputError("--jobs must be at least 1")
        if resources:
            require_slurm()
        with directory.lock() as lock_descriptor:
            self._recipes.save()
            failures = self._find_diverged_trainings()
            pending = self._get_pending_jobs(failures)
            if resources:
                return self._run_jobs(pending, failures, SlurmLauncher(directory, resources, jobs))
            reject_submitted_jobs(directory, pending)
            launcher = LocalLauncher(directory, lock_descriptor, pending, self._plan.systems, jobs)
            return self._run_jobs(pending, failures, launcher)

    def _run_jobs(
        self, pending: list[Job], diverged: Mapping[Job, str], launcher: Launcher
    ) -> StudyResult:
        directory, plan = self._directory, self._plan
        # While jobs are pending, an earlier report is stale, so none is linked.
        reports: list[Report] = []

        def update_links() -> None:
            link_results(directory, plan.get_result_links(reports, scheduler.failures))

        progress = ProgressReporter(directory, launcher.capacity, plan.jobs)
        scheduler = Scheduler(directory, launcher, progress, self._detect_divergence, update_links)
        logger.info(
            "%d of %d jobs to run before the reports, up to %d at a time, in %s",
            *(len(pending), len(plan.jobs), launcher.capacity, directory.name),
        )
        for job, message in diverged.items():
            scheduler.record_failure(job, message)
        if pending:
            update_links()
            scheduler.run(pending)
        state = self._get_state(scheduler.failures)
        for file in state.changed_inputs:
            logger.warning("%s", describe_changed_input(file))
        planned = plan.plan_reports(state)
        scheduler.run(get_pending_jobs(get_report_jobs(planned), directory.is_done))
        reports += planned
        update_links()
        written = [r for r in reports if directory.is_done(r.files["report.html"].job)]
        for report in written:
            if report.missing_results:
                logger.warning("%s lacks %s", report.name, "; ".join(report.missing_results))
        return StudyResult(
            [Path(directory.get_display_path(RESULTS_DIRECTORY), r.name) for r in written],
            [directory.describe_failure(*failure) for failure in scheduler.failures.items()],
        )

    def _get_pending_jobs(self, failures: Mapping[Job, str]) -> list[Job]:
        targets = self._plan.get_targets(self._only, failures)
        return get_pending_jobs(targets, self._directory.is_done)

    def _get_state(self, failures: Mapping[Job, str]) -> StudyState:
        directory = self._directory
        inputs = dict.fromkeys(file for job in self._plan.jobs for file in job.inputs)
        return StudyState(
            directory.is_done,
            directory.has_file,
            failures,
            [file for file in inputs if file.has_changed()],
            directory.root / RESULTS_DIRECTORY,
        )

    def _find_diverged_trainings(self) -> dict[Job, str]:
        """Check the trainings of earlier runs. They are not repeated: they would diverge again."""
        finished = filter(self._directory.has_completion_record, self._plan.systems_by_training)
        return {job: message for job in finished if (message := self._detect_divergence(job))}

    def _detect_divergence(self, job: Job) -> str | None:
        if job not in self._plan.systems_by_training:
            return None
        vocab_size = self._plan.systems_by_training[job].vocab_size
        log_path = self._directory.get_job_directory(job) / LOG_FILE
        records = read_log_records(log_path) if log_path.exists() else ()
        return detect_divergence(records, vocab_size)
