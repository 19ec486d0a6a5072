"""Tag plain text and write CoNLL-U, one sentence for each line."""

from __future__ import annotations

import argparse
import logging
from dataclasses import replace

from interleave_plugin.cli.tagger_options import (
    add_tagger_arguments,
    add_workers_argument,
    get_tagger_options,
    get_worker_count,
)

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="UTF-8 text, or .gz; - for standard input")
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT.conllu",
        help="default: standard output; with a file, an interrupted run resumes when run again",
    )
    parser.add_argument("--lang", required=True, help="the text's language code, such as de")
    add_workers_argument(parser)
    parser.add_argument("--cpu", action="store_true", help="do not use a GPU")
    add_tagger_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from interleave_plugin.corpus.annotation import annotate_file

    options = replace(get_tagger_options(args), cpu=args.cpu)
    count = annotate_file(args.input, args.output, args.lang, options, get_worker_count(args))
    logger.info("Annotated %s %s", f"{count:,}", "line" if count == 1 else "lines")
