"""Small files for the tests of `score`, `errors` and `report`, and a way to run those commands."""

import json
import random
from pathlib import Path

from interleave_plugin.cli.main import main

WORDS = ["der", "die", "das", "Zug", "Haus", "Kind", "geht", "sieht", "nimmt", "heute"]
WORDS += ["alt", "neu", "schnell", "über", "Straße"]


def random_lines(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(5, 12))) for _ in range(count)]


def corrupt_lines(lines, share, seed=0):
    """Return `lines` with each word replaced with probability `share`."""
    rng = random.Random(seed)
    return [
        " ".join(rng.choice(WORDS) if rng.random() < share else word for word in line.split())
        for line in lines
    ]


def write_text(path, lines):
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


def write_conllu(path, lines):
    """Write one sentence for each of `lines`. A word is `form` or `form:lemma:POS`."""
    rows = []
    for line in lines:
        rows.append("# sentence")
        for index, word in enumerate(line.split(), 1):
            form, lemma, pos = word.split(":") if ":" in word else (word, word, "X")
            rows.append("\t".join([str(index), form, lemma, pos, *"______"]))
        rows.append("")
    return write_text(path, rows)


class Command:
    """Runs the `interleave` subcommand `name` in this process."""

    def __init__(self, name, capsys):
        self.name, self.capsys = name, capsys

    def run(self, *arguments):
        status = main([self.name, *map(str, arguments)])
        captured = self.capsys.readouterr()
        assert status == 0, captured.err
        return captured.out

    def get_systems(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))["systems"]

    def get_error_message(self, *arguments):
        """Check that the command fails, and return its one-line error."""
        assert main([self.name, *map(str, arguments)]) == 1
        captured = self.capsys.readouterr()
        assert captured.out == ""
        [line] = [line for line in captured.err.splitlines() if line.startswith("interleave:")]
        return line
