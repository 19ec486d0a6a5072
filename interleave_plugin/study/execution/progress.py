"""Progress messages, with the remaining time estimated from job durations and training logs."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

from tqdm import tqdm

from interleave_plugin.study.directory import StudyDirectory
from interleave_plugin.study.planning.jobs import Job
from interleave_plugin.study.training_log import TrainingLimits, parse_training_progress

logger = logging.getLogger(__name__)
_LOG_POLL_INTERVAL_SECONDS = 5
_STATUS_INTERVAL_SECONDS = 60


@dataclass
class _RateEstimator:
    """A training's rate, from (time, fraction) samples. Excludes queueing and earlier attempts."""

    start_time: float
    first: tuple[float, float] | None = None
    latest: tuple[float, float] | None = None

    def add_sample(self, now: float, fraction: float) -> None:
        if self.first is None or fraction < self.first[1]:
            self.first = self.latest = (now, fraction)
        elif self.latest and fraction != self.latest[1]:
            self.latest = (now, fraction)

    @property
    def fraction(self) -> float:
        return self.latest[1] if self.latest else 0.0

    @property
    def total_seconds(self) -> float | None:
        if self.first and self.latest and self.latest[1] > self.first[1]:
            return (self.latest[0] - self.first[0]) / (self.latest[1] - self.first[1])
        return None


class ProgressReporter:
    def __init__(
        self,
        directory: StudyDirectory,
        capacity: int,
        known_jobs: Iterable[Job],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """The durations of the finished `known_jobs` give the initial estimates."""
        self._directory, self._capacity, self._clock = directory, capacity, clock
        self._durations = {
            job: s for job in known_jobs if (s := directory.read_duration(job)) is not None
        }
        self._unfinished: set[Job] = set()
        self._running: dict[Job, _RateEstimator] = {}
        self._finished_count = 0
        self._last_poll_time = self._last_status_time = clock()

    def add_jobs(self, jobs: Iterable[Job]) -> None:
        self._unfinished.update(jobs)

    def on_job_started(self, job: Job) -> None:
        self._running[job] = _RateEstimator(self._clock())

    def on_job_finished(self, job: Job) -> None:
        self._durations[job] = seconds = self._directory.read_duration(job) or 0.0
        self._finished_count += 1
        self.cancel_jobs([job])
        event = f"{job} took {tqdm.format_interval(seconds)}"
        if job.step in ("calibrate", "filter"):
            event += f": {self._directory.read_last_log_line(job)}"
        self._log_status(event)

    def cancel_jobs(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._unfinished.discard(job)
            self._running.pop(job, None)

    def poll(self) -> bool:
        """Read the training logs. Return whether a status line was logged."""
        now = self._clock()
        if now - self._last_poll_time >= _LOG_POLL_INTERVAL_SECONDS:
            self._last_poll_time = now
            for job, estimator in self._running.items():
                if job.step == "train" and (fraction := self._read_training_progress(job)):
                    estimator.add_sample(now, fraction)
        if now - self._last_status_time < _STATUS_INTERVAL_SECONDS or not self._running:
            return False
        names = [
            f"{job} {estimator.fraction:.0%}" if estimator.fraction else str(job)
            for job, estimator in self._running.items()
        ]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        self._log_status(f"running {', '.join(names[:3])}{more}")
        return True

    def estimate_remaining_seconds(self) -> float | None:
        """Return None until a training rate is known. Steps with no timing yet are excluded."""
        estimates = {job: estimator.total_seconds for job, estimator in self._running.items()}
        samples = defaultdict(list)
        for job, seconds in {**estimates, **self._durations}.items():
            if seconds is not None:
                samples[job.step, job.workload].append(seconds)
                samples[job.step, "any"].append(seconds)
        remaining = []
        for job in self._unfinished:
            similar = samples[job.step, job.workload] or samples[job.step, "any"]
            if similar:
                remaining.append(
                    self._estimate_job_seconds(job, estimates.get(job) or fmean(similar))
                )
            elif job.step == "train":
                return None
        return max(sum(remaining) / self._capacity, *remaining) if remaining else None

    def _read_training_progress(self, job: Job) -> float | None:
        limits = TrainingLimits.from_command(job.get_command(self._directory.root))
        return parse_training_progress(self._directory.read_log_tail(job), limits)

    def _estimate_job_seconds(self, job: Job, total_seconds: float) -> float:
        estimator = self._running.get(job)
        if estimator is None:
            return total_seconds
        sample_time, fraction = estimator.latest or (estimator.start_time, 0.0)
        return max(0.0, total_seconds * (1 - fraction) - (self._clock() - sample_time))

    def _log_status(self, event: str) -> None:
        self._last_status_time = self._clock()
        state = f"{self._finished_count}/{self._finished_count + len(self._unfinished)}"
        if self._unfinished:
            seconds = self.estimate_remaining_seconds()
            estimate = "?" if seconds is None else f"about {tqdm.format_interval(seconds)}"
            state += f", {estimate} left"
        logger.info("[%s] %s", state, event)
