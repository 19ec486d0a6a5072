"""The transformer architectures: fairseq's parameters, with a faster forward pass."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import TransformerDecoder, TransformerEncoder, TransformerModel
from fairseq.modules import SinusoidalPositionalEmbedding
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn

from interleave_plugin.errors import InputError
from interleave_plugin.models.arguments import add_model_arguments, set_defaults
from interleave_plugin.models.base import InterleaveModel
from interleave_plugin.models.interfaces import (
    EncoderOutput,
    IncrementalDecoder,
    PackedDecoder,
    PackedEncoder,
)
from interleave_plugin.models.transformer.incremental import IncrementalTransformerDecoder
from interleave_plugin.models.transformer.layers import run_full_sequences
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.packing import PackedBatchLayout

_UNSUPPORTED_OPTIONS = (
    "adaptive_input",
    "adaptive_softmax_cutoff",
    "base_layers",
    "checkpoint_activations",
    "cross_self_attention",
    "decoder_xformers_att_config",
    "encoder_xformers_att_config",
    "no_cross_attention",
    "offload_activations",
    "quant_noise_pq",
    "quant_noise_scalar",
    "scale_attn",
    "scale_fc",
    "scale_heads",
    "scale_resids",
    "tie_adaptive_weights",
)
_FAST_PATH_COPIES = [
    f"{name}_{kind}"
    for name in ("in_proj", "out_proj", "fc1", "fc2")
    for kind in ("weight", "bias")
]


def get_unsupported_flags(args: Any) -> list[str]:
    """Return the flags set in `args` that only fairseq's own transformer implements."""
    names = (name for name in _UNSUPPORTED_OPTIONS if getattr(args, name, None))
    return ["--" + name.replace("_", "-") for name in names]


class EncoderLayer(TransformerEncoderLayerBase):
    """Omits the copies of its weights that fairseq 0.12.2 stores for its inference fast path."""

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.can_use_fastpath = False
        for name in _FAST_PATH_COPIES:
            self._parameters.pop(name, None)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name in _FAST_PATH_COPIES:
            state_dict.pop(prefix + name, None)
        nn.Module._load_from_state_dict(self, state_dict, prefix, *args)


def _get_compiled_stack(stack: Any, context: Any) -> Any:
    """Return the `CompiledStack` of an encoder or a decoder, or None if it runs in torch."""
    if not context.is_compiled:
        return None
    from interleave_plugin.models.transformer.compiled import get_compiled_stack

    return get_compiled_stack(stack, context, isinstance(stack, PackedDecoder))


class Encoder(PackedEncoder, TransformerEncoder):
    def build_encoder_layer(self, args: Any) -> EncoderLayer:
        return EncoderLayer(self.cfg)

    def encode(
        self, embeddings: Tensor, layout: PackedBatchLayout, context: ForwardContext
    ) -> Tensor:
        if (compiled := _get_compiled_stack(self, context)) is not None:
            return compiled.encode(embeddings, layout)
        return run_full_sequences(self, embeddings, layout, None, context)


class Decoder(PackedDecoder, TransformerDecoder):
    def decode(
        self,
        embeddings: Tensor,
        layout: PackedBatchLayout,
        encoder_out: EncoderOutput,
        context: ForwardContext,
    ) -> Tensor:
        return run_full_sequences(self, embeddings, layout, encoder_out, context)

    def create_incremental_decoder(
        self, encoder_out: EncoderOutput, context: ForwardContext, need_attention: bool = False
    ) -> IncrementalDecoder:
        if not need_attention and (compiled := _get_compiled_stack(self, context)) is not None:
            return compiled.create_incremental_decoder(encoder_out)
        return IncrementalTransformerDecoder(self, encoder_out, context, need_attention)

    def get_cross_attention_names(self) -> list[str]:
        return [f"layers.{index}.encoder_attn" for index in range(len(self.layers))]


@register_model("interleave_transformer")
class InterleaveTransformer(InterleaveModel, TransformerModel):
    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        TransformerModel.add_args(parser)
        add_model_arguments(parser)

    @classmethod
    def build_encoder_decoder(cls, args: Namespace, task: Any) -> InterleaveTransformer:
        if flags := get_unsupported_flags(args):
            raise InputError(f"{', '.join(flags)}: not supported here; use --arch transformer")
        if getattr(args, "tie_embeddings", False):
            args.share_decoder_input_output_embed = True
            if task.source_dictionary == task.target_dictionary:
                args.share_all_embeddings = True
        try:
            model = TransformerModel.build_model.__func__(cls, args, task)
        except (AssertionError, ValueError) as error:
            raise InputError(f"cannot build this transformer: {error}") from None
        model.settings = args
        max_positions = max(args.max_source_positions, args.max_target_positions)
        for module in model.modules():
            if isinstance(module, SinusoidalPositionalEmbedding):
                # fairseq extends the table in the module's `forward`, which packed rows bypass.
                embed_dim, padding_index = module.embedding_dim, module.padding_idx
                table_size = max_positions + padding_index + 2
                module.weights = module.get_embedding(table_size, embed_dim, padding_index)
        _zero_dtype_markers(model.state_dict())
        return model

    @classmethod
    def build_encoder(cls, args: Any, dictionary: Any, embed_tokens: nn.Embedding) -> Encoder:
        return Encoder(args, dictionary, embed_tokens)

    @classmethod
    def build_decoder(cls, args: Any, dictionary: Any, embed_tokens: nn.Embedding) -> Decoder:
        return Decoder(args, dictionary, embed_tokens)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        super().upgrade_state_dict_named(state_dict, name)
        _zero_dtype_markers(state_dict)


def _zero_dtype_markers(state_dict: dict[str, Tensor]) -> None:
    """fairseq 0.12.2 leaves `_float_tensor` uninitialised, so equal runs would differ in it."""
    for key, value in state_dict.items():
        if key.endswith("._float_tensor"):
            value.zero_()


@register_model_architecture("interleave_transformer", "interleave_transformer")
def set_base_defaults(args: Any) -> None:
    set_defaults(args, base_layers=0)


@register_model_architecture("interleave_transformer", "interleave_transformer_iwslt")
def set_iwslt_defaults(args: Any) -> None:
    set_defaults(
        args, encoder_ffn_embed_dim=1024, encoder_attention_heads=4, decoder_attention_heads=4
    )
    set_base_defaults(args)


@register_model_architecture("interleave_transformer", "interleave_transformer_tiny")
def set_tiny_defaults(args: Any) -> None:
    set_defaults(args, encoder_embed_dim=128, encoder_ffn_embed_dim=256, tie_embeddings=True)
    for side in ("encoder", "decoder"):
        sizes = {"layers": 4, "attention_heads": 4, "normalize_before": True}
        set_defaults(args, **{f"{side}_{name}": value for name, value in sizes.items()})
    set_base_defaults(args)


@register_model_architecture("interleave_transformer", "interleave_transformer_conv")
def set_conv_defaults(args: Any) -> None:
    set_defaults(args, convolutions=2, encoder_layers=3, decoder_layers=2)
    set_tiny_defaults(args)


@register_model_architecture("interleave_transformer", "interleave_transformer_conv_word")
def set_conv_word_defaults(args: Any) -> None:
    set_defaults(args, word_embeddings=8000)
    set_conv_defaults(args)
