"""Search strategies: which hypotheses continue after a step, and which end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from interleave_plugin.decoding.blocked_vocabulary import BlockedVocabulary, Prediction
from interleave_plugin.decoding.candidates import DeviceMask, collect_candidates, select_top
from interleave_plugin.models.factored.tag_embedding import CONTINUE_WORD, END_SENTENCE, FIRST_TAG
from interleave_plugin.vocabulary.special_symbols import EOS, UNK

# A factored decoder ranks decisions before it scores their pieces. A new word's tag accounts for
# much of that word's cost and CONTINUE_WORD for little, so without this penalty the beam fills
# with one endless word. It affects the ranking only, and no score.
CONTINUATION_PENALTY = 2.0


class BeamStep(NamedTuple):
    """The outcome of one step. Rows that hold no hypothesis come last, with a score of -inf."""

    beam_indices: Tensor
    """(batch, new_beam), the hypothesis of the same sentence that each new one extends."""
    tokens: Tensor
    """(batch, new_beam)."""
    cumulative_scores: Tensor
    """(batch, new_beam), sums of log-probabilities."""
    eos_scores: Tensor
    """(batch, old_beam), the cumulative score of each hypothesis that ends now; otherwise -inf."""


class SearchStrategy(Protocol):
    def step(
        self,
        prediction: Prediction,
        mask: DeviceMask,
        cumulative_scores: Tensor,
        sentence_indices: np.ndarray,
    ) -> BeamStep:
        """Choose the next tokens.

        Args:
            prediction, mask: with `batch * old_beam` rows.
            cumulative_scores: (batch, old_beam).
            sentence_indices: (batch,), each sentence's index in the initial batch.
        """


@dataclass(frozen=True)
class BeamSearchStrategy:
    """Keeps each sentence's top candidates. A hypothesis ends if its EOS is among them."""

    vocabulary: BlockedVocabulary
    beam_size: int
    decision_beam_size: int
    """The beam after a factored decoder's decisions, before their pieces are scored."""

    def step(
        self,
        prediction: Prediction,
        mask: DeviceMask,
        cumulative_scores: Tensor,
        sentence_indices: np.ndarray,
    ) -> BeamStep:
        pieces, decisions, _ = prediction
        batch_size = cumulative_scores.size(0)
        # (rows, candidates)
        scores, tokens = collect_candidates(prediction, mask, self.vocabulary, self.beam_size)
        scores += cumulative_scores.view(-1, 1)
        if decisions is None:
            eos_scores = torch.full_like(cumulative_scores, -torch.inf)
        else:
            eos_column = scores[:, END_SENTENCE - decisions.size(1)]
            eos_scores = eos_column.clone().view_as(cumulative_scores)
            eos_column.fill_(-torch.inf)
            if mask.tag_bonuses.numel():
                scores[:, FIRST_TAG - decisions.size(1) :] += mask.tag_bonuses

        # From here on, tensors are (batch, new_beam).
        if pieces is None:
            ranking = scores.clone()
            ranking[:, CONTINUE_WORD] -= CONTINUATION_PENALTY
            top_indices = select_top(ranking.view(batch_size, -1), self.decision_beam_size)[1]
            top_scores = scores.view(batch_size, -1).gather(1, top_indices)
        else:
            top_scores, top_indices = select_top(scores.view(batch_size, -1), self.beam_size)
        if decisions is not None:
            cutoff = select_top(torch.cat([top_scores, eos_scores], 1), self.beam_size)[0][:, -1:]
            eos_scores.masked_fill_(eos_scores < cutoff, -torch.inf)
        beam_indices = top_indices.div(scores.size(1), rounding_mode="trunc")
        top_tokens = tokens.view(batch_size, -1).gather(1, top_indices)
        return BeamStep(beam_indices, top_tokens, top_scores, eos_scores)


@dataclass(frozen=True)
class SamplingStrategy:
    """Samples one allowed token for each sentence, with a beam of 1.

    `top_k` and `top_p` (nucleus sampling) filter the allowed tokens if they are positive.
    """

    vocabulary: BlockedVocabulary
    top_k: int
    top_p: float
    rng: torch.Generator | None

    def step(
        self,
        prediction: Prediction,
        mask: DeviceMask,
        cumulative_scores: Tensor,
        sentence_indices: np.ndarray,
    ) -> BeamStep:
        log_probs, tokens = collect_candidates(prediction, mask, self.vocabulary)
        top_count = self.top_k if self.top_k > 0 else log_probs.size(1)
        top_log_probs, top_indices = select_top(log_probs, top_count)
        # A finished sentence may have no allowed token.
        weights = top_log_probs.softmax(1).nan_to_num(1.0)
        if self.top_p > 0:
            weights *= weights.cumsum(1) - weights < self.top_p
        columns = top_indices.gather(1, weights.multinomial(1, generator=self.rng))
        tokens, scores = tokens.gather(1, columns), cumulative_scores + log_probs.gather(1, columns)
        return BeamStep(
            beam_indices=torch.zeros_like(tokens),
            tokens=tokens,
            cumulative_scores=scores.masked_fill(tokens == EOS, -torch.inf),
            eos_scores=scores.masked_fill(tokens != EOS, -torch.inf),
        )


@dataclass(frozen=True)
class UnknownPenaltyStrategy:
    """Subtracts `penalty` from the log-probability of `<unk>`, then applies `strategy`."""

    strategy: SearchStrategy
    vocabulary: BlockedVocabulary
    penalty: float

    def step(
        self,
        prediction: Prediction,
        mask: DeviceMask,
        cumulative_scores: Tensor,
        sentence_indices: np.ndarray,
    ) -> BeamStep:
        if prediction.pieces is not None:
            column = int(self.vocabulary.piece_columns[UNK])
            slot, block = divmod(column, self.vocabulary.block_count)
            prediction.pieces[:, slot, block] *= float(np.exp(-self.penalty))
        return self.strategy.step(prediction, mask, cumulative_scores, sentence_indices)
