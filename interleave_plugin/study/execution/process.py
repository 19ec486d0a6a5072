"""One attempt at a job: a child process, and the checks before and after it."""

from __future__ import annotations

import os
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from interleave_plugin.study.directory import LOG_FILE, StudyDirectory
from interleave_plugin.study.planning.jobs import Job

_MAX_MESSAGE_LENGTH = 400


class JobStartError(Exception):
    """The job could not be started. The message is its failure message."""


class JobProcess:
    def __init__(
        self,
        directory: StudyDirectory,
        job: Job,
        programs: Mapping[str, Sequence[str]],
        **popen_options: Any,
    ) -> None:
        """Start `job` in its existing directory. `programs` maps program names to executables.

        Raises JobStartError if an input no longer has the content that the job's name hashes.
        """
        self._directory, self._job = directory, job
        self._input_statuses = {file: file.read_statuses() for file in job.inputs}
        for file in job.inputs:
            if file.has_changed():
                raise JobStartError(f"{file.path} has changed since the study started")
        self._command = program, *arguments = job.get_command(directory.root)
        self._start_time = time.monotonic()
        job_directory = directory.get_job_directory(job)
        with ExitStack() as stack:
            output = log = stack.enter_context((job_directory / LOG_FILE).open("ab", buffering=0))
            log.write(os.fsencode(f"$ {shlex.join(self._command)}\n"))
            if job.stdout is not None:
                output = stack.enter_context((job_directory / job.stdout).open("wb", buffering=0))
            self._process = subprocess.Popen(
                [*programs[program], *arguments],
                cwd=directory.root,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                **popen_options,
            )

    def has_finished(self) -> bool:
        return self._process.poll() is not None

    def wait(self) -> int:
        """Return the exit code; a negative one is the signal that killed the process."""
        return self._process.wait()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def record_result(self) -> str | None:
        """Wait for the process. Mark the job as done and return None, or return why it failed."""
        directory, job, exit_code = self._directory, self._job, self.wait()
        for file, statuses in self._input_statuses.items():
            # Comparing content would miss a file that was edited and restored in the meantime.
            if file.read_statuses() != statuses:
                directory.remove_outputs(job)
                return f"{file.path} was modified while this job was running"
        if exit_code:
            return self._describe_exit(exit_code)
        if not directory.has_file(job.artifact):
            return f"did not write {job.artifact.name}"
        directory.mark_done(job, self._command, time.monotonic() - self._start_time)
        return None

    def _describe_exit(self, exit_code: int) -> str:
        if exit_code < 0:
            return f"killed by signal {-exit_code}"
        last_line = self._directory.read_last_log_line(self._job)
        if not last_line or last_line.startswith("$ "):
            return f"exit status {exit_code}"
        return last_line.removeprefix("interleave: error: ")[:_MAX_MESSAGE_LENGTH]
