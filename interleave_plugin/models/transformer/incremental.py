"""The transformer decoder during beam search, one position at a time."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from interleave_plugin.models.interfaces import EncoderOutput
from interleave_plugin.models.transformer.layers import (
    add_positions,
    project_encoder_output,
    run_layers,
)
from interleave_plugin.ops.attention import compute_attention, compute_attention_weights
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.packing import select_in_place

# After a compaction, the cache has free slots for at least this many steps. A GPU attends over
# more slots at no cost, and pays for each compaction's launches and its sync.
_CPU_STEPS_PER_COMPACTION, _GPU_STEPS_PER_COMPACTION = 4, 16
# Rounding makes shapes repeat, and with them the kernels that oneDNN compiles.
_CAPACITY_MULTIPLE = 16
_KEY_LENGTH_MULTIPLE = 8


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class IncrementalTransformerDecoder:
    """An `IncrementalDecoder` whose key-value cache is shared by a sentence's hypotheses.

    Each step appends one slot per hypothesis, and the cache is never reordered. Instead, each
    hypothesis has an attention mask that selects the slots of its own prefix.

    Attributes:
        kv_cache: by self-attention module, (2, batch, heads, capacity, head_dim).
        beam_attention_mask: (batch, beam, capacity); 0 at a hypothesis's slots, otherwise -inf.
        encoder_kv: by cross-attention module, (2, batch, heads, source_length, head_dim).
    """

    def __init__(
        self,
        decoder: Any,
        encoder_out: EncoderOutput,
        context: ForwardContext,
        need_attention: bool,
    ) -> None:
        self.decoder, self.context = decoder, context
        self.position = self.used_slots = 0
        self.attention_weights: Tensor | None = None
        self.alignment_module = decoder.layers[-1].encoder_attn if need_attention else None
        self.encoder_kv = {
            layer.encoder_attn: project_encoder_output(layer.encoder_attn, encoder_out, context)
            for layer in decoder.layers
        }
        self.encoder_mask = encoder_out.layout.padding_mask
        batch_size, capacity = encoder_out.layout.batch_size, _CAPACITY_MULTIPLE
        self.beam_attention_mask = self.encoder_mask.new_full((batch_size, 1, capacity), -torch.inf)
        self.kv_cache = {
            module: encoder_out.hidden_states.new_zeros(
                (2, batch_size, module.num_heads, capacity, module.head_dim), dtype=context.dtype
            )
            for module in (layer.self_attn for layer in decoder.layers)
        }

    @property
    def beam_size(self) -> int:
        return self.beam_attention_mask.size(1)

    def step(self, embeddings: Tensor) -> Tensor:
        if self.used_slots + self.beam_size > self.beam_attention_mask.size(2):
            self._compact_kv_cache()
        new_slots = self.beam_attention_mask.narrow(2, self.used_slots, self.beam_size)
        new_slots.diagonal(0, 1, 2).zero_()
        position = torch.full((1,), self.position, device=embeddings.device)
        inputs = add_positions(self.decoder, embeddings, position, self.context)
        hidden_states = run_layers(
            self.decoder, inputs, self.context, self._attend_to_prefix, self._attend_to_source
        )
        self.position += 1
        self.used_slots += self.beam_size
        return hidden_states

    def reorder(self, beam_indices: Tensor) -> None:
        masks = self.beam_attention_mask.flatten(0, 1).index_select(0, beam_indices)
        self.beam_attention_mask = masks.unflatten(0, (len(self.beam_attention_mask), -1))

    def select_sentences(self, sentence_indices: Tensor) -> None:
        self.beam_attention_mask = self.beam_attention_mask[sentence_indices]
        self.encoder_mask = self.encoder_mask[sentence_indices]
        for cache in (self.encoder_kv, self.kv_cache):
            for module, tensor in cache.items():
                cache[module] = select_in_place(tensor, sentence_indices, dim=1)

    def _attend_to_prefix(self, module: Any, projected: Tensor) -> Tensor:
        qkv, cache = self._split_heads(module, projected, 3), self.kv_cache[module]
        cache.narrow(3, self.used_slots, self.beam_size).copy_(qkv[1:])
        key_length = None
        # Only fp32 on a CPU runs every shape at full speed, and so gains by skipping free slots.
        if cache.is_cpu and cache.dtype == torch.float32:
            key_length = _round_up(self.used_slots + self.beam_size, _KEY_LENGTH_MULTIPLE)
        mask = self.beam_attention_mask[:, None, :, :key_length]
        return self._attend(qkv[:1], cache[:, :, :, :key_length], mask)

    def _attend_to_source(self, module: Any, projected: Tensor) -> Tensor:
        query, keys_and_values = self._split_heads(module, projected, 1), self.encoder_kv[module]
        if module is self.alignment_module:
            weights = compute_attention_weights(query[0], keys_and_values[0], self.encoder_mask)
            self.attention_weights = weights.mean(1).flatten(0, 1)
        return self._attend(query, keys_and_values, self.encoder_mask)

    def _split_heads(self, module: Any, projected: Tensor, parts: int) -> Tensor:
        """Map (batch * beam, parts * dim) to (parts, batch, heads, beam, head_dim)."""
        split = projected.view(-1, self.beam_size, parts, module.num_heads, module.head_dim)
        return split.permute(2, 0, 3, 1, 4)

    def _attend(self, query: Tensor, keys_and_values: Tensor, mask: Tensor) -> Tensor:
        """Treat a sentence's hypotheses as its query positions. Return (batch * beam, dim)."""
        output = compute_attention([query, keys_and_values], mask, 0.0, self.context)
        return output.transpose(1, 2).reshape(query.size(1) * self.beam_size, -1)

    def _compact_kv_cache(self) -> None:
        """Drop the slots that no live hypothesis attends to, and append free ones."""
        mask = self.beam_attention_mask
        is_dead = mask.amax(1) < 0
        self.used_slots = int((~is_dead).sum(1).max())
        live_slots = is_dead.byte().sort(dim=1, stable=True).indices[:, : self.used_slots]
        step_count = _CPU_STEPS_PER_COMPACTION if mask.is_cpu else _GPU_STEPS_PER_COMPACTION
        capacity = _round_up(self.used_slots + step_count * self.beam_size, _CAPACITY_MULTIPLE)
        free_slots = (0, capacity - self.used_slots)
        mask = mask.gather(2, live_slots[:, None].expand(-1, self.beam_size, -1))
        self.beam_attention_mask = functional.pad(mask, free_slots, value=-torch.inf)
        # Free slots start as copies of slot 0, so one gather builds the whole cache.
        slots = functional.pad(live_slots, free_slots)
        for module, cache in self.kv_cache.items():
            _, batch_size, heads, old_capacity, head_dim = cache.shape
            offsets = torch.arange(batch_size * heads, device=cache.device) * old_capacity
            indices = (offsets.view(batch_size, heads, 1) + slots[:, None]).flatten()
            compacted = cache.new_empty(2, batch_size, heads, capacity, head_dim)
            for source, destination in zip(cache, compacted):
                torch.index_select(source.flatten(0, 2), 0, indices, out=destination.flatten(0, 2))
            self.kv_cache[module] = compacted
