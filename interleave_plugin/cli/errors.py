"""Count inflection, typography, reordering, missing, extra and lexical errors (Hjerson)."""

from __future__ import annotations

import argparse

from interleave_plugin.analysis.error_counts import count_errors, errors_as_json
from interleave_plugin.analysis.error_counts.tables import (
    build_change_table,
    build_count_table,
    build_edit_table,
    build_pos_table,
)
from interleave_plugin.analysis.error_counts.word_labels import format_label_lines
from interleave_plugin.cli import comparison_options as options
from interleave_plugin.cli.tagger_options import add_tagger_arguments
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import open_atomic, reject_overwriting_input
from interleave_plugin.io.lines import STANDARD_STREAM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_input_arguments(parser, "the reference")
    options.add_format_arguments(parser)
    parser.add_argument(
        "--by-pos", action="store_true", help="add a table by part of speech, as JSON always has"
    )
    parser.add_argument("--labels", metavar="FILE", help="write every word's class, as JSON Lines")
    parser.add_argument("--lang", help="the language of plain text, to find its words and lemmas")
    add_tagger_arguments(parser)


def run(args: argparse.Namespace) -> None:
    _check_options(args)
    [reference], systems = options.load_inputs(args)
    reference, systems = options.annotate_inputs(args, reference, systems)
    errors = count_errors(reference, systems)
    if args.labels is not None:
        with open_atomic(args.labels) as stream:
            stream.writelines(format_label_lines(reference, systems))
    if args.json:
        options.print_json(errors_as_json(errors))
        return
    tables = [build_edit_table(errors), build_count_table(errors)]
    if len(errors) > 1:
        tables.append(build_change_table(errors))
    if args.by_pos:
        tables.append(build_pos_table(errors))
    options.print_tables(tables, args.format)


def _check_options(args: argparse.Namespace) -> None:
    if len(args.ref) > 1:
        raise InputError("errors are counted against one reference; give --ref once")
    if args.labels == STANDARD_STREAM:
        raise InputError("--labels needs a file, since the counts go to standard output")
    if args.labels is not None:
        reject_overwriting_input(args.labels, options.get_input_paths(args))
