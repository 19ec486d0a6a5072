"""Convert a transformer checkpoint to CTranslate2."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT")
    add("-o", "--output", required=True, metavar="DIR", help="a new or empty directory")
    add(
        "--quantization",
        choices=("float32", "int8", "float16", "bfloat16"),
        default="float32",
        help="default: %(default)s",
    )


def run(args: argparse.Namespace) -> None:
    from interleave_plugin.inference.export import export

    export(args.checkpoint, args.output, args.quantization)
