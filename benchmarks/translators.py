"""Times `Translator` and CTranslate2, each in a process of its own and without loading."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from timing import run_command

import interleave_plugin


class Job(NamedTuple):
    text: Path
    settings: dict[str, Any]
    """Keyword arguments of the translator, and for CTranslate2 also `batch_size`."""
    is_batched: bool = True
    """If False, each line is a call of its own."""


class JobResult(NamedTuple):
    lines_per_second: float
    outputs: list[str]


def time_jobs(model: Path, jobs: Sequence[Job]) -> list[JobResult]:
    """Run `jobs` on `model`: a checkpoint, or an exported directory for CTranslate2."""
    output = run_command("python", __file__, model, json.dumps(jobs, default=str)).output
    results = (line for line in output.splitlines() if line.startswith("["))
    return [JobResult(*json.loads(line)) for line in results]


def _run_job(model: Path, job: Job) -> JobResult:
    settings = dict(job.settings)
    if model.is_dir():
        options = {"batch_size": settings.pop("batch_size")}
        translator = interleave_plugin.ExportedTranslator(model, **settings)
    else:
        options, translator = {}, interleave_plugin.Translator(model, **settings)
    lines = Path(job.text).read_text(encoding="utf-8").splitlines()
    calls = [lines] if job.is_batched else [[line] for line in lines]
    start = time.perf_counter()
    outputs = [output for call in calls for output in translator.translate(call, **options)]
    return JobResult(len(lines) / (time.perf_counter() - start), outputs)


if __name__ == "__main__":
    for fields in json.loads(sys.argv[2]):
        print(json.dumps(_run_job(Path(sys.argv[1]), Job(*fields))), flush=True)
