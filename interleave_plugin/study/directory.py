"""The study directory: its format version, its lock, and the state of each job."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import create_directory_atomically, open_atomic
from interleave_plugin.io.lines import PathLike
from interleave_plugin.io.locking import acquire_lock
from interleave_plugin.study.planning.jobs import Artifact, Job

FORMAT_VERSION = 1
MARKER_FILE = "interleave-study.json"
STUDY_FILE = "study.yaml"
LOG_FILE = "log"
_DONE_FILE = "done.json"
_LOG_TAIL_BYTES = 20_000
_LOCK_TIMEOUT_SECONDS = 3


def get_default_directory(study_path: PathLike) -> Path:
    """Return the directory that holds a generated `study.yaml`, or else `STUDY.study`."""
    path = Path(study_path)
    default = path.with_suffix(".study")
    is_generated = path.name == STUDY_FILE and path.with_name(MARKER_FILE).exists()
    return path.parent if is_generated and not default.exists() else default


class StudyDirectory:
    def __init__(self, path: PathLike) -> None:
        """Validate that `path` is new, empty or a study directory. Writes nothing."""
        self.name, self.root = os.fspath(path), Path(path).absolute()
        if (self.root / MARKER_FILE).exists():
            self._validate_version()
        elif self.root.exists() and (not self.root.is_dir() or any(self.root.iterdir())):
            raise InputError(
                f"{path}: exists and is not a study directory; choose another --folder"
            )

    def _validate_version(self) -> None:
        try:
            version = json.loads((self.root / MARKER_FILE).read_bytes())["format_version"]
            is_newer = version > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.get_display_path(MARKER_FILE)}: corrupt: format_version is missing"
            ) from None
        if is_newer:
            raise InputError(
                f"{self.name}: has format version {version}, and this release reads "
                f"{FORMAT_VERSION}; upgrade interleave_plugin"
            )

    def get_display_path(self, path: PathLike) -> str:
        """Return `path`, which is relative to the study directory, as the user would type it."""
        return os.path.join(self.name, path)

    @contextmanager
    def lock(self) -> Iterator[int]:
        """Create and lock the directory. Child processes that inherit the descriptor share it."""
        if not (self.root / MARKER_FILE).exists():
            with create_directory_atomically(self.root) as temporary_path:
                (temporary_path / MARKER_FILE).write_text(
                    json.dumps({"format_version": FORMAT_VERSION}) + "\n"
                )
        with (self.root / MARKER_FILE).open("r+b") as marker:
            # The jobs of a run that was just killed may still hold the lock.
            deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
            while not acquire_lock(marker.fileno()):
                if time.monotonic() > deadline:
                    raise InputError(f"{self.name}: another run, or one of its jobs, is using it")
                time.sleep(0.1)
            yield marker.fileno()

    def get_job_directory(self, job: Job) -> Path:
        return self.root / job.directory

    def has_file(self, artifact: Artifact) -> bool:
        return (self.root / artifact.path).exists()

    def has_completion_record(self, job: Job) -> bool:
        return (self.get_job_directory(job) / _DONE_FILE).exists()

    def is_done(self, job: Job) -> bool:
        """Return whether the job's completion record and primary output both exist."""
        return self.has_completion_record(job) and self.has_file(job.artifact)

    def mark_done(self, job: Job, command: Sequence[str], seconds: float) -> None:
        record = {"job": str(job), "command": command, "seconds": round(seconds, 2)}
        with open_atomic(self.get_job_directory(job) / _DONE_FILE) as stream:
            print(json.dumps(record, indent=2), file=stream)

    def read_duration(self, job: Job) -> float | None:
        """Return the seconds that the job's last attempt took, if it is done."""
        try:
            record = json.loads((self.get_job_directory(job) / _DONE_FILE).read_bytes())
            return float(record["seconds"])
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def reset_job_directory(self, job: Job) -> None:
        """Create an empty job directory, unless it holds a partial result to resume from."""
        job_directory = self.get_job_directory(job)
        if job_directory.exists() and (not job.is_resumable or self.has_completion_record(job)):
            shutil.rmtree(job_directory)
        job_directory.mkdir(parents=True, exist_ok=True)

    def remove_outputs(self, job: Job) -> None:
        """Delete the job's outputs, so that its next attempt cannot resume from them."""
        for path in (self.get_job_directory(job) / name for name in job.outputs):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def describe_failure(self, job: Job, message: str) -> str:
        log_path = job.directory / LOG_FILE
        if not (self.root / log_path).exists():
            return f"{job}: {message}"
        return f"{job}: {message} (see {self.get_display_path(log_path)})"

    def read_last_log_line(self, job: Job) -> str:
        return "".join(self.read_log_tail(job).strip().splitlines()[-1:])

    def read_log_tail(self, job: Job) -> str:
        try:
            with (self.get_job_directory(job) / LOG_FILE).open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
                return log.read().decode("utf-8", "replace")
        except FileNotFoundError:
            return ""
