"""Finished hypotheses, collected in arrays during the search and unpacked after it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from interleave_plugin.decoding.constraints.rules import SearchConstraint
from interleave_plugin.decoding.constraints.state import ConstraintState
from interleave_plugin.vocabulary.special_symbols import EOS, PAD


class Hypothesis(NamedTuple):
    score: float
    """The log-probability, normalised by the length penalty, minus any brevity penalty."""
    steps: np.ndarray
    """The token of each step, EOS last; PAD where a factored decoder continued a word."""
    cumulative_scores: np.ndarray
    """The log-probability after each step."""
    at_length_limit: bool = False
    """Whether the length limit, and not the model, may have ended the output."""
    at_word_limit: bool = False
    """Whether some word has the maximum number of pieces."""
    is_retry: bool = False
    """Whether a first search reached a limit, and this one blocked repeated n-grams."""

    @property
    def at_any_limit(self) -> bool:
        return self.at_length_limit or self.at_word_limit

    @property
    def tokens(self) -> np.ndarray:
        """The tags and pieces, and EOS."""
        return self.steps[self.steps != PAD]

    @property
    def token_scores(self) -> np.ndarray:
        """The log-probability of each of `tokens`."""
        scores = self.cumulative_scores[self.steps != PAD]
        scores[1:] = scores[1:] - scores[:-1]  # `np.diff` with `prepend` is ten times slower.
        return scores


class FinishedHypotheses:
    """The first `beam_size` hypotheses that each sentence of a batch finishes."""

    def __init__(self, constraint: SearchConstraint, beam_size: int, length_penalty: float) -> None:
        self.constraint, self.beam_size, self.length_penalty = constraint, beam_size, length_penalty
        self.counts = np.zeros(len(constraint.max_lengths), dtype=np.int64)
        self._chunks: list[tuple[ConstraintState, np.ndarray]] = []

    def add_step(
        self, state: ConstraintState, score_history: np.ndarray, eos_scores: np.ndarray
    ) -> None:
        """Add the hypotheses that end in this step, the best first while their sentence has slots.

        Args:
            state: the hypotheses before the step.
            score_history: (rows, steps), their cumulative score after each earlier step.
            eos_scores: (rows,), their cumulative score with EOS; -inf for those that do not end.
        """
        rows = np.flatnonzero(eos_scores > -np.inf)
        if not len(rows):
            return
        rows = rows[np.lexsort((-eos_scores[rows], state.sentence_indices[rows]))]
        sentences = state.sentence_indices[rows]
        ranks = np.arange(len(rows)) - np.searchsorted(sentences, sentences)
        rows = rows[self.counts[sentences] + ranks < self.beam_size]
        self.counts += np.bincount(state.sentence_indices[rows], minlength=len(self.counts))
        scores = np.column_stack([score_history[rows], eos_scores[rows]])
        self._chunks.append((state.select_rows(rows), scores))

    def get_hypotheses(self) -> list[list[Hypothesis]]:
        """Return each sentence's hypotheses, in the order in which they finished."""
        results: list[list[Hypothesis]] = [[] for _ in self.counts]
        for state, cumulative_scores in self._chunks:
            steps = np.column_stack([state.steps, np.full(len(cumulative_scores), EOS)])
            word_counts = self.constraint.automaton.is_tag[steps].cumsum(1, dtype=np.float32)
            cumulative_scores -= (
                self.constraint.word_bonuses[state.sentence_indices, None] * word_counts
            )
            scores = cumulative_scores[:, -1] / (state.lengths + 1.0) ** self.length_penalty
            limits = (flags.tolist() for flags in self.constraint.find_reached_limits(state))
            hypotheses = map(Hypothesis, scores.tolist(), steps, cumulative_scores, *limits)
            for sentence, hypothesis in zip(state.sentence_indices.tolist(), hypotheses):
                results[sentence].append(hypothesis)
        return results
