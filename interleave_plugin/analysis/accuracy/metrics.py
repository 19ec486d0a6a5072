"""Accuracy of forced decoding and of sequence labelling.

In every function, `references` and `outputs` hold one sequence for each sentence, and the two
sequences of a sentence have the same length.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from interleave_plugin.analysis.accuracy.result import (
    INFREQUENT_MAX_COUNT,
    AccuracyCounts,
    Confusion,
    LabelScores,
    compute_percentage,
)
from interleave_plugin.vocabulary.tags import Tag

Item = TypeVar("Item")
Sentences = Sequence[Sequence[Item]]


def compute_form_accuracy(
    references: Sentences[str], outputs: Sentences[str], counts: Mapping[str, int]
) -> dict[str, AccuracyCounts]:
    """Return the accuracy on `all`, `infrequent` and `oov` words.

    `counts` maps each word form to its frequency in the training data.
    """
    outcomes = [
        (counts.get(reference, 0), reference == predicted)
        for reference, predicted in _zip_words(references, outputs)
    ]
    return {
        "all": _count_correct(correct for _, correct in outcomes),
        "infrequent": _count_correct(
            correct for frequency, correct in outcomes if frequency <= INFREQUENT_MAX_COUNT
        ),
        "oov": _count_correct(correct for frequency, correct in outcomes if frequency == 0),
    }


def compute_tag_accuracy(
    references: Sentences[Tag], outputs: Sentences[Tag]
) -> dict[str, AccuracyCounts]:
    """Return the accuracy of the whole `tag` and of its `pos`."""
    pairs = _zip_words(references, outputs)
    return {
        "tag": _count_correct(reference == predicted for reference, predicted in pairs),
        "pos": _count_correct(reference.pos == predicted.pos for reference, predicted in pairs),
    }


def count_confusions(references: Sentences[Tag], outputs: Sentences[Tag]) -> list[Confusion]:
    """Return the pairs of differing tags, most frequent first."""
    counts = Counter(pair for pair in _zip_words(references, outputs) if pair[0] != pair[1])
    return [
        Confusion(reference.label, predicted.label, count)
        for (reference, predicted), count in counts.most_common()
    ]


def compute_label_scores(
    references: Sentences[Tag], outputs: Sentences[Tag], entities: bool
) -> LabelScores:
    """Return error rates and, if the labels are BIO-encoded `entities`, span-level F1."""
    accuracy = compute_tag_accuracy(references, outputs)
    scores = LabelScores(accuracy["tag"].total, accuracy["tag"].error_rate)
    if not entities:
        return scores._replace(pos_error_rate=accuracy["pos"].error_rate)
    expected, predicted = set(_extract_entities(references)), set(_extract_entities(outputs))
    correct_count = len(expected & predicted)
    return scores._replace(
        precision=compute_percentage(correct_count, len(predicted)),
        recall=compute_percentage(correct_count, len(expected)),
        f1=compute_percentage(2 * correct_count, len(expected) + len(predicted)),
    )


def _count_correct(outcomes: Iterable[bool]) -> AccuracyCounts:
    counts = Counter(outcomes)
    return AccuracyCounts(counts[True], counts[True] + counts[False])


def _zip_words(references: Sentences[Item], outputs: Sentences[Item]) -> list[tuple[Item, Item]]:
    if list(map(len, references)) != list(map(len, outputs)):
        raise ValueError("every output must have as many words as its reference")
    return list(zip(chain.from_iterable(references), chain.from_iterable(outputs)))


def _extract_entities(sentences: Sentences[Tag]) -> Iterator[tuple[int, int, int, str]]:
    """Yield each entity's sentence index, start, end and type."""
    for sentence_index, labels in enumerate(sentences):
        start, entity_type = 0, ""
        for index, label in enumerate([*(tag.pos for tag in labels), "O"]):
            if label != f"I-{entity_type}":
                if entity_type:
                    yield sentence_index, start, index, entity_type
                start, entity_type = index, label[2:]
