"""Decides whether a finished training diverged, for `fairseq-train` and for a study."""

from __future__ import annotations

import math
from collections.abc import Sequence

# An untrained model's loss is up to about two bits above that of the uniform distribution.
_UNIFORM_MARGIN_BITS = 3
# The first updates of a model with tied embeddings and a tiny vocabulary can have a higher loss.
_MIN_UNCONFIRMED_BITS = 20
_MAX_INCREASE_BITS = 2


def describe_divergence(
    training_losses: Sequence[float],
    validation_curves: Sequence[Sequence[float]],
    vocab_size: int,
    flag_prefix: str = "",
) -> str | None:
    """Return the symptom and the remedy if the training diverged, else None.

    All curves must agree, since overfitting raises the validation loss alone, and a restart from
    the best checkpoint the training loss alone. Without validation, the threshold is higher.

    Args:
        training_losses: bits per token of consecutive epochs, up to the last one.
        validation_curves: the same for each validation set; none is empty.
        vocab_size: of the target.
        flag_prefix: precedes the names of flags in the remedy.
    """
    curves = [curve for curve in (training_losses, *validation_curves) if curve]
    remedy = f"lower {flag_prefix}lr"
    if not all(math.isfinite(curve[-1]) for curve in curves):
        return f"the final loss is NaN or infinite; {remedy}"
    if not training_losses:
        return None
    final_loss, uniform_loss = training_losses[-1], math.log2(vocab_size)
    threshold = uniform_loss + _UNIFORM_MARGIN_BITS
    if not validation_curves:
        threshold = max(_MIN_UNCONFIRMED_BITS, 2 * uniform_loss)
    if all(curve[-1] > threshold for curve in curves):
        return (
            f"the final training loss is {final_loss:.1f} bits per token, and a uniform guess "
            f"has {uniform_loss:.1f}; {remedy} or raise {flag_prefix}warmup-updates"
        )
    if all(curve[-1] > min(curve) + _MAX_INCREASE_BITS for curve in curves):
        return (
            f"the training loss rose from {min(training_losses):.1f} to {final_loss:.1f} bits "
            f"per token; {remedy} or set {flag_prefix}clip-norm"
        )
    return None
