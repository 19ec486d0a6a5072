"""A finite automaton that accepts well-formed output, stored as tables for batched lookup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from interleave_plugin.decoding.constraints.subword_rules import (
    PLAIN_PATTERN,
    WordPosition,
    WordState,
    classify_subword,
    get_next_state,
)
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS, PAD

INFINITE_COST = 1 << 20
START_STATE = 0
_NO_TRANSITION = -1


class TokenAutomaton:
    """Accepts a sequence of words, each a tag and the pieces of a valid form.

    Pieces that have the same transitions in every state form one piece class.

    Args:
        vocabulary: the target side.
        check_spelling: if False, any piece may follow a tag or a piece.
        check_words: if False, tags may also stand anywhere.

    Attributes:
        tags, pieces: dictionary indices. `pieces` holds all that is not a tag, PAD or EOS.
        is_tag: (vocab_size,).
        piece_classes: the class of each of `pieces`, below `class_count`.
        is_complete: (states,), whether a tag or EOS may come next.
        completion_costs: (states,), the fewest pieces that lead to a complete state.
        piece_costs: (states, class_count), the same if the next piece has the given class.
            `INFINITE_COST` where the class is not allowed.
        min_word_length: the tokens of the shortest word, its tag included.
    """

    def __init__(
        self, vocabulary: Vocabulary, check_spelling: bool = True, check_words: bool = True
    ) -> None:
        self.tags = np.array(list(vocabulary.tags), dtype=np.int64)
        self.is_tag = np.zeros(len(vocabulary.symbols), dtype=bool)
        self.is_tag[self.tags] = True
        self.pieces = np.setdiff1d(np.flatnonzero(~self.is_tag), [PAD, EOS])
        patterns = _classify_pieces(vocabulary, self.pieces.tolist(), check_spelling, check_words)
        pattern_indices = {pattern: index for index, pattern in enumerate(dict.fromkeys(patterns))}

        start = after_tag = after_spaced_tag = in_word = WordState(WordPosition.UNTAGGED)
        if check_words and vocabulary.tags:
            start, in_word = WordState(WordPosition.BETWEEN_WORDS), WordState(WordPosition.IN_WORD)
            after_tag = WordState(WordPosition.AFTER_TAG)
            after_spaced_tag = WordState(WordPosition.AFTER_TAG, allows_spaces=True)
        roots = [start, after_tag, after_spaced_tag, in_word]
        states, transitions = _build_transitions(roots, list(pattern_indices))
        transitions, pattern_classes = np.unique(transitions, axis=1, return_inverse=True)
        self.piece_classes = pattern_classes.ravel()[[pattern_indices[key] for key in patterns]]
        self.class_count = transitions.shape[1]

        self.is_complete = np.array([state.is_complete for state in states])
        self.completion_costs, self.piece_costs = _compute_costs(transitions, self.is_complete)
        self.min_word_length = 1 + int(self.completion_costs[states[after_tag]])

        # Three classes follow those of the pieces: a tag, a tag that allows spaces, and no token.
        self._token_classes = np.full(len(self.is_tag), self.class_count + 2)
        self._token_classes[self.pieces] = self.piece_classes
        self._token_classes[self.tags] = self.class_count
        self._token_classes[list(vocabulary.spaced_tags)] = self.class_count + 1
        self._transitions = np.column_stack(
            [
                # A forced piece may violate the rules, and the search must continue after it.
                np.where(transitions == _NO_TRANSITION, states[in_word], transitions),
                np.full(len(states), states[after_tag]),
                np.full(len(states), states[after_spaced_tag]),
                np.arange(len(states)),
            ]
        )

    @property
    def max_completion_cost(self) -> int:
        """The most pieces that any unfinished word still needs."""
        return int(self.completion_costs[self.completion_costs < INFINITE_COST].max())

    def get_next_states(self, states: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Advance `states` (rows,) by `tokens` (rows,). PAD leaves a state unchanged."""
        return self._transitions[states, self._token_classes[tokens]]

    def accepts(self, tokens: Iterable[int]) -> bool:
        """Return whether `tokens`, with or without EOS, is well formed."""
        state = START_STATE
        for token_class in self._token_classes[list(tokens)]:
            if token_class < self.class_count:
                if self.piece_costs[state, token_class] >= INFINITE_COST:
                    return False
            elif not self.is_complete[state]:
                return False
            state = self._transitions[state, token_class]
        return bool(self.is_complete[state])


def _classify_pieces(
    vocabulary: Vocabulary, tokens: list[int], check_spelling: bool, check_words: bool
) -> list[bytes | None]:
    """Return the pattern of each of `tokens`; None for those that are never allowed."""
    allowed_tokens = set(vocabulary.pieces if check_words else tokens)

    def classify_token(token: int) -> bytes | None:
        if token not in allowed_tokens:
            return None
        if not check_spelling:
            return PLAIN_PATTERN
        return classify_subword(vocabulary.symbols[token], vocabulary.subword_format)

    return list(map(classify_token, tokens))


def _build_transitions(
    roots: list[WordState], patterns: Sequence[bytes | None]
) -> tuple[dict[WordState, int], np.ndarray]:
    """Return the index of each state reachable from `roots`, and the (states, patterns) table."""
    queue = list(dict.fromkeys(roots))
    indices = {state: index for index, state in enumerate(queue)}
    table = []
    for state in queue:
        successors = [get_next_state(state, pattern) for pattern in patterns]
        for successor in successors:
            if successor is not None and successor not in indices:
                indices[successor] = len(queue)
                queue.append(successor)
        table.append([_NO_TRANSITION if key is None else indices[key] for key in successors])
    return indices, np.array(table)


def _compute_costs(
    transitions: np.ndarray, is_complete: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `completion_costs` and `piece_costs`: shortest paths, by Bellman-Ford."""
    costs = np.where(is_complete, 0, INFINITE_COST)
    for _ in range(len(is_complete)):
        piece_costs = np.where(transitions == _NO_TRANSITION, INFINITE_COST, 1 + costs[transitions])
        costs = np.minimum(costs, piece_costs.min(1))
    return costs, piece_costs
