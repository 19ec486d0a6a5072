import signal

from support.stanza_models import tiny_stanza
from support.trained_models import (
    both_tagged_data,
    corpus,
    factored,
    get_or_build_shared,
    interleaved,
    lemma_data,
    tagged_data,
    untagged,
    untagged_data,
)
from support.trained_taggers import tiny_trained

__all__ = [
    "both_tagged_data",
    "corpus",
    "factored",
    "get_or_build_shared",
    "interleaved",
    "lemma_data",
    "tagged_data",
    "tiny_stanza",
    "tiny_trained",
    "untagged",
    "untagged_data",
]

# A shell makes its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
