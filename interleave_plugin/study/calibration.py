"""Time a short training, and write the `fairseq-train` flags that fit one into a time budget."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.study.planning.jobs import PROGRAMS

TRIAL_COUNT_VARIABLE = "INTERLEAVE_TRAININGS_PER_DEVICE"
"""How many trials to run at once, so that the timed one shares its device as a training will."""
_BUDGET_FRACTION = 0.9
_TRIAL_FRACTION = 0.05
_MAX_TRIAL_SECONDS = 45
# On a GPU, the first few hundred updates capture CUDA graphs and are many times slower.
_MIN_GPU_UPDATES = 1200
_MAX_GPU_TRIAL_FACTOR = 5
_MAX_WARMUP_FRACTION = 0.2
_NO_UPDATE_LIMIT = 10**9
_UPDATE_MARKER = "| train_inner |"
_GPU_MARKER = "CUDA enviro"


class TrainingSpeed(NamedTuple):
    startup_seconds: float
    """Includes the extra time of the first, slower updates."""
    seconds_per_update: float


def estimate_speed(update_times: Sequence[float]) -> TrainingSpeed:
    """Estimate the speed from each update's end time, in seconds since the process started."""
    # The first updates include one-time allocation, kernel selection and graph capture.
    skipped_count = (len(update_times) - 1) // 2
    timed_count = len(update_times) - 1 - skipped_count
    if not timed_count:
        return TrainingSpeed(0, update_times[0])
    seconds_per_update = (update_times[-1] - update_times[skipped_count]) / timed_count
    startup_seconds = update_times[skipped_count] - (skipped_count + 1) * seconds_per_update
    return TrainingSpeed(max(0, startup_seconds), max(1e-6, seconds_per_update))


def compute_update_count(speed: TrainingSpeed, hours: float) -> int:
    """Return how many updates fit into `hours`, at least one."""
    seconds = _BUDGET_FRACTION * hours * 3600 - speed.startup_seconds
    return max(1, int(seconds / speed.seconds_per_update))


def collect_update_times(log: Iterable[tuple[float, str]], seconds: float) -> list[float]:
    """Return the times of the updates in `log`, which has a time for each line.

    Reading stops `seconds` after the first update or, on a GPU, up to five times as late.
    """
    update_times: list[float] = []
    min_update_count = 0
    for line_time, line in log:
        if _GPU_MARKER in line:
            min_update_count = _MIN_GPU_UPDATES
        if _UPDATE_MARKER in line:
            update_times.append(line_time)
            factor = _MAX_GPU_TRIAL_FACTOR if len(update_times) < min_update_count else 1
            if line_time - update_times[0] >= factor * seconds:
                break
    return update_times


def _run_trials(arguments: Sequence[str], save_directory: str, seconds: float) -> list[float]:
    """Run concurrent trials of `fairseq-train`, and time the first. Exits if one fails."""
    command = [
        *(*PROGRAMS["fairseq-train"], *arguments, "--log-format", "simple", "--log-interval", "1"),
        # This ends a trial that outlives this process.
        *("--stop-time-hours", f"{_MAX_GPU_TRIAL_FACTOR * _MAX_TRIAL_SECONDS * 2 / 3600:.9f}"),
    ]
    start_time = time.monotonic()

    def read_log(process: subprocess.Popen[str]) -> Iterator[tuple[float, str]]:
        for line in process.stdout or ():
            sys.stderr.write(line)
            yield time.monotonic() - start_time, line
        process.wait()

    with ExitStack() as stack:
        trials = []
        for index in range(int(os.environ.get(TRIAL_COUNT_VARIABLE, 1))):
            trial = subprocess.Popen(
                [*command, "--save-dir", os.path.join(save_directory, str(index))],
                stdout=subprocess.DEVNULL if index else subprocess.PIPE,
                stderr=None if index else subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            trials.append(stack.enter_context(trial))
            stack.callback(trial.terminate)
        update_times = collect_update_times(read_log(trials[0]), seconds)
        for exit_code in filter(None, [trial.poll() for trial in trials]):
            sys.exit(1 if exit_code > 0 else f"killed by signal {-exit_code}")
    if not update_times:
        sys.exit("fairseq-train made no update")
    return update_times


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, required=True, help="the budget of one training")
    parser.add_argument("-o", "--output", required=True, help="the file for the flags")
    parser.add_argument("--save-dir", required=True, help="a new directory, removed afterwards")
    parser.add_argument("--max-update", type=int, help="an upper bound on the result")
    parser.add_argument("--warmup-updates", type=int, help="shortened for a short training")
    parser.add_argument("arguments", nargs="+", help="fairseq-train's, after --")
    args = parser.parse_args(argv)
    update_limit = args.max_update or _NO_UPDATE_LIMIT
    trial_seconds = min(_MAX_TRIAL_SECONDS, _TRIAL_FRACTION * args.hours * 3600)
    # Checkpoints are saved as usual, since that takes much of a short epoch on a GPU.
    arguments = [*args.arguments, "--max-update", str(update_limit)]
    os.makedirs(args.save_dir)
    try:
        speed = estimate_speed(_run_trials(arguments, args.save_dir, trial_seconds))
    finally:
        shutil.rmtree(args.save_dir, ignore_errors=True)
    update_count = min(update_limit, compute_update_count(speed, args.hours))
    with open_atomic(args.output) as stream:
        print("--max-update", update_count, file=stream)
        if args.warmup_updates:
            warmup_count = max(1, int(_MAX_WARMUP_FRACTION * update_count))
            print("--warmup-updates", min(args.warmup_updates, warmup_count), file=stream)
    print(
        f"at most {update_count:,} updates of {speed.seconds_per_update:.3g} s "
        f"fit into {args.hours:g} h",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
