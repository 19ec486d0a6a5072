"""The input and the output of a constraint: each hypothesis's state, and its allowed tokens.

Both hold numpy arrays with one row for each hypothesis. A sentence's rows are adjacent.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from interleave_plugin.decoding.constraints.automaton import START_STATE, TokenAutomaton
from interleave_plugin.vocabulary.special_symbols import EOS, PAD


class ConstraintState(NamedTuple):
    """All that a constraint may depend on. Fields have shape (rows,) unless stated."""

    sentence_indices: np.ndarray
    """Indices into the batch as it was before any sentence finished."""
    steps: np.ndarray
    """(rows, steps), the token of each step; PAD where a factored decoder continued a word."""
    lengths: np.ndarray
    """The number of tags and pieces."""
    word_counts: np.ndarray
    word_lengths: np.ndarray
    """The number of pieces since the last tag."""
    max_word_lengths: np.ndarray
    """The maximum of `word_lengths` over all steps."""
    last_tokens: np.ndarray
    automaton_states: np.ndarray

    @classmethod
    def create_initial(cls, batch_size: int) -> ConstraintState:
        """Return one empty hypothesis for each sentence."""
        zeros = np.zeros(batch_size, dtype=np.int64)
        return cls(
            sentence_indices=np.arange(batch_size),
            steps=np.empty((batch_size, 0), dtype=np.int32),
            lengths=zeros,
            word_counts=zeros,
            word_lengths=zeros,
            max_word_lengths=zeros,
            last_tokens=zeros + EOS,
            automaton_states=zeros + START_STATE,
        )

    def select_rows(self, rows: np.ndarray) -> ConstraintState:
        return ConstraintState(*(values[rows] for values in self))

    def append_tokens(self, tokens: np.ndarray, automaton: TokenAutomaton) -> ConstraintState:
        """Return the state after `tokens` (rows,), in which PAD means no token."""
        is_token, is_tag = tokens != PAD, automaton.is_tag[tokens]
        word_lengths = np.where(is_tag, 0, self.word_lengths + is_token)
        return ConstraintState(
            sentence_indices=self.sentence_indices,
            steps=np.column_stack([self.steps, tokens.astype(np.int32)]),
            lengths=self.lengths + is_token,
            word_counts=self.word_counts + is_tag,
            word_lengths=word_lengths,
            max_word_lengths=np.maximum(self.max_word_lengths, word_lengths),
            last_tokens=np.where(is_token, tokens, self.last_tokens),
            automaton_states=automaton.get_next_states(self.automaton_states, tokens),
        )


@dataclass
class TokenMask:
    """The tokens that may extend each hypothesis."""

    tags: np.ndarray
    """Boolean (rows, tags), or (rows, 1) while no rule has distinguished between tags."""
    piece_classes: np.ndarray
    """Boolean (rows, class_count)."""
    forced_pieces: np.ndarray
    """(rows,), one piece that is allowed regardless of its class, or PAD for none."""
    eos: np.ndarray
    """Boolean (rows,)."""
    tag_bonuses: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.float32))
    """(rows,), added to the scores of all tags; empty for none. See `SearchConstraint`."""
    banned_pieces: np.ndarray = field(default_factory=lambda: np.empty((2, 0), dtype=np.int64))
    """(2, count): rows, and for each a piece that is excluded although its class is allowed."""

    @property
    def allows_piece(self) -> np.ndarray:
        """Boolean (rows,): whether any piece is allowed."""
        return self.piece_classes.any(1) | (self.forced_pieces != PAD)
