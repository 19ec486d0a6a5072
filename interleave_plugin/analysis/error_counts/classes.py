"""The error classes of one sentence (Popović 2011, the Hjerson method)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from interleave_plugin.analysis.error_counts.alignment import align_words
from interleave_plugin.analysis.typography import normalize_typography
from interleave_plugin.vocabulary.word import UNSET, Word

CLASSES = ("inflection", "reordering", "missing", "extra", "lexical")
CORRECT = "correct"
# A word in several classes is labelled with the last of them.
_LABEL_ORDER = ("inflection", "typography", "missing", "extra", "lexical", "reordering")


class SideErrors(NamedTuple):
    """The errors on one side of a sentence pair.

    Attributes:
        words: The words of this side.
        unmatched: The indices of the words that the other side's bag of words lacks.
        classes: Word indices by class. `typography` is the subset of Hjerson's `inflection`
            that differs from the other side only in case, quotation marks or dashes.
    """

    words: Sequence[Word]
    unmatched: list[int]
    classes: dict[str, list[int]]

    def get_labels(self) -> list[str]:
        """Return one label for each word: a class, or `CORRECT`."""
        labels = [CORRECT] * len(self.words)
        for name in _LABEL_ORDER:
            for index in self.classes.get(name, ()):
                labels[index] = name
        return labels


class SentenceErrors(NamedTuple):
    edit_count: int
    reference: SideErrors
    hypothesis: SideErrors


class _AlignedSide:
    """One side's words, and the indices of those that the alignment edits."""

    def __init__(self, words: Sequence[Word], substituted: list[int], unaligned: list[int]):
        self.words = words
        self.substituted, self.unaligned = set(substituted), set(unaligned)
        self.edited = sorted(substituted + unaligned)

    def get_forms(self, indices: Sequence[int]) -> list[str]:
        return [self.words[index].form for index in indices]

    def get_lemmas(self, indices: Sequence[int]) -> list[str]:
        # Two words that both lack a lemma are not forms of one word.
        words = [self.words[index] for index in indices]
        return [word.form if word.lemma == UNSET else word.lemma for word in words]


def classify_errors(reference: Sequence[Word], hypothesis: Sequence[Word]) -> SentenceErrors:
    """Classify the words in which `hypothesis` and `reference` differ."""
    reference_forms = [word.form for word in reference]
    hypothesis_forms = [word.form for word in hypothesis]
    edits = align_words(reference_forms, hypothesis_forms)
    ref = _AlignedSide(reference, [row for row, _ in edits.substituted], edits.deleted)
    hyp = _AlignedSide(hypothesis, [column for _, column in edits.substituted], edits.inserted)
    _, rper = _partition_matches(range(len(reference)), reference_forms, hypothesis_forms)
    _, hper = _partition_matches(range(len(hypothesis)), hypothesis_forms, reference_forms)
    reference_errors = _classify_side(ref, rper, hyp, hper, "missing")
    hypothesis_errors = _classify_side(hyp, hper, ref, rper, "extra")
    _add_typography_class(reference_errors, hypothesis_errors)
    _add_typography_class(hypothesis_errors, reference_errors)
    edit_count = len(edits.substituted) + len(edits.deleted) + len(edits.inserted)
    return SentenceErrors(edit_count, reference_errors, hypothesis_errors)


def _classify_side(
    side: _AlignedSide,
    unmatched: list[int],
    other: _AlignedSide,
    other_unmatched: list[int],
    unaligned_class: str,
) -> SideErrors:
    inflected, other_errors = _partition_matches(
        unmatched, side.get_lemmas(unmatched), other.get_lemmas(other_unmatched)
    )
    reordered, _ = _partition_matches(
        side.edited, side.get_forms(side.edited), other.get_forms(other.edited)
    )
    classes = {
        "inflection": inflected,
        "reordering": reordered,
        unaligned_class: [index for index in other_errors if index in side.unaligned],
        "lexical": [index for index in other_errors if index in side.substituted],
    }
    return SideErrors(side.words, unmatched, classes)


def _add_typography_class(side: SideErrors, other: SideErrors) -> None:
    forms, other_forms = (
        [normalize_typography(each.words[index].form) for index in each.classes["inflection"]]
        for each in (side, other)
    )
    side.classes["typography"], side.classes["pure_inflection"] = _partition_matches(
        side.classes["inflection"], forms, other_forms
    )


def _partition_matches(
    indices: Sequence[int], keys: Sequence[str], other_keys: Sequence[str]
) -> tuple[list[int], list[int]]:
    """Split `indices` into those whose key is in the multiset `other_keys`, and the rest.

    Keys are matched from left to right, and each of `other_keys` is used once.
    """
    remaining = dict.fromkeys(other_keys, 0)
    for key in other_keys:
        remaining[key] += 1
    matched, unmatched = [], []
    for index, key in zip(indices, keys):
        if remaining.get(key):
            remaining[key] -= 1
            matched.append(index)
        else:
            unmatched.append(index)
    return matched, unmatched
