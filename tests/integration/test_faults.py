"""Kills, full disks and untrusted checkpoints, under training and `translate`."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from support.commands import generate, get_error_message, run_unchecked
from support.model_builders import load_weights
from support.trained_models import TRANSFORMER, get_training_flags, train

from interleave_plugin.vocabulary.manifest import TASK_STATE_KEY

INTERLEAVE = Path(sys.executable).with_name("interleave")


def limit_file_size(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def signal_on_new_file(directory, pattern, delay, signal_number):
    """Send `signal_number` to this process `delay` seconds after a new file matches `pattern`."""
    existing_paths = set(directory.glob(pattern))

    def wait_and_signal():
        while not set(directory.glob(pattern)) - existing_paths:
            time.sleep(0.0005)
        time.sleep(delay)
        os.kill(os.getpid(), signal_number)

    threading.Thread(target=wait_and_signal, daemon=True).start()


def test_training_killed_while_it_saves_ends_as_an_uninterrupted_run(untagged_data, tmp_path):
    flags = [*TRANSFORMER, "--dropout", 0.1, "--max-update", 24, "--save-interval-updates", 2]
    uninterrupted = train(untagged_data, tmp_path / "uninterrupted", *flags)
    directory, rng = tmp_path / "killed", random.Random(1)
    arguments = get_training_flags(untagged_data, directory, *flags)
    for _ in range(4):
        kill = partial(
            signal_on_new_file,
            directory,
            "checkpoint_1_*.pt",
            rng.uniform(0, 0.004),
            signal.SIGKILL,
        )
        assert run_unchecked("fairseq-train", *arguments, prepare=kill).code == -signal.SIGKILL
        assert all(map(load_weights, directory.glob("*.pt")))
    resumed = train(untagged_data, directory, *flags)
    torch.testing.assert_close(
        load_weights(resumed.checkpoint), load_weights(uninterrupted.checkpoint), rtol=0, atol=0
    )


def test_a_full_disk_keeps_the_older_checkpoint(untagged, tmp_path):
    shutil.copy(untagged.checkpoint, tmp_path)
    updates = torch.load(untagged.checkpoint)["optimizer_history"][-1]["num_updates"]
    arguments = get_training_flags(
        untagged.data, tmp_path, *TRANSFORMER, "--max-update", updates + 1
    )
    assert (
        run_unchecked("fairseq-train", *arguments, prepare=partial(limit_file_size, 500_000)).code
        == 1
    )
    assert [path.name for path in tmp_path.glob("*.pt")] == ["checkpoint_last.pt"]
    assert (tmp_path / "checkpoint_last.pt").read_bytes() == untagged.checkpoint.read_bytes()


def test_a_failed_copy_keeps_the_older_checkpoint(tmp_path, monkeypatch):
    from fairseq.file_io import PathManager

    def copy_partially(source, target):
        Path(target).write_text("ne")
        raise OSError("No space left on device")

    (tmp_path / "best").write_text("newer")
    (tmp_path / "last").write_text("older")
    monkeypatch.setattr(shutil, "copyfile", copy_partially)
    with pytest.raises(OSError, match="No space"):
        PathManager.copy(str(tmp_path / "best"), str(tmp_path / "last"), overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "best": "newer",
        "last": "older",
    }


@pytest.mark.parametrize("fault", ["kill", "interrupt", "full disk"])
def test_translate_leaves_the_older_output(untagged, corpus, tmp_path, fault):
    output = tmp_path / "out"
    output.write_text("earlier")
    stop = partial(signal_on_new_file, tmp_path, ".out.*", 0.4)
    prepare, code = {
        "kill": (partial(stop, signal.SIGKILL), -signal.SIGKILL),
        "interrupt": (partial(stop, signal.SIGINT), 130),
        "full disk": (partial(limit_file_size, 1000), 1),
    }[fault]
    source = corpus / ("test.en" if fault == "full disk" else "train.en")
    result = run_unchecked(
        "interleave", "translate", untagged.checkpoint, source, "-o", output, prepare=prepare
    )
    assert (result.code, output.read_text()) == (code, "earlier")
    assert "Traceback" not in result.err


def test_a_closed_pipe_ends_quietly(untagged, corpus):
    command = [INTERLEAVE, "translate", untagged.checkpoint, corpus / "test.en"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 128 + signal.SIGPIPE


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("vector", ["pickle", "setting", "user_dir"])
def test_a_checkpoint_never_runs_code(untagged, tmp_path, vector):
    state, marker_path, path = (
        torch.load(untagged.checkpoint),
        tmp_path / "ran",
        tmp_path / "bad.pt",
    )
    code = f"__import__('os').mkdir({str(marker_path)!r})"
    if vector == "pickle":
        state["extra_state"]["note"] = Payload(marker_path)
    elif vector == "setting":
        vars(state["cfg"]["model"]).update(_name="transformer", adaptive_softmax_cutoff=code)
    else:
        (tmp_path / "module").mkdir()
        (tmp_path / "module" / "__init__.py").write_text(code)
        state["cfg"]["common"]["user_dir"] = state["cfg"]["model"].user_dir = str(
            tmp_path / "module"
        )
    torch.save(state, path)
    results = [
        run_unchecked("interleave", "translate", path, stdin="A dog.\n"),
        generate(untagged.data, path, runner=run_unchecked),
        run_unchecked("interleave", "export", path, "-o", tmp_path / "exported"),
    ]
    assert not marker_path.exists()
    assert vector == "user_dir" or all(map(get_error_message, results))


def test_a_newer_format_is_rejected(untagged, tmp_path):
    state = torch.load(untagged.checkpoint)
    manifest = {**json.loads(state["task_state"][TASK_STATE_KEY]), "format_version": 99}
    state["task_state"][TASK_STATE_KEY] = json.dumps(manifest)
    torch.save(state, tmp_path / "new.pt")
    assert "format version 99" in get_error_message(
        run_unchecked("interleave", "translate", tmp_path / "new.pt")
    )
    assert "upgrade" in get_error_message(
        generate(untagged.data, tmp_path / "new.pt", runner=run_unchecked)
    )
