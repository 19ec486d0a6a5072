"""Mocks of the commands of a study, which take milliseconds and record each call.

A call whose arguments hold the text of the file `fail` fails. One whose arguments hold the text of
`hold` waits until that file is gone. Both files, and `calls`, are next to the study directory.
A training with `--lr 3` logs a diverged loss and exits with status 0.

The mocks avoid json and pathlib, whose imports would take most of their time.
"""

import fcntl
import os
import sys
import time
from itertools import takewhile

DIRECTORY_FLAGS = ("--destdir", "--save-dir", "--export")
RECORDED_VARIABLES = ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "INTERLEAVE_TRAININGS_PER_DEVICE")
STEPS_BY_MODULE = {
    "interleave_plugin.study.calibration": "calibrate",
    "interleave_plugin.study.monolingual": "filter",
    "interleave_plugin.study.synthetic_pairs": "filter",
}


def install_mocks(patch):
    from interleave_plugin.study import running
    from interleave_plugin.study.execution import local, slurm, slurm_states
    from interleave_plugin.study.planning import jobs

    for program in ("interleave", "fairseq-train", "python"):
        patch.setitem(jobs.PROGRAMS, program, [sys.executable, "-S", __file__, program])
    patch.setattr(running, "validate_flags", lambda system: None)
    patch.setattr(local, "get_visible_gpus", list)
    patch.setattr(local.LocalLauncher, "poll_interval_seconds", 0.005)
    patch.setattr(slurm.SlurmLauncher, "poll_interval_seconds", 0.02)
    patch.setattr(slurm_states.SlurmStateMonitor, "query_interval_seconds", 0.2)


def matches_control_file(control, arguments):
    try:
        with open(f"../{control}") as file:
            return file.read() in " ".join(arguments)
    except FileNotFoundError:
        return False


def write_text(path, text):
    with open(path, "w") as file:
        file.write(text)


def run_mock_command(arguments):
    steps = {"fairseq-train": "train", "python": STEPS_BY_MODULE.get(arguments[2])}
    step = steps.get(arguments[0], arguments[1])
    options = dict(zip(arguments, arguments[1:]))
    output_flags = (*DIRECTORY_FLAGS, "-o", *(["--decoding-report"] if step == "translate" else []))
    outputs = {flag: options[flag] for flag in output_flags if flag in options}
    if step == "filter":
        paths = takewhile(lambda word: word[0] != "-", arguments[arguments.index("-o") + 1 :])
        outputs = {path: path for path in paths}
    for path in (argument.rpartition("=")[2] for argument in arguments):
        is_input = path.startswith("jobs/") and path not in outputs.values()
        if is_input and not os.path.exists(path):
            sys.exit(f"{path} is missing")
    for directory in (outputs.pop(flag) for flag in DIRECTORY_FLAGS if flag in outputs):
        content = "resumed" if os.path.exists(directory) else "new"
        os.makedirs(directory, exist_ok=step == "train")
        for name in ("checkpoint_best.pt", "scores.md", "summary.txt", "sentencepiece.model"):
            write_text(f"{directory}/{name}", content if name.endswith(".pt") else f"mock {name}")
    environment = {name: os.environ.get(name) for name in RECORDED_VARIABLES}
    with open("../alive", "a") as alive, open("../calls", "a", buffering=1) as calls:
        fcntl.flock(alive, fcntl.LOCK_SH)
        calls.write(ascii({"step": step, "arguments": arguments, **environment}) + "\n")
        while matches_control_file("hold", arguments):
            time.sleep(0.02)
    if matches_control_file("fail", arguments):
        sys.exit("the mock was told to fail")
    if step == "train":
        loss = 102 if options["--lr"] == "3" else 5
        print(f"date | INFO | train | epoch 001 | loss {loss} | nll_loss {loss} | num_updates 9")
    for path in outputs.values():
        write_text(path, f"--max-update {os.getpid()}" if step == "calibrate" else "made")


if __name__ == "__main__":
    if sys.argv[1] == "python" and sys.argv[3] not in STEPS_BY_MODULE:
        os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
    if sys.argv[1] == "run":
        import pytest

        from interleave_plugin.cli.main import main

        install_mocks(pytest.MonkeyPatch())
        sys.exit(main())
    run_mock_command(sys.argv[1:])
