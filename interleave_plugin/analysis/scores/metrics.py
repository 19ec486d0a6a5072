"""BLEU, chrF, CharacTER and BEER as additive sentence statistics.

Summed statistics give the score of any subset of sentences, so that scores, confidence intervals
and significance tests share one code path.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from interleave_plugin.analysis.scores.beer import compute_beer, extract_beer_features
from interleave_plugin.analysis.scores.bleu import build_bleu
from interleave_plugin.errors import InputError

logger = logging.getLogger(__name__)

METRIC_TITLES = {"bleu": "BLEU", "chrf": "chrF", "character": "CharacTER", "beer": "BEER"}
_MISSING_CER_MESSAGE = "CharacTER needs the cer package: pip install cer"


class SentenceTooLongError(ValueError):
    """A sentence exceeds the length limit of a metric with superlinear cost."""


class Metric(Protocol):
    higher_is_better: bool

    def compute_statistics(
        self, hypotheses: Sequence[str], references: Sequence[str]
    ) -> list[list[float]]:
        """Return one row for each of `hypotheses`, which all translate the same sentence."""

    def compute_score(self, totals: Sequence[float]) -> float:
        """Return the score of the sentences whose rows sum to `totals`."""

    def get_signature(self) -> str:
        """Return the settings that reproduce the score. Call `compute_statistics` first."""


class SacrebleuMetric:
    """BLEU or chrF. sacrebleu has no public sentence statistics; its bootstrap uses these calls."""

    higher_is_better = True

    def __init__(self, metric: Any):
        self._metric = metric

    def compute_statistics(
        self, hypotheses: Sequence[str], references: Sequence[str]
    ) -> list[list[float]]:
        metric = self._metric
        # One sentence at a time: chrF's n-grams for a whole test set would exhaust the memory.
        [ngrams] = metric._cache_references([[reference] for reference in references])
        return [
            metric._compute_segment_statistics(metric._preprocess_segment(hypothesis), ngrams)
            for hypothesis in hypotheses
        ]

    def compute_score(self, totals: Sequence[float]) -> float:
        return self._metric._compute_score_from_stats(list(totals)).score

    def get_signature(self) -> str:
        return self._metric.get_signature().format()


class SentenceMeanMetric(ABC):
    """A metric whose corpus score is the mean of each sentence's best score over the references."""

    higher_is_better: bool

    def __init__(self, lowercase: bool, version: str):
        self._lowercase = lowercase
        self._version = version
        self._reference_count = 0

    def compute_statistics(
        self, hypotheses: Sequence[str], references: Sequence[str]
    ) -> list[list[float]]:
        self._reference_count = len(references)
        case = str.lower if self._lowercase else str
        select_best = max if self.higher_is_better else min
        targets = [self._preprocess(case(reference)) for reference in references]
        outputs = (self._preprocess(case(hypothesis)) for hypothesis in hypotheses)
        return [
            [select_best([self._score_sentence(output, target) for target in targets]), 1]
            for output in outputs
        ]

    def compute_score(self, totals: Sequence[float]) -> float:
        return totals[0] / totals[1]

    def get_signature(self) -> str:
        case = "lc" if self._lowercase else "mixed"
        return f"nrefs:{self._reference_count}|case:{case}|{self._version}"

    @abstractmethod
    def _preprocess(self, text: str) -> Any:
        """Return the representation of `text` that `_score_sentence` takes."""

    @abstractmethod
    def _score_sentence(self, hypothesis: Any, reference: Any) -> float:
        """Return a score from 0 to 100."""


class CharacTer(SentenceMeanMetric):
    """The character edit rate of Wang et al. (2016)."""

    higher_is_better = False
    # The search for shifts takes time that grows with the fourth power of the length.
    MAX_WORD_PAIRS = 250_000

    def __init__(self, lowercase: bool):
        try:
            from cer import calculate_cer
        except ImportError:
            raise InputError(_MISSING_CER_MESSAGE) from None
        super().__init__(lowercase, f"cer:{importlib.metadata.version('cer')}")
        self._calculate_cer = calculate_cer

    def _preprocess(self, text: str) -> list[str]:
        return text.split()

    def _score_sentence(self, hypothesis: list[str], reference: list[str]) -> float:
        if not reference:
            # cer would divide by zero.
            return 100.0 if hypothesis else 0.0
        if len(hypothesis) * len(reference) > self.MAX_WORD_PAIRS:
            raise SentenceTooLongError(
                f"{len(hypothesis):,} words against {len(reference):,} exceed CharacTER's limit of "
                f"{self.MAX_WORD_PAIRS:,} word pairs; use --metrics bleu,chrf"
            )
        return 100 * self._calculate_cer(hypothesis, reference)


class Beer(SentenceMeanMetric):
    """BEER 2.0 (Stanojević and Sima'an 2014)."""

    higher_is_better = True
    # One feature counts all pairs of words.
    MAX_WORDS = 2_000

    def __init__(self, lowercase: bool):
        super().__init__(lowercase, "version:2.0")

    def _preprocess(self, text: str) -> Any:
        if (word_count := text.count(" ") + 1) > self.MAX_WORDS:
            raise SentenceTooLongError(
                f"{word_count:,} words exceed BEER's limit of {self.MAX_WORDS:,}; "
                "use --metrics bleu,chrf"
            )
        return extract_beer_features(text)

    def _score_sentence(self, hypothesis: Any, reference: Any) -> float:
        return compute_beer(hypothesis, reference)


def build_metrics(
    names: Sequence[str] | None = None,
    lowercase: bool = False,
    tokenize: str | None = None,
    language: str | None = None,
    references: Iterable[str] = (),
) -> dict[str, Metric]:
    """Return metrics by name.

    Args:
        names: Keys of `METRIC_TITLES`; by default, all metrics that are installed.
        lowercase: Whether every metric ignores case.
        tokenize: BLEU's tokenizer. By default, `language` and `references` select it.
        language: The code of the target language, if it is known.
        references: The reference sentences.
    """
    from sacrebleu.metrics import CHRF

    builders: dict[str, Callable[[], Metric]] = {
        "bleu": lambda: SacrebleuMetric(build_bleu(language, references, tokenize, lowercase)),
        "chrf": lambda: SacrebleuMetric(CHRF(lowercase=lowercase)),
        "character": lambda: CharacTer(lowercase),
        "beer": lambda: Beer(lowercase),
    }
    names = names or _list_installed_metrics()
    for name in names:
        if name not in builders:
            raise InputError(f"unknown metric {name!r}; choose from {', '.join(METRIC_TITLES)}")
    if tokenize and "bleu" not in names:
        raise InputError("--tokenize is for BLEU, which --metrics leaves out")
    return {name: builders[name]() for name in dict.fromkeys(names)}


def _list_installed_metrics() -> list[str]:
    if importlib.util.find_spec("cer"):
        return list(METRIC_TITLES)
    logger.warning("%s. It is left out.", _MISSING_CER_MESSAGE)
    return [name for name in METRIC_TITLES if name != "character"]
