"""Length statistics of the training data, which bound the search and decide sentence splitting."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Union

import numpy as np

Lengths = Union[Sequence[int], np.ndarray]

# The constant term of the length bound, in tokens. It covers short sentences, whose ratios vary.
_LENGTH_MARGIN = 10
# Quantiles and not maxima, so that a few misaligned pairs or URLs do not decide a bound.
_RATIO_QUANTILE, _WORD_QUANTILE, _SOURCE_QUANTILE = 0.995, 0.9999, 0.99
# In a corpus of short sentences the margin alone covers most pairs, and the quantile is too low.
_MIN_RATIO_OVER_MEAN = 1.5


@dataclass(frozen=True)
class LengthStatistics:
    """Lengths count tags and pieces but not EOS, unless a field's name says pieces."""

    length_ratio: float
    length_margin: int
    """Nearly every target has at most `length_ratio * source_length + length_margin` tokens."""
    max_word_pieces: int
    """Nearly every target word has at most this many pieces."""
    max_source_pieces: int
    """Nearly every source sentence has at most this many pieces."""

    @classmethod
    def from_lengths(
        cls,
        source_lengths: Lengths,
        target_lengths: Lengths,
        source_piece_counts: Lengths,
        word_length_histogram: Mapping[int, int],
    ) -> LengthStatistics:
        """Compute the statistics of a training set that has at least one pair.

        Args:
            source_lengths, target_lengths: for each pair, its tags and pieces, without EOS.
            source_piece_counts: for each pair, the pieces of its source, without tags and EOS.
            word_length_histogram: from a number of pieces to how many running target words have it.
        """
        source, target = np.maximum(source_lengths, 1), np.asarray(target_lengths, dtype=np.int64)
        ratio = max(
            np.quantile((target - _LENGTH_MARGIN) / source, _RATIO_QUANTILE),
            _MIN_RATIO_OVER_MEAN * target.sum() / source.sum(),
        )
        piece_counts, frequencies = zip(*sorted(word_length_histogram.items()))
        cumulative = np.cumsum(frequencies)
        return cls(
            round(float(ratio), 3),
            _LENGTH_MARGIN,
            int(piece_counts[np.searchsorted(cumulative, _WORD_QUANTILE * cumulative[-1])]),
            math.ceil(np.quantile(source_piece_counts, _SOURCE_QUANTILE)),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the value that the manifest stores."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> LengthStatistics:
        """Invert `to_json`."""
        return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})
