"""Atomic writes."""

import errno
import gzip
import os
import signal
import subprocess
import sys

import pytest

from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import create_directory_atomically, open_atomic


def write_output(path, text="Bär\n", inputs=()):
    with open_atomic(path, inputs) as stream:
        stream.write(text)


def run_python(code, *arguments, **streams):
    imports = "import os, sys; from interleave_plugin.io.atomic import *\n"
    command = [sys.executable, "-c", imports + code, *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **streams)


def test_a_file_appears_only_at_the_end(tmp_path):
    path = tmp_path / "new directory" / ("ä" * 120)
    with open_atomic(path) as stream:
        stream.write("Bär\n")
        stream.flush()
        assert not path.exists()
    assert path.read_bytes() == "Bär\n".encode()
    assert list(path.parent.iterdir()) == [path]


def test_gzip_output_is_reproducible(tmp_path):
    write_output(tmp_path / "a.gz")
    write_output(tmp_path / "b.gz")
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == "Bär\n".encode()
    assert (tmp_path / "a.gz").read_bytes() == (tmp_path / "b.gz").read_bytes()


@pytest.mark.parametrize("path", [None, "-", "/dev/stdout"])
def test_standard_output(path, capsys):
    write_output(path)
    assert capsys.readouterr().out == "Bär\n"


def test_a_failure_keeps_the_older_file(tmp_path):
    write_output(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), open_atomic(tmp_path / "a") as stream:
        stream.write("new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("create_output", [open_atomic, create_directory_atomically])
def test_a_full_disk_names_the_output_and_leaves_nothing(tmp_path, create_output):
    with (
        pytest.raises(InputError, match=r"out: cannot write there \(full"),
        create_output(tmp_path / "out"),
    ):
        raise OSError(errno.ENOSPC, "full")
    assert list(tmp_path.iterdir()) == []


def test_links_and_permissions_are_kept(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    write_output(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_output(tmp_path / "pipe", "text")
        assert reader.read() == b"text"


def test_an_input_is_never_overwritten(tmp_path):
    path = tmp_path / "input"
    write_output(path, "old")
    (tmp_path / "soft").symlink_to(path)
    os.link(path, tmp_path / "hard")
    for name in ("input", "soft", "hard"):
        with pytest.raises(InputError, match="also an input"):
            write_output(tmp_path / name, inputs=[path])
    with path.open("r+") as file:
        from_stdin = run_python("reject_overwriting_input(sys.argv[1], ['-'])", path, stdin=file)
        to_stdout = run_python("reject_overwriting_input(None, sys.argv[1:])", path, stdout=file)
    assert "also an input" in from_stdin.stderr
    assert "also an input" in to_stdout.stderr
    assert path.read_text() == "old"


def test_invalid_paths_are_named(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(InputError, match="this is a directory"):
            write_output(path)
    with pytest.raises(InputError, match="file/a: cannot write there"):
        write_output(tmp_path / "file" / "a")


@pytest.mark.parametrize("exists", [False, True])
def test_a_directory_appears_only_at_the_end(tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    with create_directory_atomically(tmp_path / "out") as temporary_path:
        (temporary_path / "a").touch()
        assert not (tmp_path / "out" / "a").exists()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "out", tmp_path / "out" / "a"]


def test_a_directory_in_use_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="in use"), create_directory_atomically("."):
        pass
    (tmp_path / "existing").touch()
    for path in (tmp_path, tmp_path / "existing"):
        with pytest.raises(InputError, match="already exists"), create_directory_atomically(path):
            pass


@pytest.mark.parametrize("create_output", [open_atomic, create_directory_atomically])
def test_the_next_run_removes_the_temporary_path_of_a_killed_one(tmp_path, create_output):
    path = tmp_path / "out[1]"
    killed = run_python(
        f"with {create_output.__name__}(sys.argv[1]): os.kill(os.getpid(), 9)", path
    )
    assert killed.returncode == -signal.SIGKILL
    assert [temporary_path.suffix for temporary_path in tmp_path.iterdir()] == [".partial"]
    with create_output(path):
        pass
    assert list(tmp_path.iterdir()) == [path]


def test_the_temporary_file_of_a_running_writer_is_kept(tmp_path):
    with open_atomic(tmp_path / "out") as stream:
        stream.write("slow")
        write_output(tmp_path / "out", "quick")
    assert (tmp_path / "out").read_text() == "slow"
