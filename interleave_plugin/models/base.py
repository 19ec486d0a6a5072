"""What the transformer and the recurrent model have in common: tasks, tags and losses."""

from __future__ import annotations

from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor, nn

from interleave_plugin.errors import InputError
from interleave_plugin.models.arguments import (
    set_defaults,
    to_namespace,
)
from interleave_plugin.models.assembly import assemble_model
from interleave_plugin.models.batch import (
    HostInput,
    HostSide,
    PackedSide,
    deserialize_batch,
    pack_side,
    serialize_batch,
)
from interleave_plugin.models.data_parallel import compute_sharded_losses
from interleave_plugin.models.interfaces import (
    DictionaryProvider,
    EncoderOutput,
    PackedDecoder,
)
from interleave_plugin.models.word_input import (
    normalize_word_states,
    pool_words,
)
from interleave_plugin.names import TRANSLATION
from interleave_plugin.ops.cross_entropy import (
    IGNORE_INDEX,
    BatchLosses,
    compute_linear_cross_entropy,
    get_output_weights,
)
from interleave_plugin.ops.cuda_graphs import CudaGraphCache, supports_cuda_graphs
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.linear import resolve_matmul_dtype
from interleave_plugin.vocabulary.special_symbols import EOS, PAD

# Outside the models, which stay copyable.
_graph_caches: WeakKeyDictionary[InterleaveModel, CudaGraphCache] = WeakKeyDictionary()


class InterleaveModel(FairseqEncoderDecoderModel):
    """A `PackedEncoder` and a `PackedDecoder` for translation, and a pair for each label set."""

    compute_dtype = "auto"
    use_cuda_graphs = True
    has_layerdrop = False
    is_tag: Tensor
    labellers: nn.ModuleDict

    @classmethod
    def build_encoder_decoder(cls, args: Namespace, task: Any) -> InterleaveModel:
        """Build the network for `task.source_dictionary` and `task.target_dictionary`."""
        raise NotImplementedError

    @classmethod
    def build_model(cls, args: Any, task: Any) -> InterleaveModel:
        if not isinstance(task, DictionaryProvider):
            raise InputError(
                "this architecture needs --task interleaved_translation "
                "(or --task multitask_translation, if it was trained with that)"
            )
        args, dictionaries = to_namespace(args), task.dictionaries
        set_defaults(
            args,
            max_source_positions=task.cfg.max_source_positions,
            max_target_positions=task.cfg.max_target_positions,
        )
        options = vars(args)
        model = assemble_model(cls.build_encoder_decoder, args, dictionaries, task.label_sets)
        model.compute_dtype = str(task.cfg.compute_dtype)
        # LayerDrop chooses its layers on the host, and a graph would replay one choice.
        model.has_layerdrop = any(map(options.get, ("encoder_layerdrop", "decoder_layerdrop")))
        model.use_cuda_graphs = not (model.has_layerdrop or options.get("no_cuda_graphs"))
        return model

    def get_task_model(self, task: str) -> Any:
        """Return the module that holds the `encoder` and the `decoder` of `task`."""
        return self if task == TRANSLATION else self.labellers[task]

    def is_factored(self, task: str = TRANSLATION) -> bool:
        """Return whether the decoder of `task` predicts a tag and a piece in one step."""
        return self.get_task_model(task).decoder.factored is not None

    def has_factored_encoder(self) -> bool:
        """Return whether source tags are added to their pieces and have no positions."""
        return self.encoder.tag_embedding is not None

    @property
    def device(self) -> torch.device:
        return self.is_tag.device

    def supports_shards(self) -> bool:
        """Return whether threads may compute the losses of a batch's shards.

        LayerDrop draws from torch's generator, which threads would use in no fixed order. fp16
        gradients need the loss scale, which is known only in the backward pass.
        """
        weight = self.decoder.output_projection.weight
        return weight.is_cpu and weight.dtype == torch.float32 and not self.has_layerdrop

    def create_context(self) -> ForwardContext:
        """Return a context for the current weights, precision and training mode."""
        dtype = resolve_matmul_dtype(self.compute_dtype, self.decoder.output_projection.weight)
        return ForwardContext(dtype, self.training)

    def encode(
        self, task: str, src_tokens: Tensor, word_indices: Tensor | None, context: ForwardContext
    ) -> EncoderOutput:
        """Run the encoder of `task`.

        Args:
            task: "mt" or a label set.
            src_tokens: (batch, max_length), preferably on the CPU, where it is packed.
            word_indices: for labelling, each token's word; shaped like `src_tokens`.
            context: from `create_context`.
        """
        host_source = self._pack_source(task, _to_numpy(src_tokens), word_indices)
        (source,) = deserialize_batch(*serialize_batch([host_source], self.device))
        return self._run_encoder(task, source, context)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        task: str = TRANSLATION,
        word_indices: Tensor | None = None,
        smoothing: float | None = None,
        rdrop_weight: float = 0,
        host_input: HostInput | None = None,
    ) -> BatchLosses | tuple[Tensor, dict[str, Any]]:
        """Return logits as fairseq's models do or, much faster, the losses.

        Args:
            src_tokens, prev_output_tokens: (batch, max_length), padded.
            src_lengths: unused.
            task, word_indices: as for `encode`.
            smoothing: the label-smoothing epsilon. If given, the result is `BatchLosses`.
            rdrop_weight: if positive, the batch runs twice, and the losses sum both passes.
            host_input: the same tensors on the CPU, which avoids reading them back.
        """
        if host_input is not None and not src_tokens.is_cpu:
            src_tokens = host_input.net_input["src_tokens"]
            prev_output_tokens = host_input.net_input["prev_output_tokens"]
            word_indices = host_input.net_input.get("word_indices")
        context = self.create_context()
        # The context has taken over the autocast dtype, and casts exactly where it is needed.
        with torch.autocast("cuda", enabled=False) if self.is_tag.is_cuda else nullcontext():
            batch = src_tokens, prev_output_tokens, word_indices
            if smoothing is None:
                return self._compute_logits(task, *batch, context), {"attn": [None]}
            compute_losses = partial(self._compute_losses, task, smoothing, rdrop_weight)
            if not self.supports_shards():
                return compute_losses(*batch, context)
            pass_count = 2 if rdrop_weight else 1
            return compute_sharded_losses(compute_losses, self, batch, context, pass_count)

    def _compute_logits(
        self,
        task: str,
        src_tokens: Tensor,
        prev_output_tokens: Tensor,
        word_indices: Tensor | None,
        context: ForwardContext,
    ) -> Tensor:
        """Return fp32 (batch, max_length, vocab_size), with zeros at padding."""
        decoder = self.get_task_model(task).decoder
        encoder_out = self.encode(task, src_tokens, word_indices, context)
        host_target = pack_side(_to_numpy(prev_output_tokens), decoder.tag_embedding)
        (target,) = deserialize_batch(*serialize_batch([host_target], self.device))
        hidden_states = _run_decoder(decoder, target, encoder_out, context)
        prev_output_tokens = prev_output_tokens.to(self.device)
        is_token, layer = prev_output_tokens != PAD, decoder.output_projection
        if decoder.factored is None:
            packed = context.apply_layers(hidden_states, layer)[: target.layout.token_count].float()
        else:
            tokens = prev_output_tokens[is_token]
            packed = decoder.factored.compute_token_log_probs(hidden_states, tokens, layer, context)
        logits = packed.new_zeros(*is_token.shape, packed.size(1))
        logits[is_token] = packed
        return logits

    def _compute_losses(
        self,
        task: str,
        smoothing: float,
        rdrop_weight: float,
        src_tokens: Tensor,
        prev_output_tokens: Tensor,
        word_indices: Tensor | None,
        context: ForwardContext,
    ) -> BatchLosses:
        decoder = self.get_task_model(task).decoder
        source_tokens, target_tokens = _to_numpy(src_tokens), _to_numpy(prev_output_tokens)
        if rdrop_weight:
            source_tokens, target_tokens = (
                np.tile(tokens, (2, 1)) for tokens in (source_tokens, target_tokens)
            )
            word_indices = None if word_indices is None else word_indices.repeat(2, 1)
        sides = [
            self._pack_source(task, source_tokens, word_indices),
            pack_side(target_tokens, decoder.tag_embedding, with_targets=True),
        ]
        graphs = self._get_graph_cache()
        shapes, buffer = serialize_batch(sides, self.device, bucketed=graphs is not None)

        def compute_losses(buffer: Tensor) -> BatchLosses:
            source, target = deserialize_batch(shapes, buffer)
            return self.compute_packed_losses(
                task, source, target, context, smoothing, rdrop_weight
            )

        if graphs is None:
            return compute_losses(buffer)
        key = task, shapes, context.dtype, smoothing, rdrop_weight
        return BatchLosses(*graphs.run_step(key, compute_losses, buffer))

    def compute_packed_losses(
        self,
        task: str,
        source: PackedSide,
        target: PackedSide,
        context: ForwardContext,
        smoothing: float,
        rdrop_weight: float,
    ) -> BatchLosses:
        """The part of a training step that runs on the device. It never syncs with the host."""
        decoder, targets = self.get_task_model(task).decoder, target.targets
        assert targets is not None
        encoder_out = self._run_encoder(task, source, context)
        hidden_states = _run_decoder(decoder, target, encoder_out, context)
        layer = decoder.output_projection
        if decoder.factored is not None:
            return decoder.factored.compute_losses(
                hidden_states, target, layer, smoothing, rdrop_weight, context
            )
        is_tag = self.is_tag[targets] if task == TRANSLATION else targets != EOS
        weights = get_output_weights(layer, None)
        losses = compute_linear_cross_entropy(
            hidden_states, weights, targets, smoothing, rdrop_weight, context.dtype
        )
        return BatchLosses.from_tokens(losses, is_tag & (targets != IGNORE_INDEX))

    def _get_graph_cache(self) -> CudaGraphCache | None:
        is_training_step = self.training and torch.is_grad_enabled()
        if not (self.use_cuda_graphs and is_training_step and supports_cuda_graphs(self.device)):
            return None
        if self not in _graph_caches or _graph_caches[self].is_stale():
            _graph_caches[self] = CudaGraphCache(self.parameters())
        return _graph_caches[self]

    def _pack_source(self, task: str, tokens: np.ndarray, word_indices: Tensor | None) -> HostSide:
        model = self.get_task_model(task)
        source = pack_side(tokens, model.encoder.tag_embedding, False, model.encoder.word_embedding)
        if word_indices is not None and self.word_input != "none":
            source["word_indices"] = _to_numpy(word_indices)[tokens != PAD]
            if model.spelling is not None:
                arrays = source["tokens"], source["word_indices"]
                source["spelling"] = model.spelling.extract_features(*arrays)
        return source

    def _run_encoder(self, task: str, source: PackedSide, context: ForwardContext) -> EncoderOutput:
        model, layout = self.get_task_model(task), source.layout
        embeddings = _embed_tokens(model.encoder, source, context)
        for block in model.encoder.convolutions:
            embeddings = block(embeddings, layout, context)
        hidden_states = model.encoder.encode(embeddings, layout, context)
        if source.word_indices is None:
            return EncoderOutput(hidden_states, layout)
        embed_dim = model.decoder.embed_tokens.embedding_dim
        word_vectors = normalize_word_states(pool_words(hidden_states, source), embed_dim)
        if model.spelling is not None:
            word_vectors = model.spelling(word_vectors, source, context)
        return EncoderOutput(hidden_states, layout, word_vectors / model.decoder.embed_scale)

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        logits = net_output[0].float()
        return logits.log_softmax(-1) if log_probs else logits.softmax(-1)

    def train(self, mode: bool = True) -> InterleaveModel:
        """Skip the traversal of all modules, which fairseq requests twice per update."""
        return self if mode == self.training else super().train(mode)

    def set_num_updates(self, num_updates: int) -> None:
        """Skip the traversal of all modules. None of them depends on the update count."""


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _run_decoder(
    decoder: PackedDecoder, target: PackedSide, encoder_out: EncoderOutput, context: ForwardContext
) -> Tensor:
    """Return the output layer's input (rows, dim), under teacher forcing."""
    embeddings, layout = _embed_tokens(decoder, target, context), target.layout
    if (word_vectors := encoder_out.word_vectors) is not None:
        indices = layout.sentence_indices * word_vectors.size(1) + layout.positions
        embeddings = embeddings + word_vectors.flatten(0, 1).index_select(0, indices)
    for block in decoder.convolutions:
        embeddings = block(embeddings, layout, context)
    return decoder.decode(embeddings, layout, encoder_out, context)


def _embed_tokens(module: Any, side: PackedSide, context: ForwardContext) -> Tensor:
    """Return (rows, embed_dim): each token's embedding, plus those of its word's factors.

    Word dropout zeroes the token's and the word's embedding, and keeps the tag's and the lemma's.
    """
    embeddings = module.embed_tokens(side.tokens)
    if side.word_ids is not None:
        embeddings = embeddings + module.word_embedding(side.word_ids)
    if module.word_dropout_p and context.training:
        row_scales = embeddings.new_ones(len(embeddings), 1)
        embeddings = embeddings * context.apply_dropout(row_scales, module.word_dropout_p)
    if module.tag_embedding is None or side.tags is None:
        return embeddings
    if side.lemmas is not None:
        embeddings = embeddings + module.embed_tokens(side.lemmas)
    return embeddings + module.tag_embedding.compute_table().index_select(0, side.tags)
