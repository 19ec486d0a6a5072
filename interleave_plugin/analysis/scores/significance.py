"""Paired bootstrap resampling (Koehn 2004), with the samples and the p-value of sacrebleu."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from interleave_plugin.analysis.scores.run_statistics import RunStatistics

if TYPE_CHECKING:
    import numpy as np

ALPHA = 0.05
_SAMPLES_PER_CHUNK = 100
_TOLERANCE = 1e-9


class Comparison(NamedTuple):
    """A system against another. `gain` is the score difference, positive if the first is ahead."""

    gain: float
    p_value: float

    @property
    def is_significant(self) -> bool:
        return self.p_value < ALPHA

    @property
    def is_better(self) -> bool:
        return self.gain > 0 and self.is_significant

    @property
    def is_worse(self) -> bool:
        return self.gain < 0 and self.is_significant

    @property
    def verdict(self) -> str:
        if self.is_better:
            return "better"
        return "worse" if self.is_worse else "no significant difference"

    def format_p_value(self) -> str:
        return f"{max(self.p_value, 0.001):.3f}"


class Estimate(NamedTuple):
    """A system's `score` in each run, and its mean over runs in each of the bootstrap `samples`."""

    score: RunStatistics
    samples: np.ndarray
    higher_is_better: bool

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% percentile confidence interval."""
        ordered = sorted(self.samples)
        tail_size = len(ordered) // 40
        return float(ordered[tail_size]), float(ordered[-tail_size - 1])

    @property
    def direction(self) -> int:
        """The factor, 1 or -1, that makes a better score the larger one."""
        return 1 if self.higher_is_better else -1

    def compare(self, other: Estimate) -> Comparison:
        """Test the difference from `other`, which must come from the same samples. Two-sided."""
        difference = self.score.mean - other.score.mean
        sample_differences = abs(self.samples - other.samples)
        centered = sample_differences - sample_differences.mean()
        # sacrebleu excludes ties, and so gives a system p = 0.001 against itself.
        extreme_count = int((centered >= abs(difference) - _TOLERANCE).sum())
        return Comparison(self.direction * difference, (extreme_count + 1) / (len(centered) + 1))


class Bootstrap:
    """Resampled test sets. Every system is scored on the same ones, which pairs the test."""

    def __init__(self, sentence_count: int, sample_count: int, seed: int):
        import numpy as np

        rng = np.random.default_rng(seed)
        # How often each sample contains each sentence. The mean is 1, so a byte suffices.
        self._counts = np.empty((sample_count, sentence_count), dtype=np.uint8)
        for row in self._counts:
            indices = rng.integers(sentence_count, size=sentence_count)
            row[:] = np.bincount(indices, minlength=sentence_count)

    def estimate_score(
        self,
        statistics: np.ndarray,
        compute_score: Callable[[Sequence[float]], float],
        higher_is_better: bool,
    ) -> Estimate:
        """Score a system on the test set and on every sample.

        Args:
            statistics: Additive sentence statistics, shape (runs, sentences, k).
            compute_score: Maps the k sums of a set of sentences to its score.
            higher_is_better: The direction of the score.
        """
        import numpy as np

        scores = [compute_score(run.sum(axis=0).tolist()) for run in statistics]
        samples = [list(map(compute_score, self._sum_samples(run))) for run in statistics]
        return Estimate(RunStatistics(scores), np.mean(samples, axis=0), higher_is_better)

    def _sum_samples(self, statistics: np.ndarray) -> list[list[float]]:
        """Sum `statistics` of shape (sentences, k) over each sample, giving (samples, k)."""
        starts = range(0, len(self._counts), _SAMPLES_PER_CHUNK)
        chunks = (self._counts[start : start + _SAMPLES_PER_CHUNK] for start in starts)
        return [totals for chunk in chunks for totals in (chunk @ statistics).tolist()]
