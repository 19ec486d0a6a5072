"""The flags that all architectures have, and access to fairseq's two kinds of model config."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from interleave_plugin.errors import InputError
from interleave_plugin.models.sharing import SHARING_LEVELS
from interleave_plugin.models.word_input import WORD_INPUTS
from interleave_plugin.vocabulary.source_factors import MAX_WORDS

_TAG_MODES = ("interleaved", "factored")


def add_model_arguments(parser: ArgumentParser) -> None:
    """Add the flags that all architectures have."""
    add = parser.add_argument
    add("--sharing", choices=SHARING_LEVELS, help="what the tasks share (default: encoder)")
    add("--word-input", choices=WORD_INPUTS, help="what a label decoder reads (default: spelling)")
    add("--tag-decoder", choices=_TAG_MODES, help="factored: no decoder steps for tags")
    add("--tag-encoder", choices=_TAG_MODES, help="factored: no encoder positions for tags")
    add("--convolutions", type=int, metavar="N", help="blocks on each side's input (default: 0)")
    add("--word-embeddings", type=int, metavar="N", help="whole source words (default: 0)")
    for side in ("source", "target"):
        description = f"the probability of zeroing a {side} token's embedding (default: 0)"
        add(f"--{side}-word-dropout", type=float, metavar="P", help=description)
    add("--no-cuda-graphs", action="store_true", help="on a GPU, launch each kernel from Python")


def get_word_dropout(args: Namespace, side: str) -> float:
    """Return the word dropout probability of `side`, "source" or "target"."""
    probability = vars(args).get(f"{side}_word_dropout") or 0.0
    if not 0 <= probability < 1:
        raise InputError(f"--{side}-word-dropout must be at least 0 and less than 1")
    return probability


def get_convolution_count(args: Namespace) -> int:
    """Return the number of convolution blocks before the encoder, and before the decoder."""
    count = vars(args).get("convolutions") or 0
    if count < 0:
        raise InputError("--convolutions must be at least 0")
    return count


def get_word_embedding_count(args: Namespace) -> int:
    """Return the maximum number of source words that have an embedding of their own."""
    count = vars(args).get("word_embeddings") or 0
    if not 0 <= count <= MAX_WORDS:
        raise InputError(f"--word-embeddings must be from 0 to {MAX_WORDS}")
    return count


def set_defaults(args: Any, **defaults: Any) -> None:
    """Set each attribute that is absent or None, on a `Namespace` or a hydra config."""
    for name, value in defaults.items():
        if getattr(args, name, None) is None:
            setattr(args, name, value)


def to_namespace(args: Any) -> Namespace:
    """Convert a hydra config, leaving out its None values. A `Namespace` is returned as it is."""
    if isinstance(args, Namespace):
        return args
    return Namespace(**{name: value for name, value in args.items() if value is not None})
