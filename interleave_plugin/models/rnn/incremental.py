"""The conditional GRU, one position at a time, for both training and beam search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interleave_plugin.models.interfaces import EncoderOutput
from interleave_plugin.ops.deferred_linear import DeferredGradLinear
from interleave_plugin.ops.forward_context import ForwardContext, WeightAndBias
from interleave_plugin.ops.packing import select_in_place


class IncrementalRecurrentDecoder:
    """An `IncrementalDecoder`: a GRU on the input, attention, and a GRU on the attention context.

    The state and the attention are in fp32, also if the weights are in half precision.

    Attributes:
        state: (batch * beam, hidden_size).
        keys: (batch, 1, source_length, attention_dim).
        values: (batch, source_length, encoder_dim).
        encoder_mask: (batch, 1, source_length), added to the attention scores.
    """

    def __init__(
        self,
        decoder: Any,
        encoder_out: EncoderOutput,
        context: ForwardContext,
        need_attention: bool = False,
    ) -> None:
        self.decoder, self.context, self.need_attention = decoder, context, need_attention
        self.attention_weights: Tensor | None = None
        encoder_states, layout, _ = encoder_out
        self.values = layout.to_padded(encoder_states)[0, :, 0].float()
        keys = context.apply_layers(encoder_states, decoder.attention.key)
        self.keys = layout.to_padded(keys)[0].to(self.values.dtype)
        self.encoder_mask = layout.padding_mask[:, 0].to(self.values.dtype)

        # Each direction's final state: at the sentence's last token, and at its first.
        forward_states, backward_states = encoder_states.chunk(2, 1)
        final_states = [
            forward_states.index_select(0, layout.starts + layout.lengths - 1),
            backward_states.index_select(0, layout.starts),
        ]
        self.state = decoder.initial(torch.cat(final_states, 1)).float().tanh()

        first, second = decoder.first_gru, decoder.second_gru
        self.first_gru_hh = self._create_linear(first.weight_hh, first.bias_hh)
        self.query = self._create_linear(decoder.attention.query.weight, None)
        self.second_gru_ih = self._create_linear(second.weight_ih, second.bias_ih)
        self.second_gru_hh = self._create_linear(second.weight_hh, second.bias_hh)

    def compute_input_gates(self, embeddings: Tensor) -> Tensor:
        """Map (rows, embed_dim) to the first GRU's input projection (rows, 3 * hidden_size)."""
        decoder, gru = self.decoder, self.decoder.first_gru
        inputs = self.context.apply_dropout(embeddings * decoder.embed_scale, decoder.dropout_p)
        return self.context.apply_linear(inputs, _get_weights, gru.weight_ih, gru.bias_ih)

    def update_state(self, input_gates: Tensor) -> Tensor:
        """Advance one position. Return the new state and the attention context, concatenated."""
        hidden_gates = self.first_gru_hh(self.state)
        intermediate_state = _GruUpdate.apply(input_gates, hidden_gates, self.state)
        attention_context = self._attend(intermediate_state)
        gates = self.second_gru_ih(attention_context), self.second_gru_hh(intermediate_state)
        self.state = _GruUpdate.apply(*gates, intermediate_state)
        return torch.cat([self.state, attention_context], 1)

    def compute_output(self, features: Tensor) -> Tensor:
        """Map results of `update_state` to the output layer's input (rows, out_embed_dim)."""
        layer = self.decoder.hidden
        output = self.context.apply_layers(features, layer).to(layer.weight).tanh()
        return self.context.apply_dropout(output, self.decoder.dropout_p)

    def step(self, embeddings: Tensor) -> Tensor:
        return self.compute_output(self.update_state(self.compute_input_gates(embeddings)))

    def reorder(self, beam_indices: Tensor) -> None:
        self.state = self.state.index_select(0, beam_indices)

    def select_sentences(self, sentence_indices: Tensor) -> None:
        states_by_sentence = self.state.unflatten(0, (len(self.encoder_mask), -1))
        self.state = states_by_sentence[sentence_indices].flatten(0, 1)
        self.keys = select_in_place(self.keys, sentence_indices)
        self.values = select_in_place(self.values, sentence_indices)
        self.encoder_mask = self.encoder_mask[sentence_indices]

    def _create_linear(self, weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
        """Return a layer that every position applies."""
        if torch.is_grad_enabled():
            return DeferredGradLinear(weight, bias, self.context.dtype)
        return lambda inputs: self.context.apply_linear(inputs, _get_weights, weight, bias)

    def _attend(self, states: Tensor) -> Tensor:
        """MLP attention, from (batch * beam, hidden_size) to (batch * beam, encoder_dim)."""
        query = self.query(states).to(states.dtype).unflatten(0, (len(self.encoder_mask), -1))
        score_vector = self.decoder.attention.score.weight[0].float()
        scores = (self.keys + query[:, :, None]).tanh_() @ score_vector
        weights = (scores + self.encoder_mask).softmax(2)
        if self.need_attention:
            self.attention_weights = weights.flatten(0, 1)
        return (weights @ self.values).flatten(0, 1)


def _get_weights(weight: Tensor, bias: Tensor | None) -> WeightAndBias:
    return weight, bias


class _GruUpdate(torch.autograd.Function):
    """The element-wise part of torch's `GRUCell`, with a backward pass that copies less.

    Both projections have shape (rows, 3 * hidden_size): reset gate, update gate, candidate.
    """

    @staticmethod
    def forward(ctx: Any, input_gates: Tensor, hidden_gates: Tensor, state: Tensor) -> Tensor:
        input_gates, hidden_gates = input_gates.to(state), hidden_gates.to(state)
        split = 2 * state.size(1)
        gates = (input_gates[:, :split] + hidden_gates[:, :split]).sigmoid_()
        reset_gate, update_gate = gates.chunk(2, 1)
        hidden_candidate = hidden_gates[:, split:]
        candidate = torch.addcmul(input_gates[:, split:], reset_gate, hidden_candidate).tanh_()
        ctx.save_for_backward(reset_gate, update_gate, hidden_candidate, candidate, state)
        return torch.lerp(candidate, state, update_gate)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        reset_gate, update_gate, hidden_candidate, candidate, state = ctx.saved_tensors
        aten = torch.ops.aten
        grad_state = grad_output * update_gate
        grad_candidate = aten.tanh_backward(grad_output - grad_state, candidate)
        grad_update = aten.sigmoid_backward(grad_output * (state - candidate), update_gate)
        grad_reset = aten.sigmoid_backward(grad_candidate * hidden_candidate, reset_gate)
        grad_input_gates = torch.cat([grad_reset, grad_update, grad_candidate], 1)
        grad_hidden_gates = torch.cat([grad_reset, grad_update, grad_candidate * reset_gate], 1)
        return grad_input_gates, grad_hidden_gates, grad_state
