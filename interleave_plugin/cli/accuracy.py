"""Measure words under forced tags, tags under forced words, and labels."""

import argparse
import json

from interleave_plugin.cli.model_options import add_model_arguments

_SUBWORD_FORMATS = ("subword_nmt", "@@", "@@ ", "sentencepiece", "wordpiece", "_EOW", "none")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data_directory", metavar="DIR", help="the data-bin")
    add_model_arguments(parser)
    add("--split", default="test", help="default: %(default)s")
    add("--json", action="store_true")
    add("--tag-pattern", metavar="REGEX", help="for a data-bin made elsewhere: what a tag is")
    add(
        "--post-process",
        choices=_SUBWORD_FORMATS,
        metavar="NAME",
        help="how its pieces join: %(choices)s",
    )


def run(args: argparse.Namespace) -> None:
    from interleave_plugin.analysis.accuracy.result import AccuracyResult
    from interleave_plugin.analysis.accuracy.tables import build_accuracy_tables
    from interleave_plugin.analysis.tables import format_as_text
    from interleave_plugin.tasks.forced_analysis import measure_accuracy

    result = measure_accuracy(
        args.data_directory,
        args.checkpoint,
        args.split,
        args.beam,
        args.tag_pattern,
        args.post_process,
        args.compute_dtype,
        args.cpu,
    )
    if args.json:
        print(json.dumps(result, indent=2, ensure_ascii=False))
    else:
        tables = build_accuracy_tables(AccuracyResult.from_json(result))
        print("\n\n".join(map(format_as_text, tables)))
