"""Start each job when its dependencies are done. A failure cancels only its dependents."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from interleave_plugin.study.directory import StudyDirectory
from interleave_plugin.study.execution.process import JobStartError
from interleave_plugin.study.execution.progress import ProgressReporter
from interleave_plugin.study.planning.jobs import Job

logger = logging.getLogger(__name__)


class JobHandle(Protocol):
    def has_finished(self) -> bool: ...

    def record_result(self) -> str | None:
        """Record the finished job as done and return None, or return the failure message."""

    def stop(self) -> None: ...


class Launcher(Protocol):
    capacity: int
    poll_interval_seconds: float

    def has_free_slot(self) -> bool:
        """Whether a job may start, given that fewer than `capacity` are running."""

    def start(self, job: Job) -> JobHandle:
        """Start `job`, or raise JobStartError."""


class Scheduler:
    def __init__(
        self,
        directory: StudyDirectory,
        launcher: Launcher,
        progress: ProgressReporter,
        validate_result: Callable[[Job], str | None],
        on_change: Callable[[], None],
    ) -> None:
        """`validate_result` returns a failure message for a finished job with an invalid result."""
        self._directory, self._launcher, self._progress = directory, launcher, progress
        self._validate_result, self._on_change = validate_result, on_change
        self._waiting: dict[Job, None] = {}
        self._running: dict[Job, JobHandle] = {}
        self.failures: dict[Job, str] = {}

    def run(self, jobs: Sequence[Job]) -> None:
        """Run `jobs`, which must be sorted topologically, higher priority first."""
        self._waiting = dict.fromkeys(jobs)
        self._progress.add_jobs(jobs)
        try:
            self._start_ready_jobs()
            while self._running:
                time.sleep(self._launcher.poll_interval_seconds)
                if finished_jobs := [
                    job for job, handle in self._running.items() if handle.has_finished()
                ]:
                    for job in finished_jobs:
                        self._handle_result(job, self._running.pop(job).record_result())
                    self._start_ready_jobs()
                if self._progress.poll() or finished_jobs:
                    self._on_change()
        finally:
            while self._running:
                self._running.popitem()[1].stop()

    def _start_ready_jobs(self) -> None:
        for job in list(self._waiting):
            if len(self._running) == self._launcher.capacity or not self._launcher.has_free_slot():
                return
            if job in self._waiting and not any(
                dependency in self._waiting or dependency in self._running
                for dependency in job.dependencies
            ):
                del self._waiting[job]
                self._start_job(job)

    def _start_job(self, job: Job) -> None:
        try:
            self._running[job] = self._launcher.start(job)
        except JobStartError as error:
            self.record_failure(job, str(error))
        else:
            self._progress.on_job_started(job)

    def _handle_result(self, job: Job, failure: str | None) -> None:
        if message := failure or self._validate_result(job):
            self.record_failure(job, message)
        else:
            self._progress.on_job_finished(job)

    def record_failure(self, job: Job, message: str) -> None:
        """Log the failure of `job`, and cancel the waiting jobs that depend on it."""
        self.failures[job] = message
        cancelled = {job}
        for other in list(self._waiting):
            if not cancelled.isdisjoint(other.dependencies):
                cancelled.add(other)
                del self._waiting[other]
        self._progress.cancel_jobs(cancelled)
        logger.warning("Failed: %s", self._directory.describe_failure(job, message))
