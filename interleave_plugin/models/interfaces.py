"""What a model requires of its task, its encoder and its decoder."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from interleave_plugin.models.factored.output import FactoredOutput
from interleave_plugin.models.factored.tag_embedding import TagEmbedding
from interleave_plugin.models.word_embedding import WordEmbedding
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.packing import PackedBatchLayout


@runtime_checkable
class DictionaryProvider(Protocol):
    """One of this plugin's tasks."""

    cfg: Any
    dictionaries: Any
    """`data.dictionaries.TaskDictionaries`."""

    @property
    def label_sets(self) -> list[str]:
        """The names of the labelling tasks."""


class EncoderOutput(NamedTuple):
    hidden_states: Tensor
    """(rows, dim), packed."""
    layout: PackedBatchLayout
    word_vectors: Tensor | None = None
    """For labelling: (batch, max_length, embed_dim), one vector per word and one for EOS."""


class IncrementalDecoder(Protocol):
    """A decoder during beam search. Every sentence has the same number of rows; at first, one."""

    @property
    def attention_weights(self) -> Tensor | None:
        """If requested: (rows, source_length), the last step's attention over the source."""

    def step(self, embeddings: Tensor) -> Tensor:
        """Map each row's input (rows, embed_dim) to the state that predicts the next token."""

    def reorder(self, beam_indices: Tensor) -> None:
        """Let new row i continue row `beam_indices[i]`, which belongs to the same sentence."""

    def select_sentences(self, sentence_indices: Tensor) -> None:
        """Keep only these sentences, in this order."""


class PackedEncoder:
    """A mixin for encoders on packed rows. The subclass sets the attributes."""

    embed_tokens: nn.Embedding
    word_dropout_p: float
    convolutions: nn.ModuleList
    embed_scale: float
    tag_embedding: TagEmbedding | None
    word_embedding: WordEmbedding | None

    def encode(
        self, embeddings: Tensor, layout: PackedBatchLayout, context: ForwardContext
    ) -> Tensor:
        """Map unscaled token embeddings (rows, embed_dim) to hidden states (rows, dim)."""
        raise NotImplementedError


class PackedDecoder:
    """A mixin for decoders on packed rows. The subclass sets the attributes."""

    embed_tokens: nn.Embedding
    word_dropout_p: float
    convolutions: nn.ModuleList
    embed_scale: float
    output_projection: nn.Linear
    tag_embedding: TagEmbedding | None
    factored: FactoredOutput | None

    def decode(
        self,
        embeddings: Tensor,
        layout: PackedBatchLayout,
        encoder_out: EncoderOutput,
        context: ForwardContext,
    ) -> Tensor:
        """Map unscaled embeddings (rows, embed_dim) to the output layer's input (rows, dim)."""
        raise NotImplementedError

    def create_incremental_decoder(
        self, encoder_out: EncoderOutput, context: ForwardContext, need_attention: bool = False
    ) -> IncrementalDecoder:
        """Begin a search. With `need_attention`, each step records its attention weights."""
        raise NotImplementedError

    def get_cross_attention_names(self) -> list[str]:
        """Return the qualified names of the submodules that attend to the encoder output."""
        raise NotImplementedError
