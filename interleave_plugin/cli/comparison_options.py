"""The options that `score`, `errors` and `report` share."""

from __future__ import annotations

import argparse
import json
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from interleave_plugin.analysis.annotating import annotate_comparison
from interleave_plugin.analysis.latex import format_as_latex
from interleave_plugin.analysis.loading import load_systems
from interleave_plugin.analysis.scores.bleu import TOKENIZERS
from interleave_plugin.analysis.scores.metrics import build_metrics
from interleave_plugin.analysis.systems import Document, System, get_all_runs
from interleave_plugin.analysis.tables import Table, format_as_markdown, format_as_text
from interleave_plugin.cli.system_names import group_paths_by_system
from interleave_plugin.cli.tagger_options import get_tagger_options
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import STANDARD_STREAM

if TYPE_CHECKING:
    from interleave_plugin.analysis.scores import Scores

logger = logging.getLogger(__name__)

_TABLE_FORMATS = {"text": format_as_text, "markdown": format_as_markdown, "latex": format_as_latex}


def add_input_arguments(parser: argparse.ArgumentParser, reference_help: str) -> None:
    parser.add_argument(
        "hypotheses",
        nargs="+",
        metavar="[NAME=]HYP",
        help="text, CoNLL-U or fairseq-generate's output; the first is the baseline; "
        "a repeated NAME gives several runs of one system",
    )
    parser.add_argument("--ref", action="append", required=True, help=reference_help)
    parser.add_argument(
        "--as-is", action="store_true", help="take what looks like tags or pieces for real text"
    )


def get_input_paths(args: argparse.Namespace) -> list[str]:
    return [
        *args.ref,
        *(path for runs in group_paths_by_system(args.hypotheses).values() for path in runs),
    ]


def load_inputs(
    args: argparse.Namespace, other_paths: Sequence[str] = ()
) -> tuple[list[Document], list[System]]:
    """Load the references and systems. `other_paths` are the command's remaining inputs."""
    if [*get_input_paths(args), *other_paths].count(STANDARD_STREAM) > 1:
        raise InputError("standard input (-) can stand for only one file")
    return load_systems(args.ref, group_paths_by_system(args.hypotheses), args.as_is)


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("scoring")
    group.add_argument(
        "--metrics",
        type=lambda names: [name.strip() for name in names.lower().split(",")],
        metavar="LIST",
        help="default: bleu,chrf,character,beer (character needs the cer package); "
        "the first ranks the systems",
    )
    group.add_argument("--lowercase", action="store_true", help="scores ignore case")
    group.add_argument(
        "--tokenize",
        choices=TOKENIZERS,
        metavar="NAME",
        help="BLEU's tokenizer: %(choices)s (default: chosen by --lang or the reference's script)",
    )
    group.add_argument(
        "--samples", type=int, default=1000, help="bootstrap samples (default: %(default)s)"
    )
    group.add_argument(
        "--seed", type=int, default=12345, help="the bootstrap's seed (default: %(default)s)"
    )


def compute_scores(
    args: argparse.Namespace, references: Sequence[Document], systems: Sequence[System]
) -> Scores:
    from interleave_plugin.analysis.scores import score_systems

    metrics = build_metrics(
        args.metrics, args.lowercase, args.tokenize, args.lang, references[0].texts
    )
    return score_systems(references, systems, metrics, args.samples, args.seed)


def annotate_inputs(
    args: argparse.Namespace, reference: Document, systems: list[System]
) -> tuple[Document, list[System]]:
    """Add words and lemmas to plain text, if `--lang` is given."""
    tagger_options = get_tagger_options(args)
    if not args.lang:
        if tagger_options.given_flags:
            raise InputError("--tagger, --model and --pretokenized need --lang")
        return reference, systems
    # In a command that scores, `--lang` also selects BLEU's tokenizer.
    is_tagger_requested = tagger_options.given_flags or "metrics" not in args
    if is_tagger_requested and all(each.has_words for each in (reference, *get_all_runs(systems))):
        logger.warning("Every file is CoNLL-U already, so the tagger is not used.")
    return annotate_comparison(reference, systems, args.lang, tagger_options)


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--json", action="store_true", help="print every value, unrounded")
    group.add_argument("--format", choices=_TABLE_FORMATS, help="of the tables (default: text)")


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, ensure_ascii=False, indent=2))


def print_tables(tables: Sequence[Table], table_format: str | None) -> None:
    print("\n".join(map(_TABLE_FORMATS[table_format or "text"], tables)), end="")
