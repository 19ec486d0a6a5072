"""The options of every command that decodes."""

import argparse

from interleave_plugin.names import COMPUTE_DTYPES


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="several, joined by colons, are an ensemble")
    add("--beam", type=int, default=5, help="default: 5")
    add(
        "--compute-dtype",
        choices=COMPUTE_DTYPES,
        default="auto",
        help="default: auto, which decodes in fp32; int16 is faster on a CPU, and bf16 on a GPU",
    )
    add("--cpu", action="store_true", help="do not use a GPU")
