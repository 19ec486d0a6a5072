"""The transformer's inference on a CPU: `run_layers`, traced once into a program of kernels."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interleave_plugin.models.interfaces import EncoderOutput
from interleave_plugin.models.transformer.layers import add_positions, run_layers
from interleave_plugin.ops.kernels.attention import KeyLists, add_attention, add_cache_update
from interleave_plugin.ops.kernels.program import Buffer, Placeholder, Program, ProgramBuilder
from interleave_plugin.ops.kernels.tracing import CompiledContext, TracedRows
from interleave_plugin.ops.packing import PackedBatchLayout

logger = logging.getLogger(__name__)


class CompiledStack:
    """The layers of an encoder or a decoder as a program, and that program's inputs.

    Attributes:
        source_keys, prefix_keys: the rows that attention over the source and over the prefix reads.
        encoder_kv: by cross-attention module, (source tokens, 2 * dim).
        kv_caches: for each self-attention of a decoder, (capacity, 2 * dim).
        new_slots: (rows,), the rows of the caches that a step writes.
    """

    def __init__(self, stack: Any, context: CompiledContext, is_decoder: bool) -> None:
        self.stack, self.context = stack, context
        attention = stack.layers[0].self_attn
        self.head_count = attention.num_heads
        self.source_keys, self.prefix_keys, self.new_slots = KeyLists(), KeyLists(), Placeholder()
        self.encoder_kv: dict[Any, Buffer] = {}
        self.kv_caches: list[Buffer] = []
        self._input, self._builder = Buffer(attention.embed_dim, is_input=True), ProgramBuilder()
        functions: Any = self._trace_encoder_attention, None
        if is_decoder:
            functions = self._trace_prefix_attention, self._trace_cross_attention
        traced_input: Any = TracedRows(self._builder, self._input)
        output: Any = run_layers(stack, traced_input, context, *functions)
        self._program = Program(self._builder.calls, output.buffer)

    def encode(self, embeddings: Tensor, layout: PackedBatchLayout) -> Tensor:
        """For an encoder: map unscaled embeddings (rows, embed_dim) to hidden states."""
        inputs = self.bind_source(layout, layout.sentence_indices.numpy())
        # The copy releases the program's workspace.
        return self.run(embeddings, layout.positions, inputs).clone()

    def create_incremental_decoder(self, encoder_out: EncoderOutput) -> CompiledTransformerDecoder:
        """For a decoder: begin a search."""
        return CompiledTransformerDecoder(self, encoder_out)

    def run(self, embeddings: Tensor, positions: Tensor, inputs: dict[Any, Any]) -> Tensor:
        """Map unscaled `embeddings` (rows, embed_dim) at `positions` to hidden states."""
        hidden_states = add_positions(self.stack, embeddings, positions, self.context).contiguous()
        return self._program.run(len(embeddings), {**inputs, self._input: hidden_states})

    def bind_source(self, layout: PackedBatchLayout, sentences: np.ndarray) -> dict[Any, Any]:
        """Return the inputs with which row i attends to the source of sentence `sentences[i]`."""
        starts, lengths = layout.starts.numpy()[sentences], layout.lengths.numpy()[sentences]
        indices = np.arange(layout.row_count, dtype=np.int64)
        return self.source_keys.bind_arrays(indices, starts, lengths, self.head_count)

    def _trace_encoder_attention(self, module: Any, qkv: TracedRows) -> TracedRows:
        return self._trace_attention(module, qkv, qkv.buffer, self.source_keys)

    def _trace_prefix_attention(self, module: Any, qkv: TracedRows) -> TracedRows:
        self.kv_caches.append(cache := Buffer(2 * module.embed_dim, is_input=True))
        add_cache_update(self._builder, qkv.buffer, cache, self.new_slots)
        return self._trace_attention(module, qkv, cache, self.prefix_keys)

    def _trace_cross_attention(self, module: Any, query: TracedRows) -> TracedRows:
        self.encoder_kv[module] = Buffer(2 * module.embed_dim, is_input=True)
        return self._trace_attention(module, query, self.encoder_kv[module], self.source_keys)

    def _trace_attention(
        self, module: Any, queries: TracedRows, keys_and_values: Buffer, key_lists: KeyLists
    ) -> TracedRows:
        self.head_count = max(self.head_count, module.num_heads)
        arguments = queries.buffer, keys_and_values, key_lists, module.num_heads, module.head_dim
        return TracedRows(self._builder, add_attention(self._builder, *arguments))


def get_compiled_stack(
    stack: Any, context: CompiledContext, is_decoder: bool
) -> CompiledStack | None:
    """Return the program of `stack`, or None if one of its operations has no kernel."""
    if stack not in context.programs:
        try:
            context.programs[stack] = CompiledStack(stack, context, is_decoder)
        except (AttributeError, IndexError, TypeError) as error:
            logger.debug("%s runs in torch: %s", type(stack).__name__, error)
            context.programs[stack] = None
    return context.programs[stack]


class CompiledTransformerDecoder:
    """An `IncrementalDecoder` whose key-value cache is a pool of slots, and is never reordered.

    Attributes:
        sentences: (rows,), each hypothesis's sentence in the encoder output.
        prefix_slots: (rows, steps), the slots of each hypothesis's prefix. All others are free.
    """

    attention_weights: Tensor | None = None

    def __init__(self, decoder: CompiledStack, encoder_out: EncoderOutput) -> None:
        self.decoder, self.layout = decoder, encoder_out.layout
        self.batch_size = self.layout.batch_size
        self.sentences = np.arange(self.batch_size)
        self.prefix_slots = np.empty((self.batch_size, 0), dtype=np.int64)
        states, apply_layers = encoder_out.hidden_states, decoder.context.apply_layers
        self.matrices = {
            buffer: apply_layers(states, module.k_proj, module.v_proj)
            for module, buffer in decoder.encoder_kv.items()
        }
        self.capacity = 2 * self.layout.row_count
        for cache in decoder.kv_caches:
            self.matrices[cache] = states.new_empty(self.capacity, cache.width)

    def step(self, embeddings: Tensor) -> Tensor:
        decoder, (row_count, position) = self.decoder, self.prefix_slots.shape
        if len(embeddings) != row_count:
            raise ValueError(f"expected {row_count} rows of embeddings, got {len(embeddings)}")
        new_slots = self._allocate_slots(row_count)
        self.prefix_slots = slots = np.concatenate([self.prefix_slots, new_slots[:, None]], 1)
        starts, counts = np.arange(0, slots.size, position + 1), np.full(row_count, position + 1)
        inputs = {
            **self.matrices,
            **decoder.bind_source(self.layout, self.sentences),
            **decoder.prefix_keys.bind_arrays(slots, starts, counts, decoder.head_count),
            decoder.new_slots: new_slots,
        }
        return decoder.run(embeddings, torch.full((1,), position), inputs)

    def reorder(self, beam_indices: Tensor) -> None:
        self._select_rows(beam_indices.numpy())

    def select_sentences(self, sentence_indices: Tensor) -> None:
        rows = np.arange(len(self.sentences)).reshape(self.batch_size, -1)
        self._select_rows(rows[sentence_indices.numpy()].ravel())
        self.batch_size = len(sentence_indices)

    def _select_rows(self, rows: np.ndarray) -> None:
        self.sentences, self.prefix_slots = self.sentences[rows], self.prefix_slots.take(rows, 0)

    def _allocate_slots(self, count: int) -> np.ndarray:
        """Return `count` slots that no hypothesis reads, and enlarge the caches if necessary."""
        is_free = np.ones(self.capacity + count, dtype=bool)
        is_free[self.prefix_slots] = False
        slots = is_free.nonzero()[0][:count]
        if slots[-1] >= self.capacity:
            old_capacity, self.capacity = self.capacity, 2 * self.capacity + count
            for cache in self.decoder.kv_caches:
                old = self.matrices[cache]
                self.matrices[cache] = old.new_empty(self.capacity, cache.width)
                self.matrices[cache][:old_capacity] = old
        return slots
