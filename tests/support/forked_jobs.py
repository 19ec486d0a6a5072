"""Runs a study's real commands in forks of a process that has imported fairseq already."""

import os
import runpy
import sys
from types import SimpleNamespace

import pytest

from interleave_plugin.study.execution import process
from support.commands import FORK_SERVER, reset_process_state


def _run_module(arguments, cwd, output_paths):
    os.chdir(cwd)
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    reset_process_state()
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


class _ForkedProcess:
    """The part of `subprocess.Popen` that a study uses, for `python -m MODULE ...`."""

    def __init__(self, command, cwd, stdout, stderr, **_):
        assert command[:2] == [sys.executable, "-m"]
        arguments = command[2:], cwd, [stdout.name, stderr.name]
        self._process = FORK_SERVER.Process(target=_run_module, args=arguments)
        self._process.start()
        self.kill = self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self._process.exitcode


@pytest.fixture
def forked_jobs(monkeypatch):
    """Saves the seconds of importing that each job takes otherwise."""
    monkeypatch.setattr(process, "subprocess", SimpleNamespace(Popen=_ForkedProcess, DEVNULL=None))
