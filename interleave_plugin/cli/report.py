"""Write the conclusion, scores, errors and sentences as one HTML file that works offline."""

from __future__ import annotations

import argparse
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from interleave_plugin.analysis.accuracy.result import AccuracyResult
from interleave_plugin.analysis.error_counts import count_errors
from interleave_plugin.analysis.learning_curves import LearningCurve, read_learning_curve
from interleave_plugin.analysis.report.accuracy_file import read_accuracy
from interleave_plugin.analysis.systems import get_all_runs
from interleave_plugin.cli import comparison_options, problem_options
from interleave_plugin.cli.system_names import (
    group_values_by_run,
    sanitize_name,
    split_name,
    validate_system_name,
)
from interleave_plugin.cli.tagger_options import add_tagger_arguments, get_tagger_options
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import is_replaceable, open_atomic, reject_overwriting_input
from interleave_plugin.io.lines import get_display_name
from interleave_plugin.vocabulary.tags import TAG_SCHEMES

if TYPE_CHECKING:
    from interleave_plugin.analysis.report.report_data import ReportData
    from interleave_plugin.analysis.significance_markers import Tags

logger = logging.getLogger(__name__)

_SYSTEM_OPTIONS = (
    ("--tags", "NAME=SOURCE,TARGET", f"a system's tag schemes ({', '.join(TAG_SCHEMES)})"),
    ("--back-translated", "NAME", "a system with --tags that was also trained on synthetic pairs"),
    ("--accuracy", "NAME=FILE", "the output of `interleave accuracy --json`; once for each run"),
    ("--train-log", "NAME=FILE", "fairseq-train's log, for learning curves; once for each run"),
    ("--checkpoint", "NAME=PATH", "the model, to name the one to ship; once for each run"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    comparison_options.add_input_arguments(
        parser, "a reference; repeat it for several (errors use the first)"
    )
    parser.add_argument("-o", "--output", required=True, metavar="REPORT.html")
    parser.add_argument("--title", default="Translation report")
    parser.add_argument(
        "--export", metavar="DIR", help="a new directory for the summary, charts and tables"
    )
    parser.add_argument(
        "--lang", help="the target language: selects BLEU's tokenizer, and tags plain text"
    )
    parser.add_argument(
        "--no-errors", action="store_true", help="leave out the error classes, and run no tagger"
    )
    group = parser.add_argument_group("about each system")
    for option, metavar, help_text in _SYSTEM_OPTIONS:
        group.add_argument(option, action="append", default=[], metavar=metavar, help=help_text)
    comparison_options.add_scoring_arguments(parser)
    problem_options.add_problem_arguments(
        parser, "the test set's source, to show beside the translations and compare with --train"
    )
    add_tagger_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from interleave_plugin.analysis.report.page import export_items, render_page
    from interleave_plugin.analysis.report.sections import build_sections
    from interleave_plugin.analysis.report.summary import build_summary

    _check_options(args)
    data = _load_report_data(args)
    summary, sections = build_summary(data), build_sections(data)
    page = render_page(data, summary, sections)
    if args.export is not None:
        export_items(summary, sections, args.export)
    with open_atomic(args.output) as stream:
        stream.write(page)
    # Otherwise, the page itself may be on standard output.
    if is_replaceable(args.output):
        print(summary.format_as_text(), flush=True)
        logger.info("Wrote %s", get_display_name(args.output))


def _check_options(args: argparse.Namespace) -> None:
    """Fail before the work is done, and before one of two outputs is written."""
    if args.no_errors and get_tagger_options(args).given_flags:
        raise InputError("--no-errors runs no tagger; omit --tagger, --model and --pretokenized")
    named_paths = [*args.accuracy, *args.train_log, *args.checkpoint, *args.decoding_report]
    input_paths = [
        *comparison_options.get_input_paths(args),
        *problem_options.get_corpus_paths(args),
        *(split_name(argument)[1] for argument in named_paths),
    ]
    reject_overwriting_input(args.output, input_paths)
    output_path = os.path.abspath(args.output)
    if os.path.isdir(output_path) or (args.export and output_path == os.path.abspath(args.export)):
        raise InputError(f"{args.output}: this is a directory; name a file")


def _load_report_data(args: argparse.Namespace) -> ReportData:
    from interleave_plugin.analysis.report.report_data import ReportData

    corpus_paths = problem_options.get_corpus_paths(args)
    references, systems = comparison_options.load_inputs(args, corpus_paths)
    run_counts = {system.name: len(system.runs) for system in systems}
    tags = _parse_tags(args.tags, args.back_translated, run_counts)
    accuracy = _read_accuracies(args.accuracy, run_counts)
    learning_curves = _read_learning_curves(args.train_log, run_counts)
    checkpoints = group_values_by_run(args.checkpoint, run_counts, "--checkpoint")
    source = problem_options.load_source(args, references[0])
    scores = comparison_options.compute_scores(args, references, systems)
    problems = problem_options.find_problems(args, source, references, systems, scores)
    errors = []
    if not args.no_errors:
        references[0], systems = comparison_options.annotate_inputs(args, references[0], systems)
        documents = (references[0], *get_all_runs(systems))
        if plain := next((each.origin for each in documents if not each.has_words), None):
            logger.warning("%s is plain text, so errors are left out; --lang adds them.", plain)
        else:
            errors = count_errors(references[0], systems)
    return ReportData(
        references,
        systems,
        scores,
        errors=errors,
        tags=tags,
        accuracy=accuracy,
        source=source,
        title=sanitize_name(args.title),
        problems=problems,
        learning_curves=learning_curves,
        checkpoints=checkpoints,
    )


def _parse_tags(
    arguments: Sequence[str], back_translated: Sequence[str], names: Collection[str]
) -> dict[str, Tags]:
    from interleave_plugin.analysis.significance_markers import Tags

    tags = {}
    for argument in arguments:
        name, _, value = sanitize_name(argument).rpartition("=")
        schemes = [scheme.strip() for scheme in value.lower().split(",")]
        if len(schemes) != 2 or not set(schemes) <= set(TAG_SCHEMES):
            choices = ", ".join(TAG_SCHEMES)
            raise InputError(f"--tags {argument}: give NAME=SOURCE,TARGET, each one of {choices}")
        if validate_system_name(name.strip(), names, f"--tags {argument}") in tags:
            raise InputError(f"--tags {argument}: this system's tags are given twice")
        tags[name.strip()] = Tags(schemes[0], schemes[1])
    for name in map(sanitize_name, back_translated):
        if name not in tags:
            raise InputError(f"--back-translated {name}: no --tags names this system")
        tags[name] = tags[name]._replace(back_translation=True)
    return tags


def _read_accuracies(
    arguments: Sequence[str], names: Collection[str]
) -> dict[str, list[AccuracyResult]]:
    results: dict[str, list[AccuracyResult]] = {name: [] for name in names}
    for argument in arguments:
        name, path = split_name(argument)
        # A model that only labels has no translations, so it is not among the systems.
        if not name or (result := read_accuracy(path)).forced:
            validate_system_name(name, names, f"--accuracy {argument}")
        results.setdefault(name, []).append(result)
    return {name: runs for name, runs in results.items() if runs}


def _read_learning_curves(
    arguments: Sequence[str], run_counts: Mapping[str, int]
) -> dict[str, dict[int, LearningCurve]]:
    curves: dict[str, dict[int, LearningCurve]] = {}
    for name, paths in group_values_by_run(arguments, run_counts, "--train-log").items():
        for run_number, path in paths.items():
            if curve := read_learning_curve(path):
                curves.setdefault(name, {})[run_number] = curve
    return curves
