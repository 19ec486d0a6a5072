"""Train a tokenizer, tagger and lemmatizer from CoNLL-U treebanks."""

from __future__ import annotations

import argparse

from interleave_plugin.cli.tagger_options import add_workers_argument, get_worker_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "treebanks",
        nargs="+",
        metavar="TREEBANK",
        help="the tagger follows the first; others, such as a related language's, are auxiliary",
    )
    add("-o", "--output", required=True, metavar="DIR", help="a new directory, for --model")
    add("--lang", required=True, help="the first treebank's language code, such as hsb")
    add(
        "--valid",
        metavar="FILE",
        help="a treebank for the accuracy table (default: a tenth of the first TREEBANK)",
    )
    add(
        "--text",
        action="append",
        default=[],
        metavar="RAW",
        help="unannotated text in the language, one sentence a line; repeatable",
    )
    add_workers_argument(parser)


def run(args: argparse.Namespace) -> None:
    from interleave_plugin.corpus.prepare_options import validate_language_code
    from interleave_plugin.corpus.tagging.trained.training import train_tagger

    validate_language_code(args.lang)
    summary = train_tagger(
        args.treebanks, args.output, args.lang, args.valid, args.text, get_worker_count(args)
    )
    print(summary.format_report())
