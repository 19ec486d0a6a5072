"""The search loop over one batch. It ranks and stops as fairseq's `SequenceGenerator` does.

The model and the strategy run on the device, and the constraints on the host. Each step has one
upload (beam indices, tokens, scores and the token mask) and one download (the `BeamStep`).
"""

from __future__ import annotations

import numpy as np

from interleave_plugin.decoding.blocked_vocabulary import BlockedVocabulary
from interleave_plugin.decoding.candidates import DeviceMask, get_mask_arrays, remove_banned_pieces
from interleave_plugin.decoding.constraints.rules import SearchConstraint
from interleave_plugin.decoding.constraints.state import ConstraintState
from interleave_plugin.decoding.hypotheses import FinishedHypotheses, Hypothesis
from interleave_plugin.decoding.step_decoders import StepDecoder
from interleave_plugin.decoding.strategies import SearchStrategy
from interleave_plugin.ops.transfer import download_tensors, upload_arrays


def run_beam_search(
    decoder: StepDecoder,
    constraint: SearchConstraint,
    strategy: SearchStrategy,
    vocabulary: BlockedVocabulary,
    beam_size: int,
    length_penalty: float,
) -> list[list[Hypothesis]]:
    """Return up to `beam_size` distinct hypotheses for each sentence, in no particular order."""
    batch_size = len(constraint.max_lengths)
    finished = FinishedHypotheses(constraint, beam_size, length_penalty)
    state = ConstraintState.create_initial(batch_size)
    scores = np.zeros((batch_size, 1), dtype=np.float32)  # (batch, beam)
    score_history = np.empty((batch_size, 0), dtype=np.float32)  # (rows, steps)
    # The arguments of `decoder.advance` and, if the batch shrinks, of `select_sentences`.
    decoder_updates: list[np.ndarray] = []

    while True:
        old_beam = scores.shape[1]
        sentence_indices = state.sentence_indices[::old_beam]
        mask_arrays = get_mask_arrays(constraint.compute_mask(state), vocabulary)
        tensors = upload_arrays([*mask_arrays, scores, *decoder_updates], vocabulary.device)
        mask = DeviceMask(*tensors[: len(mask_arrays)])
        device_scores, *updates = tensors[len(mask_arrays) :]
        if updates:
            decoder.advance(*updates[:2])
        if updates[2:]:
            decoder.select_sentences(*updates[2:])
        prediction = remove_banned_pieces(decoder.predict(), mask)
        step = strategy.step(prediction, mask, device_scores, sentence_indices)
        beam_indices, tokens, scores, eos_scores = download_tensors(step)

        finished.add_step(state, score_history, eos_scores.ravel())
        scores[finished.counts[sentence_indices] == beam_size] = -np.inf
        is_active = scores[:, 0] > -np.inf
        if not is_active.any():
            return finished.get_hypotheses()

        rows = (beam_indices + old_beam * np.arange(len(scores))[:, None]).ravel()
        tokens = tokens.ravel()
        decoder_updates = [rows, tokens]
        kept = _select_active_sentences(is_active, is_exact=decoder.is_compiled)
        if len(kept) < len(is_active):
            new_beam = scores.shape[1]
            kept_rows = (new_beam * kept[:, None] + np.arange(new_beam)).ravel()
            decoder_updates += [kept, kept_rows]
            rows, tokens, scores = rows[kept_rows], tokens[kept_rows], scores[kept]
        state = state.select_rows(rows).append_tokens(tokens, constraint.automaton)
        score_history = np.column_stack([score_history[rows], scores.ravel()])


def _select_active_sentences(is_active: np.ndarray, is_exact: bool) -> np.ndarray:
    """Return the indices of the sentences that stay in the batch, given `is_active` (batch,).

    The last active sentences replace finished ones, so that few cache rows move. Unless
    `is_exact`, the count is rounded up by at most an eighth, so that shapes repeat; a few finished
    sentences thus stay.
    """
    active_count = int(np.count_nonzero(is_active))
    if active_count == len(is_active):
        return np.arange(active_count)
    multiple = 1 if is_exact else max(1, 1 << active_count.bit_length() >> 4)
    kept = np.arange(min(-(-active_count // multiple) * multiple, len(is_active)))
    moved = len(kept) + np.flatnonzero(is_active[len(kept) :])
    kept[np.flatnonzero(~is_active[: len(kept)])[: len(moved)]] = moved
    return kept
