"""The transformer's forward pass on packed rows, with the parameters of fairseq's own modules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from fairseq.modules import LearnedPositionalEmbedding
from torch import Tensor, nn

from interleave_plugin.models.interfaces import EncoderOutput
from interleave_plugin.ops.attention import compute_attention, get_attention_dtype
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.packing import PackedBatchLayout
from interleave_plugin.vocabulary.special_symbols import PAD

AttentionFunction = Callable[[Any, Tensor], Tensor]
"""Takes a `MultiheadAttention` and its projected input, (rows, 3 * dim) for self-attention or
(rows, dim) for cross-attention, and returns the input of its output projection, (rows, dim)."""


def add_positions(
    stack: Any, embeddings: Tensor, positions: Tensor, context: ForwardContext
) -> Tensor:
    """Return the first layer's input (rows, dim).

    Args:
        stack: a `TransformerEncoder` or `TransformerDecoder`.
        embeddings: (rows, embed_dim), unscaled.
        positions: (rows,) or (1,), counted from 0.
        context: the current forward pass.
    """
    hidden_states = embeddings * stack.embed_scale
    if (project_in := getattr(stack, "project_in_dim", None)) is not None:
        hidden_states = context.apply_layers(hidden_states, project_in).to(embeddings.dtype)
    if stack.embed_positions is not None:
        table = _get_position_table(stack.embed_positions, hidden_states)
        # fairseq numbers positions from the padding index plus one.
        hidden_states = hidden_states + table.index_select(0, positions + (PAD + 1))
    if stack.layernorm_embedding is not None:
        hidden_states = stack.layernorm_embedding(hidden_states)
    return context.apply_dropout(hidden_states, stack.dropout_module.p)


def _get_position_table(module: Any, hidden_states: Tensor) -> Tensor:
    if isinstance(module, LearnedPositionalEmbedding):
        return module.weight
    # In fairseq 0.12.2 the sinusoidal table is no buffer, so `model.to()` does not convert it.
    if module.weights.device != hidden_states.device or module.weights.dtype != hidden_states.dtype:
        module.weights = module.weights.to(hidden_states)
    return module.weights


def run_layers(
    stack: Any,
    hidden_states: Tensor,
    context: ForwardContext,
    self_attention: AttentionFunction,
    cross_attention: AttentionFunction | None,
) -> Tensor:
    """Run (rows, dim) through all layers of an encoder or, with `cross_attention`, a decoder."""

    def apply_self_attention(layer: Any, inputs: Tensor) -> Tensor:
        module = layer.self_attn
        qkv = context.apply_layers(inputs, module.q_proj, module.k_proj, module.v_proj)
        return context.apply_layers(self_attention(module, qkv), module.out_proj)

    def apply_cross_attention(layer: Any, inputs: Tensor) -> Tensor:
        assert cross_attention is not None
        module = layer.encoder_attn
        query = context.apply_layers(inputs, module.q_proj)
        return context.apply_layers(cross_attention(module, query), module.out_proj)

    def apply_feed_forward(layer: Any, inputs: Tensor) -> Tensor:
        activations = layer.activation_fn(context.apply_layers(inputs, layer.fc1))
        activations = context.apply_dropout(activations, layer.activation_dropout_module.p)
        return context.apply_layers(activations, layer.fc2)

    def apply_sublayer(layer: Any, residual: Tensor, norm: nn.Module, sublayer: Callable) -> Tensor:
        output = sublayer(layer, norm(residual) if layer.normalize_before else residual)
        output = context.apply_dropout_add(residual, output, layer.dropout_module.p)
        return output if layer.normalize_before else norm(output)

    x = hidden_states
    for layer in stack.layers:
        x = apply_sublayer(layer, x, layer.self_attn_layer_norm, apply_self_attention)
        if cross_attention is not None:
            x = apply_sublayer(layer, x, layer.encoder_attn_layer_norm, apply_cross_attention)
        x = apply_sublayer(layer, x, layer.final_layer_norm, apply_feed_forward)
    if stack.layer_norm is not None:
        x = stack.layer_norm(x)
    if (project_out := getattr(stack, "project_out_dim", None)) is not None:
        x = context.apply_layers(x, project_out).to(x.dtype)
    return x


def project_encoder_output(
    module: Any, encoder_out: EncoderOutput, context: ForwardContext
) -> Tensor:
    """Return a cross-attention's keys and values, (2, batch, heads, source_length, head_dim)."""
    projected = context.apply_layers(encoder_out.hidden_states, module.k_proj, module.v_proj)
    return encoder_out.layout.to_padded(projected, module.num_heads, 2)


def run_full_sequences(
    stack: Any,
    embeddings: Tensor,
    layout: PackedBatchLayout,
    encoder_out: EncoderOutput | None,
    context: ForwardContext,
) -> Tensor:
    """Run embeddings (rows, embed_dim) through an encoder or, with `encoder_out`, a decoder."""
    if encoder_out is None:
        self_attention_mask = layout.padding_mask
    else:
        # Padding is on the right, so the causal mask also hides it.
        shape = layout.max_length, layout.max_length
        self_attention_mask = torch.full(shape, -torch.inf, device=embeddings.device).triu(1)

    def attend(module: Any, mask: Tensor, *projections: Tensor) -> Tensor:
        converted = [tensor.to(get_attention_dtype(tensor)) for tensor in projections]
        output = compute_attention(converted, mask, module.dropout_module.p, context)
        return layout.to_packed(output.to(context.dtype))

    def self_attention(module: Any, qkv: Tensor) -> Tensor:
        return attend(module, self_attention_mask, layout.to_padded(qkv, module.num_heads, 3))

    def cross_attention(module: Any, query: Tensor) -> Tensor:
        assert encoder_out is not None
        query = layout.to_padded(query, module.num_heads)
        keys_and_values = project_encoder_output(module, encoder_out, context)
        return attend(module, encoder_out.layout.padding_mask, query, keys_and_values)

    inputs = add_positions(stack, embeddings, layout.positions, context)
    return run_layers(
        stack, inputs, context, self_attention, None if encoder_out is None else cross_attention
    )
