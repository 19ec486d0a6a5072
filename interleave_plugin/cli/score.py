"""Score translations with BLEU, chrF, CharacTER and BEER, and test them against a baseline."""

from __future__ import annotations

import argparse

from interleave_plugin.cli import comparison_options, problem_options
from interleave_plugin.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    comparison_options.add_input_arguments(parser, "a reference; repeat it for several")
    parser.add_argument("--lang", help="the target language, which selects BLEU's tokenizer")
    comparison_options.add_format_arguments(parser)
    comparison_options.add_scoring_arguments(parser)
    problem_options.add_problem_arguments(parser, "the test set's source, to compare with --train")


def run(args: argparse.Namespace) -> None:
    from interleave_plugin.analysis.scores import scores_as_json
    from interleave_plugin.analysis.scores.tables import build_score_table

    if args.source is not None and not args.train:
        raise InputError("--source has no effect without --train")
    corpus_paths = problem_options.get_corpus_paths(args)
    references, systems = comparison_options.load_inputs(args, corpus_paths)
    source = problem_options.load_source(args, references[0])
    scores = comparison_options.compute_scores(args, references, systems)
    problems = problem_options.find_problems(args, source, references, systems, scores)
    if args.json:
        comparison_options.print_json({**scores_as_json(scores), "problems": problems.to_json()})
        return
    bold_label = "Bold" if args.format in ("markdown", "latex") else "*"
    table = build_score_table(scores, bold_label=bold_label)
    notes = problems.describe(scores)
    train_overlap = problems.train_overlap
    if train_overlap and not train_overlap.overlap.indices:
        notes.append(f"No test {'pair' if source else 'target'} is in the training data.")
    tables = [table._replace(notes=[*notes, *table.notes])]
    if train_overlap and (rest_table := train_overlap.build_table(bold_label=bold_label)):
        tables.append(rest_table)
    comparison_options.print_tables(tables, args.format)
