"""Print the recommended fairseq-train flags, or vocabulary size, for a corpus."""

import argparse

from interleave_plugin.errors import InputError
from interleave_plugin.study.recipe import get_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pair_count", type=int, metavar="PAIRS", help="the number of training pairs"
    )
    parser.add_argument(
        "--vocab-size",
        action="store_true",
        help="print the value of prepare's --vocab-size instead",
    )


def run(args: argparse.Namespace) -> None:
    if args.pair_count < 1:
        raise InputError("PAIRS must be at least 1")
    recipe = get_recipe(args.pair_count)
    if args.vocab_size:
        print(recipe.vocab_size)
        return
    flags = {
        "task": "interleaved_translation",
        "criterion": "interleaved_cross_entropy",
        "arch": recipe.architecture,
        **recipe.flags,
    }
    print(*(f"--{name} {value}" for name, value in flags.items()))
