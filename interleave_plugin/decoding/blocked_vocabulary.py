"""A layout of the output layer in which the top pieces can be found without a full top-k."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interleave_plugin.decoding.constraints.automaton import TokenAutomaton
from interleave_plugin.vocabulary.special_symbols import EOS, PAD

BLOCK_SIZE = 32


class Prediction(NamedTuple):
    """One step's probabilities. A factored decoder alternates between decisions and pieces."""

    pieces: Tensor | None
    """(rows, BLOCK_SIZE, block_count), in the order of `BlockedVocabulary.piece_tokens`."""
    decisions: Tensor | None
    """(rows, 2 + tags), in the order of `BlockedVocabulary.decision_tokens`."""
    normalizer: Tensor | None = None
    """(rows, 1), if each row is still to be divided by it. That saves a pass over all pieces."""

    def normalize(self) -> Prediction:
        """Return fp32 probabilities that have no `normalizer`."""
        normalizer = 1 if self.normalizer is None else self.normalizer
        pieces, decisions = self.pieces, self.decisions
        return Prediction(
            None if pieces is None else (pieces.flatten(1).float() / normalizer).view_as(pieces),
            None if decisions is None else decisions.float() / normalizer,
        )


class BlockedVocabulary:
    """The target dictionary, reordered into blocks of pieces and then the tag decisions.

    A block's pieces share a class of the automaton, so the search can mask and rank blocks before
    pieces. The block is the last axis, so one vectorised pass finds every block's maximum.

    Attributes:
        piece_tokens: (BLOCK_SIZE, block_count), dictionary indices; PAD fills incomplete blocks.
        block_classes: (block_count,), each block's piece class.
        decision_tokens: (2 + tags,): PAD (a factored decoder continues the word), EOS, the tags.
        tokens: (columns,), the flattened `piece_tokens` followed by `decision_tokens`.
        is_padding: (columns,), True where PAD only fills a block.
        piece_table: (2, BLOCK_SIZE * block_count), each piece column's class and dictionary index.
        piece_columns: (vocab_size,), on the host: each piece's index in `tokens`.
    """

    def __init__(self, automaton: TokenAutomaton, device: torch.device) -> None:
        blocks, block_classes = [], []
        for piece_class in range(automaton.class_count):
            pieces = automaton.pieces[automaton.piece_classes == piece_class]
            padded = np.pad(pieces, (0, -len(pieces) % BLOCK_SIZE), constant_values=PAD)
            blocks.append(padded.reshape(-1, BLOCK_SIZE))
            block_classes += [piece_class] * len(blocks[-1])
        piece_tokens = np.concatenate(blocks).T.copy()
        self.device, self.block_count = device, len(block_classes)
        self.block_classes = torch.tensor(block_classes, device=device)
        self.piece_tokens = torch.from_numpy(piece_tokens).to(device)
        self.decision_tokens = torch.tensor([PAD, EOS, *automaton.tags.tolist()], device=device)
        self.tokens = torch.cat([self.piece_tokens.flatten(), self.decision_tokens])
        column_classes = self.block_classes.repeat(BLOCK_SIZE)
        self.piece_table = torch.stack([column_classes, self.piece_tokens.flatten()])
        self.is_padding = self.tokens == PAD
        self.is_padding[piece_tokens.size] = False
        self.piece_columns = np.zeros(len(automaton.is_tag), dtype=np.int64)
        self.piece_columns[piece_tokens.ravel()] = np.arange(piece_tokens.size)

    def split_columns(self, probabilities: Tensor, normalizer: Tensor | None = None) -> Prediction:
        """View (rows, columns), in the order of `tokens` or of its pieces, as a `Prediction`."""
        piece_count = self.piece_tokens.numel()
        decisions = probabilities[:, piece_count:] if probabilities.size(1) > piece_count else None
        pieces = probabilities[:, :piece_count].unflatten(1, (BLOCK_SIZE, self.block_count))
        return Prediction(pieces, decisions, normalizer)
