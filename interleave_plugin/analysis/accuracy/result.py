"""The result of `interleave accuracy`, and its JSON form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

INFREQUENT_MAX_COUNT = 10
# For each forcing mode, the subsets of the output that are evaluated.
FORCED_SUBSETS = {
    "force_tags": ("all", "infrequent", "oov"),
    "force_pos": ("all", "infrequent", "oov"),
    "force_words": ("tag", "pos"),
}


def compute_percentage(numerator: int, denominator: int) -> float:
    """Return the ratio in percent, or 0 if `denominator` is 0."""
    return 100 * numerator / denominator if denominator else 0.0


class AccuracyCounts(NamedTuple):
    """How many of `total` predictions are correct."""

    correct: int
    total: int

    @property
    def accuracy(self) -> float:
        return compute_percentage(self.correct, self.total)

    @property
    def error_rate(self) -> float:
        return compute_percentage(self.total - self.correct, self.total)

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "accuracy": self.accuracy}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> AccuracyCounts:
        total, correct = int(data["total"]), int(data["correct"])
        if not 0 <= correct <= total:
            raise ValueError(f"correct={correct} is not between 0 and total={total}")
        return cls(correct, total)


class Confusion(NamedTuple):
    """How often the tag `predicted` was output in place of the tag `reference`."""

    reference: str
    predicted: str
    frequency: int

    def to_json(self) -> dict[str, Any]:
        return {"reference": self.reference, "predicted": self.predicted, "count": self.frequency}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Confusion:
        return cls(str(data["reference"]), str(data["predicted"]), int(data["count"]))


class TagReplacement(NamedTuple):
    """How often the unseen tag `reference` was forced as the tag `forced`."""

    reference: str
    forced: str
    frequency: int

    def to_json(self) -> dict[str, Any]:
        return {"reference": self.reference, "forced": self.forced, "count": self.frequency}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> TagReplacement:
        return cls(str(data["reference"]), str(data["forced"]), int(data["count"]))


class LabelScores(NamedTuple):
    """The scores of one label set, in percent. The last three are for named entities."""

    words: int
    error_rate: float
    pos_error_rate: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None

    @property
    def percentages(self) -> tuple[float | None, ...]:
        """Every field but `words`."""
        return self[1:]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value is not None}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> LabelScores:
        optional_values = (data.get(key) for key in cls._fields[2:])
        scores = cls(int(data["words"]), float(data["error_rate"]), *optional_values)
        for value in scores.percentages:
            if value is not None and not 0 <= value <= 100:
                raise ValueError(f"{value} is not a percentage")
        return scores


@dataclass
class AccuracyResult:
    """The accuracy of one model on one split.

    Attributes:
        sentences: The number of translated sentences.
        unseen_tags: The number of reference tags that are not in the training data.
        forced: Counts by forcing mode and subset, with the keys of `FORCED_SUBSETS`.
        confusions: Tag errors under forced words, most frequent first; None if not measured.
        labels: Scores by label set.
        limits: By forcing mode, then by `length_limit` or `word_limit`, the numbers (from 1) of
            the sentences whose output reached that limit.
        tag_replacements: The most frequent back-offs of unseen reference tags.
    """

    sentences: int = 0
    unseen_tags: int = 0
    forced: dict[str, dict[str, AccuracyCounts]] = field(default_factory=dict)
    confusions: list[Confusion] | None = None
    labels: dict[str, LabelScores] = field(default_factory=dict)
    limits: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    tag_replacements: list[TagReplacement] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Return what `interleave accuracy --json` prints."""
        data: dict[str, Any] = {"sentences": self.sentences, "unseen_tags": self.unseen_tags}
        for mode, subsets in self.forced.items():
            data[mode] = {subset: counts.to_json() for subset, counts in subsets.items()}
        if self.confusions is not None:
            data["confusions"] = [confusion.to_json() for confusion in self.confusions]
        if self.labels:
            data["labels"] = {name: scores.to_json() for name, scores in self.labels.items()}
        if self.limits:
            data["limits"] = self.limits
        if self.tag_replacements:
            data["tag_replacements"] = [each.to_json() for each in self.tag_replacements]
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> AccuracyResult:
        """The inverse of `to_json`."""
        forced = {
            mode: {
                subset: AccuracyCounts.from_json(data[mode][subset])
                for subset in subsets
                if subset in data[mode]
            }
            for mode, subsets in FORCED_SUBSETS.items()
            if mode in data
        }
        confusions = data.get("confusions")
        return cls(
            int(data.get("sentences", 0)),
            int(data.get("unseen_tags", 0)),
            forced,
            None if confusions is None else list(map(Confusion.from_json, confusions)),
            {name: LabelScores.from_json(entry) for name, entry in data.get("labels", {}).items()},
            {
                mode: {limit: list(map(int, numbers)) for limit, numbers in limits.items()}
                for mode, limits in data.get("limits", {}).items()
            },
            list(map(TagReplacement.from_json, data.get("tag_replacements", ()))),
        )
