"""What the translators return, and their report of the outputs that need attention."""

from __future__ import annotations

import dataclasses
import logging
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from interleave_plugin.corpus.sentence import Sentence

logger = logging.getLogger(__name__)
_MAX_LOGGED_NUMBERS = 20


class Translation(NamedTuple):
    """One output. The flags are those of `decoding.hypotheses.Hypothesis`."""

    text: str
    score: float
    """The natural-log probability after length and brevity penalties; of a split line, the mean."""
    at_length_limit: bool = False
    at_word_limit: bool = False
    is_retry: bool = False


class LineResult(NamedTuple):
    sentences: list[Sentence]
    """The input line after sentence splitting, with words if the model needs them."""
    translations: list[Translation]
    """At least one, the best first."""


@dataclass
class DecodingReport:
    """The lists hold the numbers, from 1, of the input sentences whose best output is affected."""

    sentences: int = 0
    length_limit: list[int] = field(default_factory=list)
    word_limit: list[int] = field(default_factory=list)
    retried: list[int] = field(default_factory=list)
    split: list[int] = field(default_factory=list)

    def add_result(self, result: LineResult) -> None:
        """Count the next input sentence."""
        self.sentences += 1
        best = result.translations[0]
        for numbers, is_affected in (
            (self.length_limit, best.at_length_limit),
            (self.word_limit, best.at_word_limit),
            (self.retried, best.is_retry),
            (self.split, len(result.sentences) > 1),
        ):
            if is_affected:
                numbers.append(self.sentences)

    def log_summary(self) -> None:
        """Log one line for each list that is not empty."""
        for level, numbers, event in (
            (logging.INFO, self.split, "were split into sentences"),
            (logging.INFO, self.retried, "looped, and were decoded again without repeats"),
            (logging.WARNING, self.length_limit, "reached the length limit"),
            (logging.WARNING, self.word_limit, "reached the word length limit"),
        ):
            if numbers:
                shown = ", ".join(map(str, numbers[:_MAX_LOGGED_NUMBERS]))
                shown += ", ..." * (len(numbers) > _MAX_LOGGED_NUMBERS)
                counts = len(numbers), self.sentences
                logger.log(level, "%d of %d lines %s: %s", *counts, event, shown)

    def to_json(self) -> dict[str, Any]:
        """Return what `--decoding-report` writes."""
        return dataclasses.asdict(self)
