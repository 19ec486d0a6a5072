"""`--constraints`: beam search in which given phrases must occur in the output.

The method is dynamic beam allocation (Post and Vilar 2018; Hu et al. 2019), with fairseq's
constraint states and its order of candidates. Only pieces advance a state, so tags may stand
inside a phrase. It runs on the host, one sentence at a time, as fairseq's does.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq import token_generation_constraints as fairseq_constraints
from torch import Tensor

from interleave_plugin.decoding.blocked_vocabulary import BlockedVocabulary, Prediction
from interleave_plugin.decoding.candidates import DeviceMask, collect_candidates
from interleave_plugin.decoding.strategies import CONTINUATION_PENALTY, BeamStep
from interleave_plugin.models.factored.tag_embedding import CONTINUE_WORD, END_SENTENCE, FIRST_TAG
from interleave_plugin.ops.transfer import download_tensors
from interleave_plugin.vocabulary.special_symbols import EOS, PAD

Phrases = Sequence[Sequence[int]]
# fairseq sorts candidates by their score plus this for each constraint piece generated.
_BANK_BONUS = 100


class _Candidate(NamedTuple):
    beam_index: int
    column: int
    token: int
    state: Any
    """fairseq's `ConstraintState` after `token`. Its `bank` counts the constraint pieces."""
    bank: int


class LexicalConstraintStrategy:
    """A `SearchStrategy` for one batch, which divides the beam among the banks.

    Args:
        is_tag: (vocab_size,).
        phrases: for each sentence, the pieces of each of its phrases.
        is_ordered: whether the phrases must occur in the given order.
    """

    def __init__(
        self,
        vocabulary: BlockedVocabulary,
        is_tag: np.ndarray,
        beam_size: int,
        phrases: Sequence[Phrases],
        is_ordered: bool,
    ) -> None:
        self.vocabulary, self.is_tag, self.beam_size = vocabulary, is_tag, beam_size
        # For each sentence, the state of each of its live hypotheses.
        self.states = [[_create_state(each, is_ordered)] for each in phrases]

    def step(
        self,
        prediction: Prediction,
        mask: DeviceMask,
        cumulative_scores: Tensor,
        sentence_indices: np.ndarray,
    ) -> BeamStep:
        log_probs, dense_tokens = collect_candidates(prediction, mask, self.vocabulary)
        shape = *cumulative_scores.shape, -1
        all_scores, all_tokens = download_tensors(
            [log_probs.view(shape) + cumulative_scores[:, :, None], dense_tokens.int().view(shape)]
        )
        beam_indices = np.zeros((len(sentence_indices), self.beam_size), dtype=np.int64)
        tokens = np.full_like(beam_indices, PAD)
        new_scores = np.full(tokens.shape, -np.inf, dtype=np.float32)
        eos_scores = np.full(cumulative_scores.shape, -np.inf, dtype=np.float32)
        for index, sentence in enumerate(sentence_indices.tolist()):
            states = self.states[sentence]
            scores = all_scores[index, : len(states)]
            candidates = self._rank_candidates(states, scores, all_tokens[index], prediction)
            for ending in candidates[: self.beam_size]:
                if ending.token == EOS:
                    eos_scores[index, ending.beam_index] = scores[ending.beam_index, ending.column]
            survivors = [each for each in candidates if each.token != EOS][: self.beam_size]
            for slot, (beam_index, column, token, *_) in enumerate(survivors):
                beam_indices[index, slot], tokens[index, slot] = beam_index, token
                new_scores[index, slot] = scores[beam_index, column]
            self.states[sentence] = [survivor.state for survivor in survivors]
        return BeamStep(*map(torch.from_numpy, (beam_indices, tokens, new_scores, eos_scores)))

    def _rank_candidates(
        self, states: list[Any], scores: np.ndarray, tokens: np.ndarray, prediction: Prediction
    ) -> list[_Candidate]:
        """Return one sentence's top `2 * beam_size` candidates, taken from the banks in turn.

        `scores` and `tokens` are (hypotheses, columns).
        """
        ranking = scores.copy()
        candidates = []
        for beam_index, column in self._propose_candidates(states, ranking, prediction):
            token, state = int(tokens[beam_index, column]), states[beam_index]
            if token != PAD and not self.is_tag[token]:
                state = state.advance(token)
            candidates.append(_Candidate(beam_index, column, token, state, state.bank))
        candidates.sort(key=lambda each: -float(ranking[each[:2]]) - _BANK_BONUS * each.bank)
        stripes = [
            rank * (len(candidates) + 1) - bank
            for bank, members in groupby(candidates, key=lambda each: each.bank)
            for rank, _ in enumerate(members)
        ]
        order = np.argsort(stripes, kind="stable")[: 2 * self.beam_size]
        return [candidates[index] for index in order]

    def _propose_candidates(
        self, states: list[Any], ranking: np.ndarray, prediction: Prediction
    ) -> list[tuple[int, int]]:
        """Return (beam index, column) pairs: the top overall, each row's best, and its phrases.

        In `ranking` (hypotheses, columns), EOS is masked in place until the phrases are complete.
        """
        column_count = ranking.shape[1]
        pairs = set()
        for row, state in enumerate(states):
            if prediction.pieces is not None:
                columns = self.vocabulary.piece_columns[list(state.next_tokens())]
                pairs |= {(row, column) for column in columns.tolist()}
            if prediction.decisions is None:
                continue
            first_column = column_count - prediction.decisions.size(1)
            decisions = ranking[row, first_column:]
            decisions[CONTINUE_WORD] -= CONTINUATION_PENALTY
            if not state.finished:
                decisions[END_SENTENCE] = -np.inf
                # The next piece of a phrase needs one of these two decisions before it.
                pairs.add((row, first_column + CONTINUE_WORD))
                if len(decisions) > FIRST_TAG:
                    pairs.add((row, first_column + FIRST_TAG + int(decisions[FIRST_TAG:].argmax())))
        if states:
            top_count = min(2 * self.beam_size, ranking.size)
            top_indices = np.argpartition(ranking.ravel(), -top_count)[-top_count:]
            pairs |= {divmod(index, column_count) for index in top_indices.tolist()}
            pairs |= set(enumerate(ranking.argmax(1).tolist()))
        return sorted(pair for pair in pairs if ranking[pair] > -np.inf)


def _create_state(phrases: Phrases, is_ordered: bool) -> Any:
    if is_ordered:
        sequence = fairseq_constraints.ConstraintSequence(list(map(list, phrases)))
        return fairseq_constraints.OrderedConstraintState(sequence)
    trie = fairseq_constraints.ConstraintNode.create(phrases)
    return fairseq_constraints.UnorderedConstraintState(trie)
