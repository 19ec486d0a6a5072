"""Run jobs concurrently on this machine's GPUs, or else one per core."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple

from interleave_plugin.corpus.tagging.workers import count_usable_cores
from interleave_plugin.study.calibration import TRIAL_COUNT_VARIABLE
from interleave_plugin.study.config.systems import System
from interleave_plugin.study.directory import StudyDirectory
from interleave_plugin.study.execution.gpus import choose_jobs_per_gpu, get_visible_gpus
from interleave_plugin.study.execution.process import JobProcess
from interleave_plugin.study.planning.jobs import PROGRAMS, Job

_PR_SET_PDEATHSIG = 1
_TRAINING_STEPS = ("calibrate", "train")


class _RunningJob(NamedTuple):
    job: Job
    process: JobProcess
    gpu: str | None
    slot_count: int
    """1, except for a calibration, which runs that many trial trainings."""


class LocalLauncher:
    poll_interval_seconds = 0.05

    def __init__(
        self,
        directory: StudyDirectory,
        lock_descriptor: int,
        pending: Sequence[Job],
        systems: Sequence[System],
        capacity: int | None,
    ) -> None:
        """Run up to `capacity` of the `pending` jobs at a time.

        A `capacity` of None is chosen by the hardware and the size of the study's `systems`.
        """
        self._directory, self._lock_descriptor = directory, lock_descriptor
        self._gpus, self._core_count = get_visible_gpus(), count_usable_cores()
        if capacity is None and self._gpus:
            capacity = len(self._gpus) * choose_jobs_per_gpu(self._gpus, self._core_count, systems)
        self.capacity = capacity or self._core_count
        training_count = sum(job.step == "train" for job in pending)
        self._concurrent_trainings = max(1, min(self.capacity, training_count))
        self._running: list[_RunningJob] = []

    def has_free_slot(self) -> bool:
        self._running = [each for each in self._running if not each.process.has_finished()]
        return sum(each.slot_count for each in self._running) < self.capacity

    def start(self, job: Job) -> JobProcess:
        gpu = min(self._gpus, key=self._get_gpu_load, default=None)
        slot_count = self._count_trials(gpu) if job.step == "calibrate" else 1
        self._directory.reset_job_directory(job)
        process = JobProcess(
            self._directory,
            job,
            PROGRAMS,
            env=self._build_environment(job, gpu, slot_count),
            pass_fds=[self._lock_descriptor],
            preexec_fn=_set_parent_death_signal if sys.platform == "linux" else None,
        )
        self._running.append(_RunningJob(job, process, gpu, slot_count))
        return process

    def _get_gpu_load(self, gpu: str | None) -> tuple[int, int]:
        """Return the slots on `gpu` of the jobs that can use it, and of the trainings alone."""
        users = [each for each in self._running if each.gpu == gpu and each.job.can_use_gpu]
        trainings = [each for each in users if each.job.step in _TRAINING_STEPS]
        return sum(each.slot_count for each in users), sum(each.slot_count for each in trainings)

    def _count_trials(self, gpu: str | None) -> int:
        """Return how many trials load the device as the trainings will, given the running jobs."""
        if gpu is None and self._concurrent_trainings <= self._core_count:
            return 1
        trainings_per_device = -(-self._concurrent_trainings // max(1, len(self._gpus)))
        return max(1, trainings_per_device - self._get_gpu_load(gpu)[0])

    def _build_environment(self, job: Job, gpu: str | None, slot_count: int) -> dict[str, str]:
        # A study with fewer trainings than cores divides the idle cores among them.
        is_training = job.step in _TRAINING_STEPS
        concurrent_jobs = self._concurrent_trainings if is_training else self.capacity
        thread_count = str(max(1, self._core_count // concurrent_jobs))
        environment = {
            **os.environ,
            "OMP_NUM_THREADS": thread_count,
            "MKL_NUM_THREADS": thread_count,
        }
        if job.step == "calibrate":
            environment[TRIAL_COUNT_VARIABLE] = str(slot_count)
        if gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = gpu
        return environment


def _set_parent_death_signal() -> None:
    """Have the kernel kill this child process when the study's process exits."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
