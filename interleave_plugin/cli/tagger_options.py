"""The options of every command that may tag plain text."""

from __future__ import annotations

import argparse

from interleave_plugin.corpus.tagging import TAGGERS, TaggerOptions
from interleave_plugin.errors import InputError


def add_tagger_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--tagger`, `--model` and `--pretokenized` to `parser`."""
    group = parser.add_argument_group("tagging plain text")
    group.add_argument(
        "--tagger",
        choices=TAGGERS,
        help="default: detected from --model; else the training data's tagger, or stanza",
    )
    group.add_argument(
        "--model",
        metavar="NAME_OR_PATH",
        help="a stanza package, a spaCy pipeline, a directory from train-tagger, or a multi-task "
        "checkpoint",
    )
    group.add_argument(
        "--pretokenized", action="store_true", help="spaces, and only spaces, separate the words"
    )


def get_tagger_options(args: argparse.Namespace) -> TaggerOptions:
    """Return the options that `add_tagger_arguments` parsed into `args`."""
    return TaggerOptions(args.tagger, args.model, args.pretokenized)


def add_workers_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--workers` to `parser`."""
    parser.add_argument(
        "--workers", type=int, metavar="N", help="use at most N processes (default: one a core)"
    )


def get_worker_count(args: argparse.Namespace) -> int | None:
    """Return the validated value of `--workers`, or None for the default."""
    if args.workers is not None and args.workers < 1:
        raise InputError("--workers must be at least 1")
    return args.workers
