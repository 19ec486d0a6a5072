"""Average the weights of several checkpoints."""

import argparse

from interleave_plugin.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="CHECKPOINT", help="or, with --last, one --save-dir")
    add("--last", type=int, metavar="N", help="take the directory's last N epoch checkpoints")
    add("-o", "--output", required=True, metavar="OUT.pt")


def run(args: argparse.Namespace) -> None:
    from interleave_plugin import register
    from interleave_plugin.training.averaging import average_checkpoints, find_last_checkpoints

    register()  # The checks need the architectures' defaults.
    paths = args.inputs
    if args.last is not None:
        if len(paths) > 1:
            raise InputError("--last takes one directory")
        paths = find_last_checkpoints(paths[0], args.last)
    average_checkpoints(paths, args.output)
