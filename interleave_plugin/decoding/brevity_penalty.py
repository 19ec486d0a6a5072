"""`--brevity-penalty`: ranks outputs lower if they are shorter than the training data predicts.

This is BP-Norm (Yang, Huang and Ma 2018), with lengths in characters. Tags, lemma symbols and the
segmentation into pieces then have no effect on it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from interleave_plugin.decoding.hypotheses import Hypothesis
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary

BREVITY_STATE_KEY = "interleave_brevity_penalty"
_MAX_SAMPLED_PAIRS = 5_000


class BrevityPenalty(NamedTuple):
    weight: float
    length_ratio: float
    """Target characters for each source character, in the training data."""

    def rescore_hypotheses(
        self, hypotheses: Iterable[Hypothesis], source_length: int, target: Vocabulary
    ) -> list[Hypothesis]:
        """Add the weighted logarithm of BLEU's brevity penalty to each score.

        Args:
            hypotheses: the finished hypotheses of one sentence.
            source_length: that sentence's number of characters.
            target: the vocabulary of `hypotheses`.
        """
        expected_length, rescored = self.length_ratio * source_length, []
        for hypothesis in hypotheses:
            length = max(1, target.count_characters(hypothesis.steps))
            penalty = self.weight * max(0.0, expected_length / length - 1)
            rescored.append(hypothesis._replace(score=hypothesis.score - penalty))
        return rescored


def estimate_length_ratio(pairs: Any, source: Vocabulary, target: Vocabulary) -> float:
    """Return the `length_ratio` of `pairs`, a non-empty `LanguagePairDataset`, from a sample."""
    sample_size = min(len(pairs), _MAX_SAMPLED_PAIRS)
    # A fixed stride could select the same pairs from each copy of an upsampled corpus.
    indices = np.random.default_rng(0).choice(len(pairs), sample_size, replace=False).tolist()
    source_length, target_length = (
        vocabulary.count_characters(np.concatenate([side[index].numpy() for index in indices]))
        for side, vocabulary in ((pairs.src, source), (pairs.tgt, target))
    )
    return target_length / max(1, source_length)
