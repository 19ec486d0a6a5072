"""Decide which parts of a morphological tag get a CRF of their own."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from interleave_plugin.corpus.tagging.trained.treebank import FEATURES, UPOS, XPOS, Treebank
from interleave_plugin.vocabulary.word import UNSET, Word

_MAX_LABELS = 60
_MAX_FEATURE_CRFS = 8
_AGREEMENT_FEATURE_COUNT = 3
_UPOS_WEIGHT = 2.0
_JOINT_WEIGHT = 1.0
_FEATURE_WEIGHT = 0.5


class MorphTag(NamedTuple):
    upos: str
    xpos: str
    features: str

    @classmethod
    def from_word(cls, word: Word) -> MorphTag:
        return cls(word.upos, word.xpos, word.features)


class Projection(NamedTuple):
    """Maps whole tags to the labels of one CRF."""

    labels: np.ndarray
    """Shape (tags,)."""
    weight: float
    """The factor of this CRF's scores in decoding."""
    layer: str
    """The annotation layer that the labels need."""

    def can_learn_from(self, auxiliary: Treebank) -> bool:
        """Whether `auxiliary` has these labels. XPOS tag sets differ between treebanks."""
        return self.layer != XPOS and self.layer in auxiliary.layers


def choose_projections(tag_counts: Counter[MorphTag], tags: Sequence[MorphTag]) -> list[Projection]:
    """Return the projections of `tags` that suit a treebank with `tag_counts`."""
    counts = [tag_counts[tag] for tag in tags]
    upos = [tag.upos for tag in tags]
    parsed = [_parse_features(tag) for tag in tags]
    names = sorted({name for tag in tag_counts for name in _parse_features(tag)})
    columns = [[features.get(name) for features in parsed] for name in names]
    # The features that UPOS determines least come first: typically case, gender and number.
    columns.sort(key=lambda column: -_compute_entropy(list(zip(upos, column)), counts))
    agreement = columns[:_AGREEMENT_FEATURE_COUNT]
    candidates: list[tuple[Sequence[Hashable], float, str]] = [
        (list(zip(*agreement)), _JOINT_WEIGHT, FEATURES),
        *((list(zip(upos, column)), _JOINT_WEIGHT, FEATURES) for column in agreement),
        ([tag.xpos for tag in tags], _JOINT_WEIGHT, XPOS),
        (list(zip(*columns[_MAX_FEATURE_CRFS:])), _FEATURE_WEIGHT, FEATURES),
        *((column, _FEATURE_WEIGHT, FEATURES) for column in columns[:_MAX_FEATURE_CRFS]),
    ]
    return [
        Projection(_index_labels(upos, counts), _UPOS_WEIGHT, UPOS),
        *(
            Projection(_index_labels(keys, counts), weight, layer)
            for keys, weight, layer in candidates
            if len(_sum_counts(keys, counts)) > 1
        ),
    ]


def _parse_features(tag: MorphTag) -> dict[str, str]:
    items = [] if tag.features == UNSET else tag.features.split("|")
    return {item.partition("=")[0]: item for item in items}


def _sum_counts(keys: Sequence[Hashable], counts: Sequence[int]) -> Counter[Hashable]:
    """Return the total count of each key, without those whose total is 0."""
    totals: Counter[Hashable] = Counter()
    for key, count in zip(keys, counts):
        totals[key] += count
    return +totals


def _compute_entropy(keys: Sequence[Hashable], counts: Sequence[int]) -> float:
    total = sum(counts)
    probabilities = [count / total for count in _sum_counts(keys, counts).values()]
    return -sum(probability * math.log(probability) for probability in probabilities)


def _index_labels(keys: Sequence[Hashable], counts: Sequence[int]) -> np.ndarray:
    """Number `keys` by frequency. The rarest share a label: training is quadratic in labels."""
    frequent = _sum_counts(keys, counts).most_common(_MAX_LABELS - 1)
    ranks = {key: rank for rank, (key, _) in enumerate(frequent)}
    return np.array([ranks.get(key, len(ranks)) for key in keys])
