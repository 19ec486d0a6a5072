"""A job is one command. Its directory is named by a hash of the command and its inputs.

Systems that need the same job therefore share it, and a changed setting invalidates only the jobs
that depend on it. Commands run in the study directory. The hashed form is a stored format.
"""

from __future__ import annotations

import hashlib
import json
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Union

from interleave_plugin.study.planning.inputs import Input

JOBS_DIRECTORY = "jobs"
# The scripts may be missing from PATH, or belong to another environment.
PROGRAMS = {
    "interleave": [sys.executable, "-m", "interleave_plugin.cli.main"],
    "fairseq-train": [sys.executable, "-m", "fairseq_cli.train"],
    "python": [sys.executable],
}
_RESUMABLE_STEPS = ("annotate", "train")
_GPU_STEPS = ("train-tagger", "annotate", "calibrate", "train", "translate", "accuracy")


class Output(NamedTuple):
    """A file or directory that the job writes."""

    name: str


class Artifact(NamedTuple):
    """An output of another job. `prefix` is for arguments of the form NAME=FILE."""

    job: Job
    name: str
    prefix: str = ""

    @property
    def path(self) -> str:
        return str(self.job.directory / self.name)


class ArgumentFile(NamedTuple):
    """The primary output of `job`, expanded into arguments as by the shell's `$(cat FILE)`."""

    job: Job


File = Union[Input, Artifact]
Argument = Union[str, Input, Output, Artifact, ArgumentFile]


@dataclass(frozen=True, eq=False)
class Job:
    step: str
    subject: str
    arguments: Sequence[Argument]
    stdout: str | None = None
    """The file that receives standard output, if that is the result."""
    workload: str = ""
    """Jobs of one step and workload are expected to take about equally long."""
    cache_key: Sequence[Argument] | None = None
    """What is hashed into the directory name, if not `arguments`."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.directory == other.directory

    def __hash__(self) -> int:
        return hash(self.directory)

    def __str__(self) -> str:
        return f"{self.step} {self.subject}"

    @property
    def is_resumable(self) -> bool:
        """Whether the command resumes from the partial output of an interrupted run."""
        return self.step in _RESUMABLE_STEPS

    @property
    def can_use_gpu(self) -> bool:
        return self.step in _GPU_STEPS

    @cached_property
    def directory(self) -> PurePosixPath:
        return PurePosixPath(
            JOBS_DIRECTORY, f"{self.step}-{hash_arguments(self.cache_key or self.arguments)}"
        )

    @cached_property
    def dependencies(self) -> list[Job]:
        jobs = (a.job for a in self.arguments if isinstance(a, (Artifact, ArgumentFile)))
        return list(dict.fromkeys(jobs))

    @property
    def inputs(self) -> list[Input]:
        return [argument for argument in self.arguments if isinstance(argument, Input)]

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs, the primary one first."""
        names = [argument.name for argument in self.arguments if isinstance(argument, Output)]
        return names if self.stdout is None else [*names, self.stdout]

    @property
    def artifact(self) -> Artifact:
        return Artifact(self, self.outputs[0])

    def get_command(self, root: Path) -> list[str]:
        """Return the command. Argument files are read from the study directory `root`."""
        command = []
        for argument in self.arguments:
            resolved = self._resolve_argument(argument)
            is_file = isinstance(argument, ArgumentFile)
            command += (root / resolved).read_text().split() if is_file else [resolved]
        return command

    def format_shell_command(self) -> str:
        command = " ".join(map(self._quote_argument, self.arguments))
        if self.stdout is None:
            return command
        return f"mkdir -p {self.directory} && {command} > {self.directory / self.stdout}"

    def _quote_argument(self, argument: Argument) -> str:
        quoted = shlex.quote(self._resolve_argument(argument))
        return f"$(cat {quoted})" if isinstance(argument, ArgumentFile) else quoted

    def _resolve_argument(self, argument: Argument) -> str:
        if isinstance(argument, Output):
            return str(self.directory / argument.name)
        if isinstance(argument, Artifact):
            return argument.prefix + argument.path
        if isinstance(argument, ArgumentFile):
            return argument.job.artifact.path
        return argument if isinstance(argument, str) else argument.path


def hash_arguments(arguments: Iterable[Argument]) -> str:
    serialized = json.dumps(list(map(_get_identity, arguments)))
    return hashlib.sha256(serialized.encode()).hexdigest()[:12]


def _get_identity(argument: Argument) -> list[str]:
    if isinstance(argument, Input):
        return ["input", argument.identity]
    if isinstance(argument, Output):
        return ["output", argument.name]
    if isinstance(argument, Artifact):
        return ["product", argument.prefix, argument.path]
    if isinstance(argument, ArgumentFile):
        return ["arguments", argument.job.artifact.path]
    return [argument]


def format_option(name: str, value: object) -> list[Argument]:
    """Return `--name value`; nothing for None and False, and the bare flag for True."""
    if value is None or isinstance(value, bool):
        return [f"--{name}"] if value else []
    if isinstance(value, (Input, Output, Artifact)):
        return [f"--{name}", value]
    # argparse would take a separate value with a leading hyphen for a flag.
    return [f"--{name}={value}"] if str(value).startswith("-") else [f"--{name}", str(value)]


def get_producer_jobs(files: Iterable[File | None]) -> list[Job]:
    return [file.job for file in files if isinstance(file, Artifact)]


def get_pending_jobs(targets: Iterable[Job], is_done: Callable[[Job], bool]) -> list[Job]:
    """Return the unfinished jobs that `targets` require, sorted topologically."""
    pending: dict[Job, None] = {}

    def visit(job: Job) -> None:
        if job not in pending and not is_done(job):
            for dependency in job.dependencies:
                visit(dependency)
            pending[job] = None

    for target in targets:
        visit(target)
    return list(pending)


def get_all_jobs(targets: Iterable[Job]) -> list[Job]:
    """Return `targets` and their transitive dependencies, sorted topologically."""
    return get_pending_jobs(targets, lambda job: False)
