"""The default bounds on an output's length, for every decoder that the plugin has."""

from __future__ import annotations

import math
from dataclasses import dataclass

from interleave_plugin.vocabulary.manifest import Manifest

# A model may segment its output more finely than the training data, as BPE-dropout teaches it to.
_RATIO_HEADROOM, _WORD_HEADROOM = 1.2, 1.5
# Added to the pieces of the longest expected word, for an affix or a compound's second part.
_WORD_MARGIN = 4
# For a manifest without statistics. Tags on the target side alone double the first two.
_FALLBACK_RATIO, _FALLBACK_MARGIN, _FALLBACK_WORD_PIECES = 3, 10, 16

RETRY_SETTINGS = ((4, 1), (2, 1), (4, 4), (2, 4))
"""A sentence whose output reaches a limit is decoded again with each (n-gram size, beam factor)
in turn. Repeated n-grams are blocked, and a wider beam admits a less probable EOS."""


@dataclass(frozen=True)
class LengthLimit:
    """Lengths count tags and pieces, and not EOS.

    The defaults assume nothing about the data: fairseq's 200 tokens, or more for a long source.
    """

    ratio: float = 6
    margin: int = 16
    min_limit: int = 200
    word_pieces: int = _FALLBACK_WORD_PIECES

    @classmethod
    def from_manifest(cls, manifest: Manifest | None) -> LengthLimit:
        """Return the limit for a model trained on `manifest`'s data; None if it is unknown."""
        if manifest is None:
            return cls()
        if (statistics := manifest.length_statistics) is None:
            factor = 2 if manifest.target_tags and not manifest.source_tags else 1
            return cls(factor * _FALLBACK_RATIO, factor * _FALLBACK_MARGIN, min_limit=0)
        return cls(
            _RATIO_HEADROOM * statistics.length_ratio,
            statistics.length_margin,
            min_limit=0,
            word_pieces=statistics.max_word_pieces,
        )

    def compute_max_length(self, source_length: int) -> int:
        """Return the most tokens of an output for a source of `source_length` tokens."""
        return max(self.min_limit, math.ceil(self.ratio * source_length) + self.margin)

    def compute_max_word_pieces(self, longest_source_word: int) -> int:
        """Return the most pieces of an output word, which may be a copy of any source word."""
        expected = max(math.ceil(_WORD_HEADROOM * self.word_pieces), longest_source_word)
        return expected + _WORD_MARGIN
