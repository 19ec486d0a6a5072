"""The constraint of a batch, and the rules that it is composed of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Union

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interleave_plugin.decoding.constraints.automaton import TokenAutomaton
from interleave_plugin.decoding.constraints.state import ConstraintState, TokenMask
from interleave_plugin.vocabulary.special_symbols import EOS, PAD
from interleave_plugin.vocabulary.tags import Tag

Tokens = Union[Sequence[int], np.ndarray]
TagPattern = Sequence[frozenset[int]]
"""For each word of an output, the dictionary indices of the tags that it may have."""
Rule = Callable[[TokenMask, ConstraintState], None]
"""Edits the mask in place."""


@dataclass
class SearchConstraint:
    """Allows well-formed output within the length limits, then applies `rules` in order."""

    automaton: TokenAutomaton
    rules: Sequence[Rule]
    max_lengths: np.ndarray
    """(batch,), in tags and pieces."""
    forced_word_counts: np.ndarray
    """(batch,), the words that must fit within `max_lengths`; 0 if their number is free."""
    max_word_pieces: np.ndarray
    """(batch,), the most pieces after one tag."""
    word_bonuses: np.ndarray
    """float32 (batch,), added to a hypothesis's score for each word until it finishes.

    With a fixed number of words, that changes no final ranking. Without it, a hypothesis that
    prolongs a word outranks those that have already paid for the next, improbable, forced tag.
    """

    def compute_mask(self, state: ConstraintState) -> TokenMask:
        """Return the tokens that may extend each hypothesis of `state`."""
        automaton, sentences = self.automaton, state.sentence_indices
        remaining_lengths = self.max_lengths[sentences] - state.lengths
        missing_words = np.maximum(self.forced_word_counts[sentences] - state.word_counts, 0)
        piece_budgets = remaining_lengths - missing_words * automaton.min_word_length
        word_budgets = np.maximum(
            self.max_word_pieces[sentences] - state.word_lengths,
            # A forced prefix may exceed the word limit, and its word must still be completed.
            automaton.completion_costs[state.automaton_states],
        )
        piece_budgets = np.minimum(piece_budgets, word_budgets)
        is_complete = automaton.is_complete[state.automaton_states]
        fits_word = (missing_words > 0) | (remaining_lengths >= automaton.min_word_length)
        mask = TokenMask(
            tags=(is_complete & fits_word)[:, None][:, : len(automaton.tags)],
            piece_classes=automaton.piece_costs[state.automaton_states] <= piece_budgets[:, None],
            forced_pieces=np.full(len(sentences), PAD),
            eos=is_complete,
        )
        if self.word_bonuses.any():
            mask.tag_bonuses = self.word_bonuses[sentences]
        for rule in self.rules:
            rule(mask, state)
        return mask

    def find_reached_limits(self, state: ConstraintState) -> tuple[np.ndarray, np.ndarray]:
        """Return, each boolean (rows,): no further word fits; some word has the maximum length."""
        max_lengths = self.max_lengths[state.sentence_indices]
        return (
            (max_lengths - state.lengths < self.automaton.min_word_length) & (max_lengths > 0),
            state.max_word_lengths >= self.max_word_pieces[state.sentence_indices],
        )


class _SequenceTable:
    """One sequence for each sentence, which reads as `fill_value` beyond its end."""

    def __init__(self, sequences: Sequence[Tokens], fill_value: int) -> None:
        self.table = np.full((len(sequences), 1 + max(map(len, sequences))), fill_value)
        for row, sequence in zip(self.table, sequences):
            row[: len(sequence)] = sequence

    def get_values(self, state: ConstraintState, positions: np.ndarray) -> np.ndarray:
        """Return (rows,): the value at `positions` (rows,) in each hypothesis's sentence."""
        return self.table[state.sentence_indices, np.minimum(positions, self.table.shape[1] - 1)]


def force_tags(patterns: Sequence[TagPattern | None], automaton: TokenAutomaton) -> Rule:
    """Give word i a tag from item i of the sentence's pattern, and end after the last item.

    A sentence whose pattern is None is not restricted.
    """
    is_free = np.array([pattern is None for pattern in patterns])
    set_indices: dict[frozenset[int], int] = {frozenset(): 0}
    sequences = [
        [set_indices.setdefault(tag_set, len(set_indices)) for tag_set in pattern or ()]
        for pattern in patterns
    ]
    table = _SequenceTable(sequences, fill_value=0)
    is_member = np.stack([np.isin(automaton.tags, list(tag_set)) for tag_set in set_indices])

    def apply_rule(mask: TokenMask, state: ConstraintState) -> None:
        indices = table.get_values(state, state.word_counts)
        mask.tags = mask.tags & (is_member[indices] | is_free[state.sentence_indices, None])
        mask.eos &= indices == 0

    return apply_rule


def force_tokens(
    prefixes: Sequence[Tokens], automaton: TokenAutomaton, any_tag: bool = False
) -> Rule:
    """Begin each output with its prefix. With `any_tag`, a tag there stands for every tag."""
    table = _SequenceTable(prefixes, fill_value=PAD)

    def apply_rule(mask: TokenMask, state: ConstraintState) -> None:
        tokens = table.get_values(state, state.lengths)
        is_forced = tokens != PAD
        if not is_forced.any():
            return
        is_tag = automaton.is_tag[tokens]
        forced_tags = is_tag[:, None] if any_tag else automaton.tags == tokens[:, None]
        mask.tags = np.where(is_forced[:, None], forced_tags, mask.tags)
        mask.piece_classes[is_forced] = False
        mask.forced_pieces[is_forced] = np.where(is_tag | (tokens == EOS), PAD, tokens)[is_forced]
        mask.eos[is_forced] = tokens[is_forced] == EOS

    return apply_rule


def require_min_length(min_length: int) -> Rule:
    """Forbid EOS before `min_length` tokens, unless no other token is allowed."""

    def apply_rule(mask: TokenMask, state: ConstraintState) -> None:
        if (is_short := state.lengths < min_length).any():
            mask.eos &= ~(is_short & (mask.allows_piece | mask.tags.any(1)))

    return apply_rule


def block_repeated_ngrams(size: int, automaton: TokenAutomaton) -> Rule:
    """Ban each piece that would repeat an n-gram of `size` pieces. Tags are skipped."""

    def apply_rule(mask: TokenMask, state: ConstraintState) -> None:
        if state.steps.shape[1] < size:
            return
        pieces = state.steps
        if len(automaton.tags):
            # Move each row's pieces to the right, and pad on the left.
            pieces = np.where(automaton.is_tag[pieces], PAD, pieces)
            pieces = np.take_along_axis(pieces, np.argsort(pieces != PAD, kind="stable"), 1)
        ngrams = sliding_window_view(pieces, size, axis=1)  # (rows, positions, size)
        matches = (ngrams[:, :, :-1] == ngrams[:, -1:, 1:]).all(2) & (ngrams[:, :, 0] != PAD)
        rows, positions = np.nonzero(matches & (mask.forced_pieces == PAD)[:, None])
        mask.banned_pieces = np.stack([rows, ngrams[rows, positions, -1]])

    return apply_rule


def require_valid_entities(labels: dict[int, Tag]) -> Rule:
    """Enforce IOB2 on `labels`, given by dictionary index: `I-X` only follows `B-X` or `I-X`."""
    may_follow = np.ones((1 + max(labels), len(labels)), dtype=bool)
    for column, label in enumerate(labels.values()):
        if label.pos.startswith("I-"):
            same_type = [token for token, other in labels.items() if other.pos[1:] == label.pos[1:]]
            may_follow[:, column] = False
            may_follow[same_type, column] = True

    def apply_rule(mask: TokenMask, state: ConstraintState) -> None:
        mask.tags = mask.tags & may_follow[state.last_tokens]

    return apply_rule
