"""Jobs on a SLURM cluster, through submitit."""

from __future__ import annotations

import logging
import shutil
import signal
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.io.locking import acquire_lock
from interleave_plugin.study.config.slurm_resources import SlurmResources
from interleave_plugin.study.directory import LOG_FILE, StudyDirectory
from interleave_plugin.study.execution.process import JobProcess, JobStartError
from interleave_plugin.study.execution.slurm_states import SlurmStateMonitor
from interleave_plugin.study.planning.jobs import PROGRAMS, Job

logger = logging.getLogger(__name__)

_DEFAULT_CAPACITY = 32
_MAX_REQUEUE_COUNT = 20
_RETRIED_STATES = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_ID_FILE = "slurm-job"
_SIGTERM_MARKER_FILE = "slurm-sigterm"
_SUBMITIT_DIRECTORY = "slurm"


def require_slurm() -> Any:
    try:
        import submitit
    except ImportError:
        raise InputError("slurm needs `pip install submitit`; or pass --local") from None
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise InputError("slurm needs sbatch and srun, which are not on PATH; or pass --local")
    if not (shutil.which("sacct") or shutil.which("squeue")):
        raise InputError("slurm needs sacct or squeue, and neither is on PATH; or pass --local")
    return submitit


def reject_submitted_jobs(directory: StudyDirectory, jobs: Iterable[Job]) -> None:
    """A local run cannot tell whether the cluster is still writing to a job's directory."""
    for job in jobs:
        if (id_file := directory.get_job_directory(job) / _ID_FILE).exists():
            path = directory.get_display_path(job.directory / _ID_FILE)
            raise InputError(
                f"{job} may still be running as SLURM job {id_file.read_text().strip()}; "
                f"run on SLURM again, or cancel it and delete {path}"
            )


@dataclass
class _RemoteTask:
    """The callable on the node. It records its own result, in case the study was killed."""

    directory: StudyDirectory
    job: Job
    programs: Mapping[str, Sequence[str]]

    def __call__(self) -> str | None:
        """Return None on success, or the failure message."""
        job_directory = self.directory.get_job_directory(self.job)
        (job_directory / _SIGTERM_MARKER_FILE).unlink(missing_ok=True)
        # submitit ignores SIGTERM, but SLURM sends it to the child process too.
        signal.signal(signal.SIGTERM, self._exit_without_result)
        with (job_directory / LOG_FILE).open("ab") as log:
            # An earlier attempt may still be writing to this directory.
            while not acquire_lock(log.fileno()):
                time.sleep(1)
            return None if self.directory.is_done(self.job) else self._run_process(log.fileno())

    def _run_process(self, lock_descriptor: int) -> str | None:
        try:
            process = JobProcess(
                self.directory, self.job, self.programs, pass_fds=[lock_descriptor]
            )
        except JobStartError as error:
            return str(error)
        try:
            if -process.wait() in (signal.SIGTERM, signal.SIGUSR2):
                self._exit_without_result()
            return process.record_result()
        finally:
            process.stop()

    def _exit_without_result(self, *_: object) -> NoReturn:
        """Leave the job to be requeued, by SLURM or else by the study.

        It cannot requeue itself, because `scancel` sends the same signal as preemption.
        """
        (self.directory.get_job_directory(self.job) / _SIGTERM_MARKER_FILE).touch()
        sys.exit(128 + signal.SIGTERM)

    def checkpoint(self) -> Any:
        """Called by submitit shortly before the time limit, to requeue the job."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class SlurmLauncher:
    poll_interval_seconds = 2.0

    def __init__(
        self, directory: StudyDirectory, resources: SlurmResources, capacity: int | None
    ) -> None:
        self._submitit = require_slurm()
        self._resources, self._submitit_directory = resources, directory.root / _SUBMITIT_DIRECTORY
        self.directory, self.capacity = directory, capacity or _DEFAULT_CAPACITY
        clusters = (each.get("additional_parameters", {}).get("clusters") for each in resources)
        self.monitor = SlurmStateMonitor(set(filter(None, clusters)))

    def has_free_slot(self) -> bool:
        return True

    def start(self, job: Job) -> _SlurmJobHandle:
        """Submit `job`, or reattach to the SLURM job that a killed study submitted for it."""
        id_file = self.directory.get_job_directory(job) / _ID_FILE
        if not id_file.exists():
            return _SlurmJobHandle(self, job, self.submit(job))
        slurm_job = self._submitit.SlurmJob(self._submitit_directory, id_file.read_text().strip())
        return _SlurmJobHandle(self, job, slurm_job, is_reattached=True)

    def submit(self, job: Job) -> Any:
        """Return submitit's handle of a new SLURM job. Raises JobStartError."""
        self.directory.reset_job_directory(job)
        executor = self._submitit.SlurmExecutor(
            self._submitit_directory, max_num_timeout=_MAX_REQUEUE_COUNT
        )
        resources = self._resources.with_gpu if job.can_use_gpu else self._resources.without_gpu
        executor.update_parameters(job_name=job.directory.name, **resources)
        try:
            slurm_job = executor.submit(_RemoteTask(self.directory, job, PROGRAMS))
        except self._submitit.core.utils.FailedJobError as error:
            message = " ".join(str(error).split())
            raise JobStartError(f"sbatch rejected the job: {message}") from None
        with open_atomic(self.directory.get_job_directory(job) / _ID_FILE) as id_file:
            print(slurm_job.job_id, file=id_file)
        return slurm_job


class _SlurmJobHandle:
    """A job on the cluster, across resubmissions."""

    def __init__(
        self, launcher: SlurmLauncher, job: Job, slurm_job: Any, is_reattached: bool = False
    ) -> None:
        self._launcher, self._job, self._slurm_job = launcher, job, slurm_job
        self._job_directory = launcher.directory.get_job_directory(job)
        self._is_reattached, self._resubmission_count = is_reattached, 0
        self._failure: str | None = None

    def has_finished(self) -> bool:
        launcher, job_id = self._launcher, self._slurm_job.job_id
        state = None
        if not self._slurm_job.paths.result_pickle.exists():
            state = launcher.monitor.get_final_state(job_id)
            if state is None:
                return False
        self._release()
        if launcher.directory.is_done(self._job):
            return True
        failure = self._read_failure(state)
        if not self._should_resubmit(state):
            self._failure = failure
            return True
        logger.info("%s: %s; submitting it again", self._job, failure)
        self._is_reattached = False
        self._resubmission_count += 1
        try:
            self._slurm_job = launcher.submit(self._job)
        except JobStartError as error:
            self._failure = str(error)
        return self._failure is not None

    def record_result(self) -> str | None:
        return self._failure

    def stop(self) -> None:
        self._slurm_job.cancel(check=False)
        self._release()

    def _read_failure(self, state: str | None) -> str:
        slurm_job = self._slurm_job
        if slurm_job.paths.result_pickle.exists() and slurm_job.exception() is None:
            return slurm_job.result() or "its output has been deleted"
        return (
            f"SLURM job {slurm_job.job_id} ended early ({state or 'submitit raised an error'}); "
            f"logs in {self._launcher.directory.get_display_path(_SUBMITIT_DIRECTORY)}"
        )

    def _should_resubmit(self, state: str | None) -> bool:
        # A job that exits during its preemption grace time may be recorded as FAILED.
        was_terminated = (self._job_directory / _SIGTERM_MARKER_FILE).exists()
        was_preempted = state in _RETRIED_STATES or (was_terminated and state != "CANCELLED")
        # Every run of the study retries the jobs that an earlier run left failed.
        is_retried = was_preempted or self._is_reattached
        return is_retried and self._resubmission_count < _MAX_REQUEUE_COUNT

    def _release(self) -> None:
        self._launcher.monitor.unwatch(self._slurm_job.job_id)
        (self._job_directory / _ID_FILE).unlink(missing_ok=True)
