import pytest

from interleave_plugin.cli.main import main


@pytest.fixture
def dry_run(capsys):
    """Return a function that maps each command of `--dry-run` to its step."""

    def run(study, *options):
        assert main(["run", str(study), "--dry-run", *map(str, options)]) == 0
        blocks = [block.splitlines() for block in capsys.readouterr().out.split("\n\n")[1:]]
        return {command: comment.split()[1] for comment, command in blocks}

    return run


@pytest.fixture
def get_error_message(capsys):
    """Return a function that expects a one-line error from `run`, with nothing written."""

    def run(study, *options):
        before = sorted(study.parent.rglob("*"))
        assert main(["run", str(study), *map(str, options)]) == 1
        output, error = capsys.readouterr()
        assert (output, error.count("\n")) == ("", 1)
        assert sorted(study.parent.rglob("*")) == before
        return error

    return run
