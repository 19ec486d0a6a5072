"""Error classes summed over a test set: counts, rates and the change from the baseline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from interleave_plugin.analysis.error_counts.classes import CLASSES, SentenceErrors, classify_errors
from interleave_plugin.analysis.scores.run_statistics import RunStatistics
from interleave_plugin.analysis.systems import Document, System, check_parallel, get_all_runs
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.word import UNSET

EDIT_METRICS = ("wer", "rper", "hper")
# Hjerson's `inflection` is the sum of these two.
_INFLECTION_SUBCLASSES = ("pure_inflection", "typography")
CLASS_METRICS = (*CLASSES, "all_lexical", *_INFLECTION_SUBCLASSES)
ERROR_METRICS = (*EDIT_METRICS, *CLASS_METRICS)
_HYPOTHESIS_METRICS = ("hper", "extra")
_LEXICAL_CLASSES = ("missing", "extra", "lexical")
# In fewer distinct words, a real lemmatiser may find no inflected form.
_MIN_TYPES_FOR_LEMMA_CHECK = 100


class RunErrors:
    """The error counts of one run: in total, by part of speech and by sentence."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.by_pos: dict[str, Counter[str]] = {name: Counter() for name in CLASS_METRICS}
        self.by_sentence: dict[str, list[int]] = {name: [] for name in CLASS_METRICS}

    def get_count(self, metric: str, pos: str | None = None) -> int:
        return self.totals[metric] if pos is None else self.by_pos[metric][pos]

    def get_rate(self, metric: str) -> float:
        """Return the count of `metric` as a percentage of the words on its side."""
        side = "hypothesis_words" if metric in _HYPOTHESIS_METRICS else "reference_words"
        return 100 * self.totals[metric] / max(self.totals[side], 1)


@dataclass(frozen=True)
class SystemErrors:
    """The errors of a system's runs. The getters return None for a metric that is unavailable.

    Attributes:
        lemma_problem: Why inflection errors cannot be identified, or None if they can.
    """

    name: str
    runs: Sequence[RunErrors]
    lemma_problem: str | None = None

    def is_available(self, metric: str) -> bool:
        return not (self.lemma_problem and metric in ("inflection", *_INFLECTION_SUBCLASSES))

    def get_count(self, metric: str, pos: str | None = None) -> RunStatistics | None:
        if not self.is_available(metric):
            return None
        return RunStatistics([run.get_count(metric, pos) for run in self.runs])

    def get_rate(self, metric: str) -> RunStatistics | None:
        if not self.is_available(metric):
            return None
        return RunStatistics([run.get_rate(metric) for run in self.runs])

    def get_change(
        self, baseline: SystemErrors, metric: str, pos: str | None = None
    ) -> RunStatistics | None:
        """Return the change from `baseline` in percent; None if that has no such errors."""
        counts, base = self.get_count(metric, pos), baseline.get_count(metric, pos)
        if counts is None or base is None or not base.mean:
            return None
        return RunStatistics([100 * (count - base.mean) / base.mean for count in counts.runs])


def count_errors(reference: Document, systems: Sequence[System]) -> list[SystemErrors]:
    """Count the errors of each of `systems` against `reference`. All documents need words."""
    check_parallel(reference, get_all_runs(systems))
    lemma_problem = _check_lemmas([reference, *get_all_runs(systems)])
    return [
        SystemErrors(
            system.name, [_count_run(reference, run) for run in system.runs], lemma_problem
        )
        for system in systems
    ]


def classify_sentences(reference: Document, run: Document) -> Iterator[SentenceErrors]:
    """Yield the errors of each sentence of `run`."""
    for expected, actual in zip(reference.sentences, run.sentences):
        yield classify_errors(expected.words or (), actual.words or ())


def list_parts_of_speech(systems: Sequence[SystemErrors]) -> list[str]:
    """Return the parts of speech that have errors, in descending order of their count."""
    totals: Counter[str] = Counter()
    for run in (run for system in systems for run in system.runs):
        for name in CLASSES:
            totals.update(run.by_pos[name])
    return sorted(totals, key=lambda pos: (-totals[pos], pos))


def errors_as_json(systems: Sequence[SystemErrors]) -> dict[str, Any]:
    """Return the counts as `interleave errors --json` prints them."""
    baseline, entries = systems[0], []
    for system in systems:
        entry = {"name": system.name, **_serialize_counts(system, baseline, ERROR_METRICS, None)}
        for side in ("reference_words", "hypothesis_words"):
            entry[side] = _get_mean(system.get_count(side))
        entry["rates"] = {metric: _get_mean(system.get_rate(metric)) for metric in ERROR_METRICS}
        entry["by_pos"] = {
            pos: _serialize_counts(system, baseline, CLASS_METRICS, pos)
            for pos in list_parts_of_speech(systems)
        }
        if len(system.runs) > 1:
            counts = {metric: system.get_count(metric) for metric in ERROR_METRICS}
            entry["runs"] = {metric: each and each.runs for metric, each in counts.items()}
        entries.append(entry)
    return {"systems": entries, "lemma_problem": baseline.lemma_problem}


def _get_mean(statistics: RunStatistics | None) -> float | None:
    return None if statistics is None else statistics.mean


def _serialize_counts(
    system: SystemErrors, baseline: SystemErrors, metrics: Sequence[str], pos: str | None
) -> dict[str, Any]:
    return {
        **{metric: _get_mean(system.get_count(metric, pos)) for metric in metrics},
        "change": {name: _get_mean(system.get_change(baseline, name, pos)) for name in metrics},
    }


def _check_lemmas(documents: Sequence[Document]) -> str | None:
    """Return why the lemmas of `documents` cannot reveal inflection errors, or None.

    Raises:
        InputError: A document is plain text, or lacks the lemmas that others have.
    """
    unlemmatized, uninflected, is_any_inflected = [], [], False
    for document in documents:
        if not document.has_words:
            raise InputError(
                f"{document.origin}: error classes need words and lemmas; "
                "give CoNLL-U, or --lang to annotate the text"
            )
        words = (word for sentence in document.sentences for word in sentence.words or ())
        types = {(word.form, word.lemma) for word in words if word.form != UNSET}
        if any(lemma != UNSET and lemma.lower() != form.lower() for form, lemma in types):
            is_any_inflected = True
        elif types and all(lemma == UNSET for _, lemma in types):
            unlemmatized.append(document.origin)
        elif types:
            uninflected.append((len(types), document.origin))
    if unlemmatized and (is_any_inflected or uninflected):
        raise InputError(f"{unlemmatized[0]}: has no lemmas, unlike the other files")
    if unlemmatized:
        return "the annotation has no lemmas"
    if not is_any_inflected:
        return "every lemma equals its word form, as it does when the tagger has no lemmatiser"
    if uninflected and max(uninflected)[0] >= _MIN_TYPES_FOR_LEMMA_CHECK:
        return f"every lemma in {max(uninflected)[1]} equals its word form, unlike in other files"
    return None


def _count_run(reference: Document, run: Document) -> RunErrors:
    errors = RunErrors()
    totals = errors.totals
    tags_by_class: dict[str, list[str]] = {name: [] for name in (*CLASSES, *_INFLECTION_SUBCLASSES)}
    for sentence in classify_sentences(reference, run):
        totals["wer"] += sentence.edit_count
        totals["rper"] += len(sentence.reference.unmatched)
        totals["hper"] += len(sentence.hypothesis.unmatched)
        totals["reference_words"] += len(sentence.reference.words)
        totals["hypothesis_words"] += len(sentence.hypothesis.words)
        for name, tags in tags_by_class.items():
            side = sentence.hypothesis if name in _HYPOTHESIS_METRICS else sentence.reference
            tags.extend([side.words[index].upos for index in side.classes[name]])
            errors.by_sentence[name].append(len(side.classes[name]))
    tags_by_class["all_lexical"] = [tag for name in _LEXICAL_CLASSES for tag in tags_by_class[name]]
    lexical_counts = (errors.by_sentence[name] for name in _LEXICAL_CLASSES)
    errors.by_sentence["all_lexical"] = list(map(sum, zip(*lexical_counts)))
    for name, tags in tags_by_class.items():
        totals[name] = len(tags)
        errors.by_pos[name].update(tags)
    return errors
