"""Running a command, and reading its speed and memory."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PLUGIN = ["--user-dir", Path(__file__).parents[1] / "interleave_plugin"]
INTERLEAVED = [*PLUGIN, "--task", "interleaved_translation"]
# A process inherits its parent's peak memory, so a small one stands in between.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


class CommandResult(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    @property
    def sentences_per_second(self) -> float:
        """As `fairseq-generate` reports it, without loading."""
        return float(re.findall(r"\(([\d.]+) sentences/s", self.output)[-1])

    @property
    def bleu(self) -> float:
        return float(re.findall(r"BLEU4? = ([\d.]+)", self.output)[-1])

    @property
    def last_interval(self) -> dict[str, float]:
        """What `fairseq-train` logged last, so that the first updates do not count."""
        logged = json.loads(re.findall(r"train_inner \| (\{.*)", self.output)[-1])
        return {key: float(logged[key]) for key in ("wps", "wpb", "bsz")}

    @property
    def tokens_per_second(self) -> float:
        return self.last_interval["wps"]

    @property
    def trained_sentences_per_second(self) -> float:
        logged = self.last_interval
        return logged["wps"] / logged["wpb"] * logged["bsz"]


def run_command(program: str | Path, *arguments: object) -> CommandResult:
    """Time a whole process. A bare name is a program of this environment."""
    process = start_command(program, *arguments)
    return parse_result(process, process.communicate()[0])


def start_command(
    program: str | Path, *arguments: object, start_new_session: bool = False
) -> subprocess.Popen[str]:
    """Start a process whose `stdout` has both of its output streams."""
    command = [str(Path(sys.executable).parent / program), *map(str, arguments)]
    return subprocess.Popen(
        [sys.executable, "-Sc", _LAUNCHER, *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=start_new_session,
    )


def parse_result(process: subprocess.Popen[str], output: str) -> CommandResult:
    """Wait for a process of `start_command` that has printed `output`. Exit if it has failed."""
    if process.wait():
        sys.exit(f"{' '.join(process.args[3:])}\n{output[-3000:]}")
    output, seconds, peak = output.rsplit(" ", 2)
    return CommandResult(
        float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3), output
    )


class Measurement(NamedTuple):
    workload: str
    unit: str
    baseline_name: str
    baseline: float
    ours: float

    @property
    def gain(self) -> float:
        lower_is_better = self.unit in ("s", "MB")
        return self.baseline / self.ours if lower_is_better else self.ours / self.baseline


def format_row(repeats: Sequence[Measurement]) -> list[str]:
    """The repeat with the median gain, or the lower of two, and the range of all."""
    ranked = sorted(repeats, key=lambda row: row.gain)
    row = ranked[(len(ranked) - 1) // 2]
    figures = (f"{x:,.{0 if x >= 100 else 1}f}" for x in (row.baseline, row.ours))
    gain_range = f"{ranked[0].gain:.2f}-{ranked[-1].gain:.2f}" if len(ranked) > 1 else ""
    return [row.workload, row.unit, row.baseline_name, *figures, f"{row.gain:.2f}x", gain_range]
