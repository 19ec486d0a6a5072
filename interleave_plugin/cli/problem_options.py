"""The options with which `score` and `report` show what went wrong in a comparison."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from interleave_plugin.analysis.loading import read_document
from interleave_plugin.analysis.systems import Document, System, check_parallel
from interleave_plugin.cli.system_names import group_values_by_run, sanitize_name

if TYPE_CHECKING:
    from interleave_plugin.analysis.problems import Problems
    from interleave_plugin.analysis.scores import Scores


def add_problem_arguments(parser: argparse.ArgumentParser, source_help: str) -> None:
    group = parser.add_argument_group("problems to check and show")
    group.add_argument("--source", metavar="FILE", help=source_help)
    group.add_argument(
        "--train",
        action="append",
        default=[],
        nargs=2,
        metavar=("SOURCE", "TARGET"),
        help="count the test sentences that are in this training data, and score the rest alone",
    )
    for option, metavar, help_text in (
        ("--decoding-report", "NAME=FILE", "from `translate --decoding-report`; once for each run"),
        ("--failed-job", "TEXT", "a job that failed or diverged, and the cause; repeatable"),
        ("--changed-input", "TEXT", "an input that changed during the experiment; repeatable"),
    ):
        group.add_argument(option, action="append", default=[], metavar=metavar, help=help_text)


def get_corpus_paths(args: argparse.Namespace) -> list[str]:
    """Return the files of `--source` and `--train`."""
    return [*filter(None, [args.source]), *(path for pair in args.train for path in pair)]


def load_source(args: argparse.Namespace, reference: Document) -> Document | None:
    """Read `--source`, which must be as long as `reference`."""
    if args.source is None:
        return None
    source = read_document(args.source, "source")
    check_parallel(reference, [source])
    return source


def find_problems(
    args: argparse.Namespace,
    source: Document | None,
    references: Sequence[Document],
    systems: Sequence[System],
    scores: Scores,
) -> Problems:
    """Read the decoding reports, and compare the test set with the training data."""
    from interleave_plugin.analysis.problems import (
        Problems,
        measure_train_overlap,
        read_limited_outputs,
    )

    run_counts = {system.name: len(system.runs) for system in systems}
    paths = group_values_by_run(args.decoding_report, run_counts, "--decoding-report")
    all_outputs = [
        read_limited_outputs(path, name, run, scores.sentence_count)
        for name, paths_by_run in paths.items()
        for run, path in paths_by_run.items()
    ]
    return Problems(
        [outputs for outputs in all_outputs if outputs.sentences or outputs.word_limit_sentences],
        measure_train_overlap(args.train, source, references, scores) if args.train else None,
        list(map(sanitize_name, args.failed_job)),
        list(map(sanitize_name, args.changed_input)),
    )
