"""`--print-alignment`: from the decoder's attention to fairseq's hard and soft alignments."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from interleave_plugin.decoding.hypotheses import Hypothesis
from interleave_plugin.decoding.inputs import DecodingSpec
from interleave_plugin.decoding.step_decoders import StepDecoder
from interleave_plugin.vocabulary.side_vocabulary import LABELS
from interleave_plugin.vocabulary.special_symbols import EOS, PAD


def compute_attention(
    decoder: StepDecoder, src_tokens: Tensor, hypotheses: Sequence[Hypothesis], device: torch.device
) -> list[np.ndarray]:
    """Replay finished `hypotheses`, which spares the search an attention history for every beam.

    Args:
        decoder: newly started on `src_tokens` (batch, source_length), with `need_attention`.
        hypotheses: one for each sentence.

    Returns:
        For each hypothesis, (its tokens, its source tokens), both with EOS.
    """
    steps = np.full((len(hypotheses), max(len(each.steps) for each in hypotheses)), PAD)
    for row, hypothesis in zip(steps, hypotheses):
        row[: len(hypothesis.steps)] = hypothesis.steps
    rows = torch.arange(len(steps), device=device)
    weights = []
    for tokens in torch.from_numpy(steps).to(device).t():
        decoder.predict()
        weights.append(decoder.get_attention())
        decoder.advance(rows, tokens)
    attention = torch.stack(weights, 1).float().cpu().numpy()
    return [
        matrix[is_token][:, is_source]
        for matrix, is_token, is_source in zip(attention, steps != PAD, src_tokens.numpy() != PAD)
    ]


def extract_alignment(
    attention: np.ndarray, source: np.ndarray, target: np.ndarray, spec: DecodingSpec, soft: bool
) -> list:
    """Return fairseq's `alignment`. Indices count tags and lemmas, but only pieces are aligned.

    Args:
        attention: (len(target), len(source)).
        source, target: dictionary indices, with EOS.
        spec: says which tokens are tags. A labelling task's labels are aligned.
        soft: return every weight, formatted; otherwise a (source, target) pair for each piece.
    """
    target_tags = () if spec.target.subword_format == LABELS else spec.target.tags
    source_tags, lemmas = spec.source.tags, spec.source.lemmas
    is_source_tag = np.array([token in source_tags or token in lemmas for token in source.tolist()])
    is_target_tag = np.array([token in target_tags for token in target.tolist()])
    attention = attention * ~is_source_tag
    if soft:
        if is_source_tag.any():
            attention /= attention.sum(1, keepdims=True).clip(np.finfo(np.float32).tiny)
        attention[is_target_tag] = 0
        return [[f"{weight:.6f}" for weight in row] for row in attention.tolist()]
    source_indices = np.flatnonzero(~is_source_tag & (source != EOS))
    target_indices = np.flatnonzero(~is_target_tag & (target != EOS))
    if not len(source_indices):
        return []
    aligned = source_indices[attention[target_indices][:, source_indices].argmax(1)]
    return list(zip(aligned.tolist(), target_indices.tolist()))
