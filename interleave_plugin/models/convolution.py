"""`--convolutions`: residual blocks that mix neighbouring embeddings before an encoder or decoder.

From little data, self-attention is slow to learn that adjacent pieces form a word.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from interleave_plugin.models.interfaces import IncrementalDecoder
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.packing import PackedBatchLayout

ENCODER_OFFSETS = range(-2, 3)
DECODER_OFFSETS = range(-2, 1)


class ConvolutionBlock(nn.Module):
    """Adds to each embedding a feed-forward function of the embeddings at `offsets` from it.

    A new block is the identity, so it can be added to a trained model. `scale` is the factor
    that gives the embeddings about unit variance.
    """

    def __init__(self, embed_dim: int, offsets: range, scale: float, dropout_p: float) -> None:
        super().__init__()
        self.offsets, self.scale, self.dropout_p = offsets, scale, dropout_p
        self.fc1 = nn.Linear(len(offsets) * embed_dim, embed_dim)
        self.fc2 = nn.Linear(embed_dim, embed_dim)
        nn.init.zeros_(self.fc2.weight)
        nn.init.zeros_(self.fc2.bias)

    def forward(
        self, embeddings: Tensor, layout: PackedBatchLayout, context: ForwardContext
    ) -> Tensor:
        """Map packed (rows, embed_dim) to the same shape. Outside a sentence there are zeros."""
        lengths, neighbours = layout.lengths[layout.sentence_indices], []
        for offset in self.offsets:
            positions = layout.positions + offset
            is_inside = (positions >= 0) & (positions < lengths)
            neighbours.append(embeddings.roll(-offset, 0) * is_inside[:, None])
        return self.apply_to_windows(embeddings, torch.cat(neighbours, 1), context)

    def apply_to_windows(
        self, embeddings: Tensor, windows: Tensor, context: ForwardContext
    ) -> Tensor:
        """`windows` is (rows, offsets * embed_dim), the concatenated neighbours of each row."""
        hidden_states = context.apply_layers(windows * self.scale, self.fc1).relu()
        hidden_states = context.apply_dropout(hidden_states, self.dropout_p)
        output = context.apply_layers(hidden_states, self.fc2)
        return embeddings.add(output.to(embeddings.dtype), alpha=1 / self.scale)


class IncrementalConvolutions:
    """An `IncrementalDecoder` that passes each step's embeddings through `blocks` to `inner`.

    Attributes:
        windows: for each block, (rows, offsets * embed_dim), the inputs of the last steps.
    """

    def __init__(
        self,
        blocks: Iterable[ConvolutionBlock],
        inner: IncrementalDecoder,
        batch_size: int,
        context: ForwardContext,
    ) -> None:
        self.blocks, self.inner, self.context = list(blocks), inner, context
        self.batch_size = batch_size
        self.windows = [
            block.fc1.weight.new_zeros(batch_size, block.fc1.in_features) for block in self.blocks
        ]

    @property
    def attention_weights(self) -> Tensor | None:
        return self.inner.attention_weights

    def step(self, embeddings: Tensor) -> Tensor:
        for index, block in enumerate(self.blocks):
            previous = self.windows[index][:, embeddings.size(1) :]
            self.windows[index] = torch.cat([previous, embeddings], 1)
            embeddings = block.apply_to_windows(embeddings, self.windows[index], self.context)
        return self.inner.step(embeddings)

    def reorder(self, beam_indices: Tensor) -> None:
        self.inner.reorder(beam_indices)
        self.windows = [window.index_select(0, beam_indices) for window in self.windows]

    def select_sentences(self, sentence_indices: Tensor) -> None:
        self.inner.select_sentences(sentence_indices)
        self.windows = [
            window.unflatten(0, (self.batch_size, -1))[sentence_indices].flatten(0, 1)
            for window in self.windows
        ]
        self.batch_size = len(sentence_indices)
