"""`--arch interleave_mbart`: mBART's transformer, whose source ends with a language token."""

from __future__ import annotations

from typing import Any

import numpy as np
from fairseq.models import register_model, register_model_architecture
from fairseq.modules import PositionalEmbedding
from torch import Tensor, nn

from interleave_plugin.models.arguments import set_defaults
from interleave_plugin.models.batch import HostSide
from interleave_plugin.models.transformer.model import (
    Encoder,
    InterleaveTransformer,
    set_base_defaults,
)
from interleave_plugin.vocabulary.special_symbols import BOS, PAD


@register_model("interleave_mbart")
class InterleaveMbart(InterleaveTransformer):
    """Appends `<s>` to the source of a translation. Data never has that symbol.

    `--warm-start` gives it the embedding of the source language.
    """

    @classmethod
    def build_encoder(cls, args: Any, dictionary: Any, embed_tokens: nn.Embedding) -> Encoder:
        encoder = super().build_encoder(args, dictionary, embed_tokens)
        # The language token does not count towards `--max-source-positions`.
        encoder.embed_positions = PositionalEmbedding(
            encoder.max_source_positions + 1, embed_tokens.embedding_dim, PAD, learned=True
        )
        return encoder

    def _pack_source(self, task: str, tokens: np.ndarray, word_indices: Tensor | None) -> HostSide:
        if word_indices is None:
            tokens = np.pad(tokens, ((0, 0), (0, 1)), constant_values=BOS)
        return super()._pack_source(task, tokens, word_indices)


@register_model_architecture("interleave_mbart", "interleave_mbart")
def set_mbart_defaults(args: Any) -> None:
    """The defaults of fairseq's `mbart_large`."""
    set_defaults(args, encoder_embed_dim=1024, encoder_ffn_embed_dim=4096, activation_fn="gelu")
    set_defaults(args, layernorm_embedding=True, share_all_embeddings=True)
    for side in ("encoder", "decoder"):
        sizes = {"layers": 12, "attention_heads": 16, "learned_pos": True}
        set_defaults(args, **{f"{side}_{name}": value for name, value in sizes.items()})
    set_base_defaults(args)
