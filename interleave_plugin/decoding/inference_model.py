"""One of the plugin's models, with its weights prepared once for all batches of a search."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from interleave_plugin.decoding.blocked_vocabulary import BlockedVocabulary, Prediction
from interleave_plugin.errors import InputError
from interleave_plugin.models.base import InterleaveModel
from interleave_plugin.ops.cross_entropy import get_output_weights
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.kernels import HAS_LLVM
from interleave_plugin.ops.linear import limit_kernel_caches, resolve_matmul_dtype
from interleave_plugin.ops.prepacked_linear import PrepackedLinear

# A compiled kernel runs on one core. A wide model keeps torch's multi-threaded matmuls if its
# batch has more than `_MAX_COMPILED_THREADS` threads, and a very wide one always does.
_MAX_ALWAYS_COMPILED_DIM, _MAX_COMPILED_DIM = 256, 512
_MAX_COMPILED_THREADS = 2
# Below this `rows * dim**2`, a CPU finishes an fp32 matmul sooner than it starts a bf16 kernel.
_MIN_BF16_MULTIPLICATIONS = 400_000
# With a normalizer in this range, no exponential has overflowed and no relevant one underflowed.
_SAFE_NORMALIZER_RANGE = 1e-2, 1e30


def get_decoding_dtype(compute_dtype: str) -> str:
    """Resolve `auto` to fp32. In bf16, an output depends on its batch and on the hardware."""
    return "fp32" if compute_dtype == "auto" else compute_dtype


class InferenceModel:
    """The encoder and decoder of `task`, with the output layer in the order of `vocabulary`."""

    def __init__(
        self, model: InterleaveModel, task: str, vocabulary: BlockedVocabulary, temperature: float
    ) -> None:
        limit_kernel_caches()
        self.model, self.task, self.vocabulary = model, task, vocabulary
        self.temperature = temperature
        self.decoder = model.get_task_model(task).decoder
        tokens, is_absent = vocabulary.tokens, vocabulary.is_padding
        if model.is_factored(task):
            tokens = vocabulary.piece_tokens.flatten()
            is_absent = ~torch.isin(tokens, self.decoder.factored.piece_tokens)
        weight, bias = get_output_weights(self.decoder.output_projection, tokens)
        # `exp2` takes half the time of `exp`, so the layer outputs logits in base 2.
        scale = 1 / (temperature * math.log(2))
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        bias = (bias * scale).masked_fill(is_absent, -torch.inf)
        self._output_weights = weight * scale, bias
        self._dim = weight.size(1)
        compute_dtype = get_decoding_dtype(model.compute_dtype)
        self._is_quantized = compute_dtype == "int16"
        has_kernels = HAS_LLVM and weight.is_cpu and weight.dtype == torch.float32
        if self._is_quantized and not has_kernels:
            requirement = "a CPU; add --cpu" if not weight.is_cpu else "llvmlite 0.45 or later"
            raise InputError(f"--compute-dtype int16 needs {requirement}")
        dtype = weight.dtype if self._is_quantized else resolve_matmul_dtype(compute_dtype, weight)
        self._context = self._small_batch_context = ForwardContext(dtype)
        if weight.is_cpu and weight.dtype != dtype:
            self._small_batch_context = ForwardContext(weight.dtype)
        self._has_kernels = has_kernels and dtype == torch.float32

    def select_context(self, row_count: int) -> ForwardContext:
        """Return the context for a batch of `row_count` hypotheses, in the calling thread."""
        has_few_threads = torch.get_num_threads() <= _MAX_COMPILED_THREADS
        max_dim = _MAX_COMPILED_DIM if has_few_threads else _MAX_ALWAYS_COMPILED_DIM
        if self._is_quantized or (self._has_kernels and self._dim <= max_dim):
            return self._compiled_context
        is_small = row_count * self._dim**2 < _MIN_BF16_MULTIPLICATIONS
        return self._small_batch_context if is_small else self._context

    def predict(self, hidden_states: Tensor, context: ForwardContext) -> Prediction:
        """Apply the output layer and the softmax to `hidden_states` (rows, dim)."""
        if context.is_compiled:
            return self.vocabulary.split_columns(self._compiled_output_layer(hidden_states))
        probabilities, normalizer = _compute_probabilities(self._output_layer, hidden_states)
        return self.vocabulary.split_columns(probabilities, normalizer)

    @cached_property
    def _output_layer(self) -> PrepackedLinear:
        return PrepackedLinear(*self._output_weights, self._context.dtype)

    @cached_property
    def _compiled_context(self) -> ForwardContext:
        from interleave_plugin.ops.kernels.tracing import CompiledContext

        return CompiledContext(self._is_quantized)

    @cached_property
    def _compiled_output_layer(self) -> Callable[[Tensor], Tensor]:
        from interleave_plugin.ops.kernels.tracing import CompiledLinear

        return CompiledLinear(*self._output_weights, self._is_quantized, has_softmax=True)


def _compute_probabilities(
    compute_log2_logits: PrepackedLinear, hidden_states: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Return the probabilities and the normalizer of a `Prediction`, in torch.

    On a CPU the softmax omits the division, and subtracts the maximum only in rows that need it.
    Finding those rows would cost a GPU a sync.
    """
    log2_logits = compute_log2_logits(hidden_states)
    if not log2_logits.is_cpu:
        return _compute_softmax(log2_logits), None
    # The exponentials overflow in fp16, but not in bf16.
    is_fp16 = log2_logits.dtype == torch.float16
    exp_logits = (log2_logits.float() if is_fp16 else log2_logits).exp2_()
    normalizer = exp_logits.sum(1, keepdim=True).float()
    unsafe_rows = (normalizer != normalizer.clamp(*_SAFE_NORMALIZER_RANGE)).nonzero()[:, 0]
    if len(unsafe_rows):
        probabilities = _compute_softmax(compute_log2_logits(hidden_states[unsafe_rows]))
        exp_logits[unsafe_rows], normalizer[unsafe_rows] = probabilities.to(exp_logits), 1
    return exp_logits, normalizer


def _compute_softmax(log2_logits: Tensor) -> Tensor:
    return log2_logits.float().mul_(math.log(2)).softmax(1)
