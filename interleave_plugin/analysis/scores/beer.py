"""BEER 2.0 (Stanojević and Sima'an 2014): a linear model over character and word n-gram matches."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import NamedTuple

from interleave_plugin.analysis.scores import beer_weights as weights

_MAX_CHARACTER_ORDER = 6
_MAX_WORD_ORDER = 4
_MAX_SKIP = 4
_LENGTH_RATIO_IF_EMPTY = 100_000


class BeerFeatures(NamedTuple):
    """One sentence's lengths and, by feature name, its multiset of n-grams."""

    character_count: int
    word_count: int
    ngrams: Mapping[str, Counter[Hashable]]


def extract_beer_features(text: str) -> BeerFeatures:
    """Count the n-grams of `text`, whose words are separated by single spaces."""
    words = text.split(" ")
    ngrams: dict[str, Counter[Hashable]] = {}
    for order in range(1, _MAX_CHARACTER_ORDER + 1):
        # The weights were trained on items that are one character shorter than their order.
        starts = range(len(text) - order + 1)
        ngrams[f"char{order}"] = Counter([text[start : start + order - 1] for start in starts])
    for order in range(1, _MAX_WORD_ORDER + 1):
        counts: Counter[Hashable] = Counter(zip(*(words[offset:] for offset in range(order))))
        counts.update([(None, *words[:order]), (*words[-order:], None)])
        ngrams[f"word{order}"] = counts
    word_pairs = list(zip(words, words[1:]))
    for skip in range(1, _MAX_SKIP + 1):
        word_pairs += zip(words, words[skip + 1 :])
        ngrams[f"skip{skip}"] = Counter(word_pairs)
    ngrams["skip_any"] = Counter(combinations(words, 2))
    return BeerFeatures(len(text), len(words), ngrams)


def compute_beer(hypothesis: BeerFeatures, reference: BeerFeatures) -> float:
    """Return the sentence-level score, from 0 to 100."""
    total = weights.CHARACTER_LENGTH_WEIGHT * _compute_length_ratio(
        hypothesis.character_count, reference.character_count
    )
    total += weights.WORD_LENGTH_WEIGHT * _compute_length_ratio(
        hypothesis.word_count, reference.word_count
    )
    for feature, feature_weights in weights.FEATURE_WEIGHTS.items():
        predicted, expected = hypothesis.ngrams[feature], reference.ngrams[feature]
        shared = predicted.keys() & expected.keys()
        if match_count := sum([min(predicted[ngram], expected[ngram]) for ngram in shared]):
            precision = match_count / sum(predicted.values())
            recall = match_count / sum(expected.values())
            statistics = (
                min(precision, recall),
                max(precision, recall),
                2 * precision * recall / (precision + recall),
                math.sqrt(precision * recall),
            )
            total += sum(weight * value for weight, value in zip(feature_weights, statistics))
    return min(max(weights.INTERCEPT + weights.SCALE * total, 0.0), 100.0)


def _compute_length_ratio(first: int, second: int) -> float:
    shorter, longer = sorted((first, second))
    return longer / shorter - 1 if shorter else _LENGTH_RATIO_IF_EMPTY
