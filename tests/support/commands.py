"""Runs the real commands, each in a process of its own that has imported fairseq already."""

import importlib
import logging
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from support.paths import REPOSITORY

PLUGIN = REPOSITORY / "interleave_plugin"
FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(["support.fork_server"])


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def lines(self, kind):
        """The last field of `fairseq-generate`'s lines of one kind, for each sentence."""
        return [fields[0][-1] for fields in self.fields(kind)]

    def scores(self):
        return [float(fields[0][0]) for fields in self.fields("H")]

    def fields(self, kind):
        fields_by_index = {}
        for index, rest in re.findall(rf"^{kind}-(\d+)\t(.*)$", self.out, re.MULTILINE):
            fields_by_index.setdefault(int(index), []).append(rest.split("\t"))
        return [fields_by_index[index] for index in sorted(fields_by_index)]

    @property
    def bleu(self):
        return float(re.search(r"BLEU4? = ([\d.]+)", self.out)[1])


def reset_process_state():
    """Undo, in a fork, the effects of the fork server's imports."""
    import torch

    torch.set_num_threads(1)
    logging.root.handlers.clear()


def _main(command, arguments, directory, prepare):
    for descriptor, name in enumerate(("in", "out", "err")):
        os.dup2(os.open(Path(directory, name), os.O_RDWR), descriptor)
    sys.stdin = open(0, encoding="utf-8")  # noqa: SIM115
    reset_process_state()
    sys.argv = [command, *arguments]
    if prepare:
        prepare()
    try:
        if command == "interleave":
            sys.exit(importlib.import_module("interleave_plugin.cli.main").main())
        importlib.import_module("fairseq_cli." + command.removeprefix("fairseq-")).cli_main()
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


def run_unchecked(command, *arguments, stdin="", prepare=None):
    with tempfile.TemporaryDirectory() as directory:
        for name, text in {"in": stdin, "out": "", "err": ""}.items():
            Path(directory, name).write_text(text, encoding="utf-8")
        process_arguments = (command, list(map(str, arguments)), directory, prepare)
        process = FORK_SERVER.Process(target=_main, args=process_arguments)
        process.start()
        process.join()
        texts = (Path(directory, name).read_text(encoding="utf-8") for name in ("out", "err"))
        return Result(process.exitcode, *texts)


def update_environment(variables):
    os.environ.update(variables)


def hide_module(name):
    sys.modules[name] = None


def run(command, *arguments, stdin="", prepare=None):
    result = run_unchecked(command, *arguments, stdin=stdin, prepare=prepare)
    assert result.code == 0, result.out[-2000:] + result.err[-4000:]
    return result


def get_error_message(result):
    """Return the one-line error of a command that failed without a traceback."""
    assert result.code == 1, result.out[-2000:] + result.err[-2000:]
    assert "Traceback" not in result.err, result.err[-4000:]
    assert result.err.splitlines()[-1].startswith("interleave: error: ")
    return result.err.splitlines()[-1]


def get_plugin_flags(task="interleaved"):
    return ["--user-dir", PLUGIN, "--task", f"{task}_translation"]


def generate(data, checkpoint, *flags, task="interleaved", runner=run):
    common = ["--path", checkpoint, "--num-workers", 0]
    return runner("fairseq-generate", data, *get_plugin_flags(task), *common, *flags)
