"""Combines a step's probabilities with its token mask, on the model's device."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interleave_plugin.decoding.blocked_vocabulary import BlockedVocabulary, Prediction
from interleave_plugin.decoding.constraints.state import TokenMask
from interleave_plugin.models.factored.tag_embedding import FIRST_TAG
from interleave_plugin.ops.cross_entropy import MIN_PROBABILITY, compute_max_probability
from interleave_plugin.ops.kernels import HAS_LLVM
from interleave_plugin.vocabulary.special_symbols import PAD


class DeviceMask(NamedTuple):
    """A `TokenMask` as tensors."""

    piece_classes: Tensor
    """(rows, class_count)."""
    allows_piece: Tensor
    """(rows, 1), as are the next three."""
    eos: Tensor
    forced_pieces: Tensor
    forced_columns: Tensor
    """The columns of `forced_pieces` in the blocked vocabulary."""
    tags: Tensor
    """(rows, tags) or (rows, 1)."""
    tag_bonuses: Tensor
    """(rows, 1), or (0, 1) for none."""
    banned_rows: Tensor
    """(count,), as is `banned_columns`."""
    banned_columns: Tensor


def get_mask_arrays(mask: TokenMask, vocabulary: BlockedVocabulary) -> list[np.ndarray]:
    """Return the fields of a `DeviceMask`, ready for upload."""
    return [
        mask.piece_classes,
        mask.allows_piece[:, None],
        mask.eos[:, None],
        mask.forced_pieces[:, None],
        vocabulary.piece_columns[mask.forced_pieces, None],
        mask.tags,
        mask.tag_bonuses[:, None],
        mask.banned_pieces[0],
        vocabulary.piece_columns[mask.banned_pieces[1]],
    ]


def remove_banned_pieces(prediction: Prediction, mask: DeviceMask) -> Prediction:
    """Zero their probabilities in place. They then rank below every other allowed token."""
    if prediction.pieces is not None and len(mask.banned_rows):
        prediction.pieces.flatten(1)[mask.banned_rows, mask.banned_columns] = 0
    return prediction


class Candidates(NamedTuple):
    """Some pieces, the forced piece and the decisions, each of shape (rows, candidates).

    Those that a factored decoder does not predict in this step are left out.
    """

    log_probs: Tensor
    """-inf where the mask forbids the token."""
    tokens: Tensor


def collect_candidates(
    prediction: Prediction,
    mask: DeviceMask,
    vocabulary: BlockedVocabulary,
    piece_count: int | None = None,
) -> Candidates:
    """Return each row's `piece_count` best allowed pieces or, by default, all piece columns."""
    pieces, decisions, normalizer = prediction
    is_allowed, probabilities, tokens = [], [], []
    if pieces is not None:
        flat_pieces = pieces.flatten(1)
        if piece_count is None:
            classes, all_tokens = vocabulary.piece_table
            piece_probs = flat_pieces
            piece_tokens = all_tokens.masked_fill(~mask.piece_classes[:, classes], PAD)
        else:
            piece_probs, piece_tokens = find_top_pieces(pieces, mask, vocabulary, piece_count)
        probabilities += [piece_probs, flat_pieces.gather(1, mask.forced_columns)]
        tokens.append(torch.cat([piece_tokens, mask.forced_pieces], 1))
        is_allowed.append(tokens[0] != PAD)
    if decisions is not None:
        # An interleaved decoder continues a word with a piece, and never with a decision.
        may_continue = mask.allows_piece if pieces is None else torch.zeros_like(mask.eos)
        is_allowed += [may_continue, mask.eos, mask.tags.expand(-1, decisions.size(1) - FIRST_TAG)]
        probabilities.append(decisions)
        tokens.append(vocabulary.decision_tokens.expand(decisions.size(0), -1))
    # The logarithms are finite even where a probability has underflowed.
    log_probs = torch.cat(probabilities, 1).float().clamp_min_(MIN_PROBABILITY).log_()
    if normalizer is not None:
        log_probs -= normalizer.log()
    log_probs.masked_fill_(torch.cat(is_allowed, 1).logical_not_(), -torch.inf)
    return Candidates(log_probs, torch.cat(tokens, 1))


def find_top_pieces(
    pieces: Tensor, mask: DeviceMask, vocabulary: BlockedVocabulary, count: int
) -> tuple[Tensor, Tensor]:
    """Return the probabilities and tokens, (rows, at most `count`), of the best allowed pieces.

    `pieces` is (rows, BLOCK_SIZE, block_count). PAD fills a row that has fewer allowed pieces.
    """
    if HAS_LLVM and pieces.is_cpu and pieces.dtype == torch.float32:
        from interleave_plugin.ops.kernels.top_k import select_masked_top

        table = vocabulary.piece_table
        return select_masked_top(pieces.flatten(1), mask.piece_classes, table, count, PAD)
    # The top k pieces lie in the k blocks with the highest maxima.
    is_allowed = mask.piece_classes.gather(1, vocabulary.block_classes.expand(len(pieces), -1))
    maxima = compute_max_probability(pieces, 1).masked_fill_(~is_allowed, -1)
    top_maxima, blocks = select_top(maxima, count)
    # (rows, k, BLOCK_SIZE)
    tokens = vocabulary.piece_tokens.t()[blocks].masked_fill_(top_maxima[:, :, None] < 0, PAD)
    probabilities = pieces.mT.gather(1, blocks[:, :, None].expand_as(tokens))
    top_probs, indices = select_top(probabilities.masked_fill_(tokens == PAD, -1).flatten(1), count)
    return top_probs, tokens.flatten(1).gather(1, indices)


def select_top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the values and indices of each row's top `count` columns, or of all if fewer."""
    return scores.topk(min(count, scores.size(1)))
