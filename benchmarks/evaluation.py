"""Time `score`, `errors` and `report` at several sizes, as whole processes.

    python benchmarks/evaluation.py REF.conllu BASELINE.conllu SYSTEM.conllu

The files' sentences are repeated to each size. Every repetition gives its words a suffix of its
own, so that caches gain nothing from it.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from interleave_plugin.corpus.formats.conllu import format_conllu, read_conllu
from interleave_plugin.corpus.sentence import Sentence


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    megabytes: float


def write_resized(source: Path, target: Path, size: int) -> Path:
    sentences = list(read_conllu(source))
    with target.open("w", encoding="utf-8") as stream:
        for index in range(size):
            repetition, source_index = divmod(index, len(sentences))
            suffix = chr(ord("a") + repetition % 26) if repetition else ""
            words = [
                word._replace(form=word.form + suffix) if len(word.form) > 4 else word
                for word in sentences[source_index].words or ()
            ]
            stream.write(format_conllu(Sentence.from_words(words), index + 1))
    return target


def measure_cost(arguments: Sequence[str | Path]) -> Cost:
    command = [sys.executable, "-m", "interleave_plugin.cli.main", *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(cpu_seconds, time.perf_counter() - start, usage.ru_maxrss / 1024)


def print_costs(sources: Sequence[Path], size: int, repeats: int, directory: Path) -> None:
    reference, baseline, system = (
        write_resized(source, directory / f"{number}.conllu", size)
        for number, source in enumerate(sources)
    )
    cases: dict[str, list[str | Path]] = {
        "`score`, two systems": ["score", baseline, system],
        "`score --metrics beer`, one system": ["score", baseline, "--metrics", "beer"],
        "`errors`, one system": ["errors", baseline],
        "`errors`, two systems": ["errors", baseline, system],
        "`report`, two systems": ["report", baseline, system, "-o", directory / "report.html"],
    }
    for title, arguments in cases.items():
        cost = min(measure_cost([*arguments, "--ref", reference]) for _ in range(repeats))
        print("| {} | {:,} | {:.2f} | {:.2f} | {:.0f} |".format(title, size, *cost), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=3, type=Path, metavar="CONLLU")
    parser.add_argument("--sizes", nargs="+", type=int, default=[2_000, 20_000])
    parser.add_argument("--repeats", type=int, default=3, help="the fastest is reported")
    args = parser.parse_args()
    print("| Command | Sentences | CPU s | Wall s | Peak MB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        for size in args.sizes:
            print_costs(args.files, size, args.repeats, Path(directory))


if __name__ == "__main__":
    main()
