"""The recommended training recipe, as a function of the corpus size. This is its only copy."""

from __future__ import annotations

from typing import NamedTuple

DEFAULT_ARCHITECTURE = "interleave_transformer_tiny"
LOW_RESOURCE_ARCHITECTURE = "interleave_transformer_conv_word"
_COMMON_FLAGS = {
    "optimizer": "muon",
    "adam-betas": "0.9,0.98",
    "lr": "0.008",
    "weight-decay": "0.15",
    "lr-scheduler": "linear_decay",
    "warmup-updates": "100",
    "label-smoothing": "0.1",
    "split-pieces": "0.03",
}
# Tuned on 5,000 pairs of TED talks. Batches are counted in sentences, so that tags do not change
# the number of updates.
_LOW_RESOURCE_FLAGS = {
    "dropout": "0.1",
    "swap-phrases": "0.3",
    "add-phrases": "0.6",
    "batch-size": "64",
    "brevity-penalty": "1",
}
# Tuned on Multi30k's 29,000 pairs.
_DEFAULT_FLAGS = {"dropout": "0.2", "consistency": "1", "max-tokens": "4096"}


class Recipe(NamedTuple):
    vocab_size: int
    flags: dict[str, str]
    """`fairseq-train`'s flags, without their leading hyphens."""
    architecture: str = DEFAULT_ARCHITECTURE


def get_recipe(pair_count: int) -> Recipe:
    """Return the recipe for a corpus of `pair_count` training pairs."""
    if pair_count < 20_000:
        epoch_count = min(64, round(400_000 / pair_count))
        flags = {**_COMMON_FLAGS, **_LOW_RESOURCE_FLAGS, "max-epoch": str(epoch_count)}
        return Recipe(2_000, flags, LOW_RESOURCE_ARCHITECTURE)
    # Larger corpora get as many examples as Multi30k's 56 epochs, or ten epochs.
    epoch_count = max(10, min(56, round(56 * 29_000 / pair_count)))
    flags = {**_COMMON_FLAGS, **_DEFAULT_FLAGS, "max-epoch": str(epoch_count)}
    return Recipe(5_000 if pair_count < 100_000 else 8_000, flags)
