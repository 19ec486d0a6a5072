"""Study files on the synthetic grammar, and functions that run them."""

import ast
import fcntl
import os
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import grammar
import pytest
import yaml

from interleave_plugin.cli.main import main
from support import study_mocks

RESULTS = "study.study/results/en-de/all"
BASELINE_ONLY = {"none": None}
FLAGS = {"optimizer": "adam", "lr": 0.01, "max-tokens": 400, "max-epoch": 2}


def get_pair_names(split, suffix=".conllu"):
    return [f"{split}.en{suffix}", f"{split}.de{suffix}"]


def make_corpus(suffix=".conllu", **overrides):
    return {
        **{split: get_pair_names(split, suffix) for split in ("train", "valid", "test")},
        **overrides,
    }


def write_study(directory, **changes):
    """A change to None drops the key."""
    if not (directory / "train.en").exists():
        grammar.write_corpus(directory, train=60, valid=6, test=6)
    study = {
        "corpora": {"en-de": make_corpus()},
        "errors": False,
        "train": FLAGS,
        "systems": {"none": None, "pos": {"target_tags": "pos"}},
        **changes,
    }
    config = {key: value for key, value in study.items() if value is not None}
    (directory / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")
    return directory / "study.yaml"


def start_with_mock_commands(study, *options):
    """`interleave run` in a process of its own, with the commands of `study_mocks`."""
    command = [sys.executable, Path(__file__).with_name("study_mocks.py"), "run", study, *options]
    return subprocess.Popen(list(map(os.fspath, command)), stderr=subprocess.PIPE, text=True)


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def mock_commands(monkeypatch, tmp_path):
    """Active in every test module that imports it."""
    study_mocks.install_mocks(monkeypatch)
    yield
    (tmp_path / "hold").unlink(missing_ok=True)


def read_calls(directory, step=None):
    lines = (directory / "calls").read_text().splitlines() if (directory / "calls").exists() else []
    return [call for call in map(ast.literal_eval, lines) if step in (None, call["step"])]


def run_study(study, *options, exit_code=0):
    """Return the number of jobs that ran, by step."""
    previous_count = len(read_calls(study.parent))
    assert main(["run", str(study), *options]) == exit_code
    return Counter(call["step"] for call in read_calls(study.parent)[previous_count:])


def is_mock_running(directory):
    with (directory / "alive").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def start_and_block_training(study):
    (study.parent / "hold").write_text("fairseq-train")
    process = start_with_mock_commands(study)
    wait_until(lambda: read_calls(study.parent, "train"))
    return process


def get_commands(commands, step):
    return [shlex.split(command) for command in commands if commands[command] == step]


def get_option_value(flag, arguments):
    """Return the value of the last occurrence of `flag`, which is the one that argparse keeps."""
    return dict(zip(arguments, arguments[1:])).get(flag)


def get_option_values(flag, arguments):
    return [value for name, value in zip(arguments, arguments[1:]) if name == flag]


def write_pair_table(path):
    """Write a synthetic TSV file with a header, a third column, and every pair twice."""
    corpus_directory = path.with_name("corpus")
    grammar.write_corpus(corpus_directory, train=60, valid=0, test=0)
    sides = [(corpus_directory / f"train.{lang}").read_text("utf-8") for lang in ("en", "de")]
    rows = [f"{en}\t{de}\tCC0\n" for en, de in zip(*map(str.splitlines, sides))]
    path.write_text("".join(["English\tGerman\tLicence\n", *rows, *rows]), "utf-8")
    return path
