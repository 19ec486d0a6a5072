"""Scores of several systems, with confidence intervals and significance tests."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from interleave_plugin.analysis.scores.metrics import Metric, SentenceTooLongError, build_metrics
from interleave_plugin.analysis.scores.significance import Bootstrap, Comparison, Estimate
from interleave_plugin.analysis.systems import Document, System, check_parallel, get_all_runs
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import make_line_error

# Every command imports this package for its options, so numpy is imported only where it is used.
if TYPE_CHECKING:
    import numpy as np

logger = logging.getLogger(__name__)

MIN_RELIABLE_SENTENCES = 30
_MIN_SAMPLES, _MAX_SAMPLES = 100, 100_000


class SystemScores(NamedTuple):
    """By metric name: the estimate, and the statistics of shape (runs, sentences, k)."""

    name: str
    estimates: dict[str, Estimate]
    statistics: dict[str, np.ndarray]

    def compare(self, other: SystemScores) -> dict[str, Comparison]:
        """Return the comparison with `other` in each metric."""
        return {name: each.compare(other.estimates[name]) for name, each in self.estimates.items()}


class Scores(NamedTuple):
    """The scores of `systems`, of which the first is the baseline.

    Attributes:
        sample_count: The number of bootstrap samples.
        was_normalized: Whether Unicode normalisation changed any input line.
    """

    metrics: Mapping[str, Metric]
    systems: Sequence[SystemScores]
    sentence_count: int
    sample_count: int
    seed: int
    was_normalized: bool = False

    @property
    def signatures(self) -> dict[str, str]:
        # sacrebleu does not normalise, so its signature alone would not reproduce such a score.
        suffix = "|unicode:nfc" if self.was_normalized else ""
        return {name: metric.get_signature() + suffix for name, metric in self.metrics.items()}

    @property
    def primary_metric(self) -> str:
        """The name of the first metric, which ranks the systems."""
        return next(iter(self.metrics))

    def rank_systems(self) -> list[SystemScores]:
        """Return the systems from best to worst in the primary metric. The sort is stable."""

        def get_sort_key(system: SystemScores) -> float:
            estimate = system.estimates[self.primary_metric]
            return -estimate.direction * estimate.score.mean

        return sorted(self.systems, key=get_sort_key)

    def get_sentence_scores(self, system: SystemScores, metric: str) -> list[float]:
        """Return the score of each sentence in the first run of `system`."""
        return list(map(self.metrics[metric].compute_score, system.statistics[metric][0].tolist()))

    def select_sentences(self, indices: Sequence[int]) -> Scores:
        """Return the scores and significance tests for the sentences at `indices` alone."""
        bootstrap = Bootstrap(len(indices), self.sample_count, self.seed)
        systems = []
        for system in self.systems:
            statistics = {name: each[:, indices] for name, each in system.statistics.items()}
            systems.append(_score_system(system.name, statistics, self.metrics, bootstrap))
        return self._replace(systems=systems, sentence_count=len(indices))


def score_systems(
    references: Sequence[Document],
    systems: Sequence[System],
    metrics: Mapping[str, Metric] | None = None,
    samples: int = 1000,
    seed: int = 12345,
    language: str | None = None,
) -> Scores:
    """Score `systems` against `references`.

    Args:
        references: One or more reference translations.
        systems: The first is the baseline.
        metrics: From `build_metrics`; by default, all metrics that are installed.
        samples: The number of bootstrap samples.
        seed: The seed of the bootstrap.
        language: The target language, for the default `metrics`. Without it, the script of the
            first reference selects BLEU's tokenizer.
    """
    runs = get_all_runs(systems)
    check_parallel(references[0], [*references[1:], *runs])
    sentence_count = len(references[0].sentences)
    bootstrap = _make_bootstrap(sentence_count, samples, seed)
    metrics = metrics or build_metrics(language=language, references=references[0].texts)
    statistics = {
        name: _compute_statistics(metric, references, systems) for name, metric in metrics.items()
    }
    results = [
        _score_system(system.name, {m: statistics[m][index] for m in metrics}, metrics, bootstrap)
        for index, system in enumerate(systems)
    ]
    was_normalized = any(document.was_normalized for document in (*references, *runs))
    return Scores(metrics, results, sentence_count, samples, seed, was_normalized)


def scores_as_json(scores: Scores) -> dict[str, Any]:
    """Return the scores as `interleave score --json` prints them."""
    return {
        "signatures": scores.signatures,
        "bootstrap": {"samples": scores.sample_count, "seed": scores.seed},
        "systems": [_serialize_system(system, scores.systems[0]) for system in scores.systems],
    }


def _serialize_system(system: SystemScores, baseline: SystemScores) -> dict[str, Any]:
    estimates, comparisons = system.estimates.items(), system.compare(baseline).items()
    entry: dict[str, Any] = {
        "name": system.name,
        **{name: estimate.score.mean for name, estimate in estimates},
        "interval": {name: list(estimate.interval) for name, estimate in estimates},
        "p": {name: comparison.p_value for name, comparison in comparisons},
        "better": {name: comparison.is_better for name, comparison in comparisons},
        "worse": {name: comparison.is_worse for name, comparison in comparisons},
    }
    if any(len(estimate.score.runs) > 1 for _, estimate in estimates):
        entry["runs"] = {name: estimate.score.runs for name, estimate in estimates}
    return entry


def _make_bootstrap(sentence_count: int, sample_count: int, seed: int) -> Bootstrap:
    if not _MIN_SAMPLES <= sample_count <= _MAX_SAMPLES:
        raise InputError(f"--samples must be from {_MIN_SAMPLES} to {_MAX_SAMPLES:,}")
    if seed < 0:
        raise InputError("--seed must not be negative")
    if sentence_count < MIN_RELIABLE_SENTENCES:
        logger.warning(
            "With under %d sentences, confidence intervals and p-values are unreliable.",
            MIN_RELIABLE_SENTENCES,
        )
    return Bootstrap(sentence_count, sample_count, seed)


def _compute_statistics(
    metric: Metric, references: Sequence[Document], systems: Sequence[System]
) -> list[np.ndarray]:
    """Return an array of shape (runs, sentences, k) for each of `systems`."""
    import numpy as np

    runs = get_all_runs(systems)
    statistics = []
    for index in range(len(references[0].sentences)):
        hypotheses = [run.sentences[index].text for run in runs]
        # Similar systems often agree on a sentence.
        distinct = list(dict.fromkeys(hypotheses))
        try:
            rows = metric.compute_statistics(
                distinct, [reference.sentences[index].text for reference in references]
            )
        except SentenceTooLongError as error:
            documents = (*runs, *references)
            longest = max(documents, key=lambda each: each.sentences[index].text.count(" "))
            line_number = longest.sentences[index].line
            raise make_line_error(longest.origin, line_number, str(error)) from None
        statistics.append([rows[distinct.index(hypothesis)] for hypothesis in hypotheses])
    by_run = np.ascontiguousarray(np.array(statistics, dtype=np.float64).swapaxes(0, 1))
    return np.split(by_run, np.cumsum([len(system.runs) for system in systems[:-1]], dtype=int))


def _score_system(
    name: str,
    statistics: dict[str, np.ndarray],
    metrics: Mapping[str, Metric],
    bootstrap: Bootstrap,
) -> SystemScores:
    estimates = {
        key: bootstrap.estimate_score(statistics[key], each.compute_score, each.higher_is_better)
        for key, each in metrics.items()
    }
    return SystemScores(name, estimates, statistics)
