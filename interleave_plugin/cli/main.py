"""The `interleave` command.

Each subcommand is a module with a docstring, `add_arguments(parser)` and `run(args)`. It imports
its heavy libraries inside `run`, so that `--help` is instant.
"""

from __future__ import annotations

import argparse
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from interleave_compat.processes import fork_by_default
from interleave_plugin.errors import InputError
from interleave_plugin.inference.checkpoint_tagger import register_checkpoint_backend

COMMANDS = [
    "train-tagger",
    "annotate",
    "prepare",
    "average",
    "translate",
    "accuracy",
    "score",
    "errors",
    "report",
    "run",
    "recipe",
    "export",
    "user-dir",
]


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        for package in ("interleave_plugin", "fairseq", "torch"):
            print(package, version(package))
        parser.exit()


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`. The result's `run` attribute is the subcommand's function."""
    parser = argparse.ArgumentParser(
        prog="interleave", description="Linguistic annotation for low-resource translation."
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the package versions"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"interleave_plugin.cli.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args, unknown_args = parser.parse_known_args(argv)
    if unknown_args and argv[0] in COMMANDS:
        # Otherwise argparse rejects positional arguments that are separated by an option.
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv) if unknown_args else args


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` and return its exit status."""
    args = parse_arguments(sys.argv[1:] if argv is None else argv)
    fork_by_default()
    register_checkpoint_backend()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    logging.basicConfig(format="%(message)s", stream=sys.stderr)
    logging.getLogger("interleave_plugin").setLevel(logging.INFO)
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on exit, which would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (InputError, OSError) as error:
        print(f"interleave: error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
