"""`interleave annotate`: line for line, and safe against kills, full disks and changed inputs."""

import errno
import gzip
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import grammar
import pytest

from interleave_plugin.cli.main import main
from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.tagging import Tagger

LINE_COUNT = 800
BATCH_SIZE = 250


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    directory = grammar.write_corpus(tmp_path_factory.mktemp("corpus"), LINE_COUNT, 0, 0)
    return (directory / "train.de").read_bytes().splitlines(keepends=True)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch, lines):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.de").write_bytes(b"".join(lines))
    return tmp_path


@pytest.fixture(scope="module")
def command(tiny_trained):
    return ["annotate", "--lang=de", f"--model={tiny_trained}", "--workers=1"]


@pytest.fixture(scope="module")
def uninterrupted_output(command, lines, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted_output")
    (directory / "in.de").write_bytes(b"".join(lines))
    assert main([*command, str(directory / "in.de"), "-o", str(directory / "out.conllu")]) == 0
    return (directory / "out.conllu").read_bytes()


@pytest.fixture
def run_annotate(command, monkeypatch):
    """Runs the command, raising `error` after two batches. Returns its status and tagged lines."""
    annotate_batch = Tagger._annotate_batch

    def run_command(*extra, error=None):
        tagged = []

        def record_batch(self, batch):
            if error and len(tagged) == 2 * BATCH_SIZE:
                raise error
            tagged.extend(sentence.line for sentence in batch)
            return annotate_batch(self, batch)

        monkeypatch.setattr(Tagger, "_annotate_batch", record_batch)
        return main([*command, "in.de", "-o", "out.conllu", *extra]), tagged

    return run_command


def start_process(command, *arguments, **options):
    program = [sys.executable, "-m", "interleave_plugin.cli.main", *command, "--workers=2"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*program, *arguments], start_new_session=True, **pipes, **options)


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_one_sentence_for_each_line(command, directory, capsys):
    text = "\ufeffAnna  geht zum Zug.\r\n\r\n \nEr ging.\u2028Sie blieb.\n# Ba\u0308r"
    (directory / "größer, neu.gz").write_bytes(gzip.compress(text.encode()))
    assert main([*command, "größer, neu.gz", "-o", "out.conllu.gz"]) == 0
    sentences = list(read_conllu("out.conllu.gz"))
    assert [s.text for s in sentences] == [
        "Anna geht zum Zug.",
        "",
        "",
        "Er ging. Sie blieb.",
        "# Bär",
    ]
    assert [w.upos for w in sentences[0].words] == ["PROPN", "VERB", "ADP+DET", "NOUN", "PUNCT"]
    assert main([*command, "größer, neu.gz"]) == 0
    assert capsys.readouterr().out.encode() == gzip.decompress(
        (directory / "out.conllu.gz").read_bytes()
    )


@pytest.mark.parametrize("output", [[], ["-o", "out.conllu"]])
@pytest.mark.parametrize(
    ("last_line", "cause"),
    [
        (b"B\xe4r", "not valid UTF-8; UTF-8 is needed"),
        (b"x" * 2**20, "the limit is 100,000 bytes a line"),
        (b"x" * 10_001, "the limit for tagging is 10,000 characters a line"),
    ],
    ids=["latin-1", "megabyte", "long"],
)
def test_a_bad_last_line_stops_all_output(command, directory, capsys, output, last_line, cause):
    with open("in.de", "ab") as file:
        file.write(last_line)
    assert main([*command, "in.de", *output]) == 1
    assert capsys.readouterr() == (
        "",
        f"interleave: error: in.de, line {LINE_COUNT + 1}: {cause}\n",
    )
    assert list_file_names(directory) == ["in.de"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.de -o ./in.de", "also an input"),
        ("in.de -o .", "this is a directory"),
        ("absent.de -o out", "absent.de: No such file"),
        ("in.conllu", "CoNLL-U already"),
        ("in.de --workers 0", "at least 1"),
    ],
)
def test_invalid_arguments_change_nothing(command, directory, lines, capsys, arguments, message):
    assert main([*command, *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert [path.read_bytes() for path in directory.iterdir()] == [b"".join(lines)]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_an_interrupted_run_resumes(run_annotate, directory, uninterrupted_output, error):
    (directory / "out.conllu").write_text("older")
    assert run_annotate(error=error)[0] != 0
    assert (directory / "out.conllu").read_text() == "older"
    assert run_annotate() == (0, list(range(2 * BATCH_SIZE + 1, LINE_COUNT + 1)))
    assert (directory / "out.conllu").read_bytes() == uninterrupted_output
    assert list_file_names(directory) == ["in.de", "out.conllu"]


@pytest.mark.parametrize("tail", [b"", bytes(100)], ids=["truncated", "zeroed"])
def test_a_corrupt_journal_record_is_tagged_again(
    run_annotate, directory, uninterrupted_output, tail
):
    run_annotate(error=KeyboardInterrupt)
    journal = directory / ".out.conllu.resume"
    journal.write_bytes(journal.read_bytes()[:-100] + tail)
    assert run_annotate() == (0, list(range(BATCH_SIZE + 1, LINE_COUNT + 1)))
    assert (directory / "out.conllu").read_bytes() == uninterrupted_output


def test_changed_lines_are_tagged_again(run_annotate, directory, lines, caplog):
    run_annotate(error=KeyboardInterrupt)
    changed = [*lines[:300], b"Anna geht.\n", *lines[301:]]
    (directory / "in.de").write_bytes(b"".join(changed))
    assert run_annotate() == (0, list(range(BATCH_SIZE + 1, LINE_COUNT + 1)))
    assert [f"{s.text}\n".encode() for s in read_conllu("out.conllu")] == changed
    assert "have changed" in caplog.text


def test_changed_options_invalidate_the_journal(run_annotate):
    run_annotate(error=KeyboardInterrupt)
    assert run_annotate("--pretokenized") == (0, list(range(1, LINE_COUNT + 1)))


def test_a_changed_model_invalidates_the_journal(run_annotate, directory, tiny_stanza):
    shutil.copytree(tiny_stanza, directory / "model")
    run_annotate("--model=model", error=KeyboardInterrupt)
    os.utime(directory / "model" / "de" / "pos" / "tiny.pt")
    assert run_annotate("--model=model") == (0, list(range(1, LINE_COUNT + 1)))


@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_real_process_is_stopped_and_resumed(
    command, run_annotate, directory, lines, uninterrupted_output, capsys, kill
):
    journal = directory / ".out.conllu.resume"
    # A background job inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with start_process(command, "-", "-o", "out.conllu", preexec_fn=restore_sigint) as process:
        # The input stays open, so the run cannot end by itself.
        process.stdin.writelines(lines)
        process.stdin.flush()
        while process.poll() is None and not (journal.exists() and journal.stat().st_size):
            time.sleep(0.02)
        assert run_annotate() == (1, [])
        assert "another run is writing" in capsys.readouterr().err
        # Ctrl-C reaches the whole group. The pipe closes only when no worker is left.
        (os.killpg if kill == signal.SIGINT else os.kill)(process.pid, kill)
        assert process.stderr.read() == b""
    assert process.returncode in (-signal.SIGKILL, 128 + signal.SIGINT)
    assert journal.exists()
    assert not (directory / "out.conllu").exists()
    status, tagged = run_annotate()
    assert status == 0
    assert tagged[0] > BATCH_SIZE
    assert (directory / "out.conllu").read_bytes() == uninterrupted_output
    assert list_file_names(directory) == ["in.de", "out.conllu"]


def test_a_failed_write_keeps_the_journal(command, run_annotate, directory, uninterrupted_output):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(uninterrupted_output) // 2,) * 2)

    with start_process(command, "in.de", "-o", "out.conllu", preexec_fn=limit_file_size) as process:
        message = process.stderr.read()
    assert message == b"interleave: error: out.conllu: cannot write there (File too large)\n"
    assert list_file_names(directory) == [".out.conllu.resume", "in.de"]
    assert run_annotate() == (0, list(range(2 * BATCH_SIZE + 1, LINE_COUNT + 1)))
    assert (directory / "out.conllu").read_bytes() == uninterrupted_output


def test_a_closed_pipe_exits_silently(command):
    with start_process(command, "in.de") as process:
        assert process.stdout.readline().startswith(b"# tagger = ")
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 128 + signal.SIGPIPE


def test_a_terminal_gets_a_progress_bar(run_annotate, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run_annotate()
    assert f"0/{LINE_COUNT}" in capsys.readouterr().err
