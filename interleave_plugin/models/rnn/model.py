"""The recurrent model of Niehues and Cho (2017)."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

import torch
from fairseq.models import (
    FairseqDecoder,
    FairseqEncoder,
    register_model,
    register_model_architecture,
)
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
from interleave_plugin.models.rnn.incremental import IncrementalRecurrentDecoder
from interleave_plugin.ops.flat_gradients import split_into_views
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.packing import PackedBatchLayout
from interleave_plugin.vocabulary.special_symbols import PAD

_SIZE_OPTIONS = {
    "encoder_embed_dim": (256, "source embeddings"),
    "encoder_hidden_size": (256, "each direction of the encoder's LSTM"),
    "attention_dim": (512, "the attention's hidden layer"),
    "decoder_embed_dim": (256, "target embeddings"),
    "decoder_hidden_size": (512, "the conditional GRU"),
    "decoder_out_embed_dim": (256, "the layer before the softmax"),
}


def _build_embedding(dictionary: Any, embed_dim: int) -> nn.Embedding:
    embedding = nn.Embedding(len(dictionary), embed_dim, PAD)
    # Small enough for a tied output layer; `embed_scale` restores unit variance at the input.
    embedding.weight.data.mul_(embed_dim**-0.5)
    return embedding


def _run_lstm_in_fp32(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
    """Map (length, batch, embed_dim) to (length, batch, hidden_size), in the dtype of `inputs`.

    With recurrences in fp16, gradients on a GPU are over 10% off for some batch sizes.
    """
    if inputs.dtype == torch.float32:
        return lstm(inputs)[0]
    parameters = list(lstm.parameters())
    # cuDNN expects views of one buffer.
    buffer = torch.cat([parameter.flatten() for parameter in parameters]).float()
    weights = split_into_views(buffer, parameters)
    state = buffer.new_zeros(1, inputs.size(1), lstm.hidden_size)
    outputs = torch.lstm(
        inputs.float(),
        (state, state),
        weights,
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return outputs[0].to(inputs.dtype)


class Encoder(PackedEncoder, FairseqEncoder):
    """A bidirectional LSTM. `rightward` is its forward direction and `leftward` its backward."""

    def __init__(self, args: Namespace, dictionary: Any) -> None:
        super().__init__(dictionary)
        self.dropout_p = args.dropout
        self.embed_tokens = _build_embedding(dictionary, args.encoder_embed_dim)
        self.embed_scale = args.encoder_embed_dim**0.5
        # `bidirectional=True` would need a `PackedSequence`, which oneDNN cannot run.
        self.rightward = nn.LSTM(args.encoder_embed_dim, args.encoder_hidden_size)
        self.leftward = nn.LSTM(args.encoder_embed_dim, args.encoder_hidden_size)

    def encode(
        self, embeddings: Tensor, layout: PackedBatchLayout, context: ForwardContext
    ) -> Tensor:
        def run_lstm(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
            states = _run_lstm_in_fp32(lstm, layout.to_padded(inputs)[0, :, 0].transpose(0, 1))
            return layout.to_packed(states.transpose(0, 1)[:, None])

        inputs = context.apply_dropout(embeddings * self.embed_scale, self.dropout_p)
        last_rows = layout.starts + layout.lengths - 1
        reversed_rows = last_rows[layout.sentence_indices] - layout.positions
        backward_states = run_lstm(self.leftward, inputs.index_select(0, reversed_rows))
        backward_states = backward_states.index_select(0, reversed_rows)
        states = torch.cat([run_lstm(self.rightward, inputs), backward_states], 1)
        return context.apply_dropout(states, self.dropout_p)


class Attention(nn.Module):
    """The parameters of MLP attention: `score(tanh(key(encoder_state) + query(decoder_state)))`."""

    def __init__(self, encoder_dim: int, decoder_dim: int, attention_dim: int) -> None:
        super().__init__()
        self.key = nn.Linear(encoder_dim, attention_dim)
        self.query = nn.Linear(decoder_dim, attention_dim, bias=False)
        self.score = nn.Linear(attention_dim, 1, bias=False)
        # With torch's default initialisation `tanh` is nearly linear, and the query has no effect.
        for layer in (self.key, self.query, self.score):
            nn.init.normal_(layer.weight, std=2 * layer.in_features**-0.5)


class Decoder(PackedDecoder, FairseqDecoder):
    """The parameters of the conditional GRU, which `IncrementalRecurrentDecoder` runs."""

    def __init__(self, args: Namespace, dictionary: Any) -> None:
        super().__init__(dictionary)
        encoder_dim, hidden_size = 2 * args.encoder_hidden_size, args.decoder_hidden_size
        self.dropout_p = args.dropout
        self.embed_tokens = _build_embedding(dictionary, args.decoder_embed_dim)
        self.embed_scale = args.decoder_embed_dim**0.5
        self.initial = nn.Linear(encoder_dim, hidden_size)
        self.first_gru = nn.GRUCell(args.decoder_embed_dim, hidden_size)
        self.attention = Attention(encoder_dim, hidden_size, args.attention_dim)
        self.second_gru = nn.GRUCell(encoder_dim, hidden_size)
        self.hidden = nn.Linear(hidden_size + encoder_dim, args.decoder_out_embed_dim)
        self.output_projection = nn.Linear(args.decoder_out_embed_dim, len(dictionary))

    def decode(
        self,
        embeddings: Tensor,
        layout: PackedBatchLayout,
        encoder_out: EncoderOutput,
        context: ForwardContext,
    ) -> Tensor:
        recurrence = IncrementalRecurrentDecoder(self, encoder_out, context)
        input_gates = layout.to_padded(recurrence.compute_input_gates(embeddings))[0, :, 0]
        features = torch.stack(list(map(recurrence.update_state, input_gates.unbind(1))), 1)
        return recurrence.compute_output(layout.to_packed(features[:, None]))

    def create_incremental_decoder(
        self, encoder_out: EncoderOutput, context: ForwardContext, need_attention: bool = False
    ) -> IncrementalDecoder:
        return IncrementalRecurrentDecoder(self, encoder_out, context, need_attention)

    def get_cross_attention_names(self) -> list[str]:
        return ["attention"]


@register_model("interleave_rnn")
class InterleaveRNN(InterleaveModel):
    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        add = parser.add_argument
        for name, (default, description) in _SIZE_OPTIONS.items():
            flag = "--" + name.replace("_", "-")
            add(flag, type=int, metavar="N", help=f"size of {description} (default: {default})")
        add("--dropout", type=float, metavar="RATE", help="default: 0.1")
        tie_help = "tie the output layer to the target embeddings"
        add("--share-decoder-input-output-embed", action="store_true", help=tie_help)
        add(
            "--share-all-embeddings",
            action="store_true",
            help=tie_help + ", and those to the source's",
        )
        add_model_arguments(parser)

    @classmethod
    def build_encoder_decoder(cls, args: Namespace, task: Any) -> InterleaveRNN:
        source, target = task.source_dictionary, task.target_dictionary
        encoder, decoder = Encoder(args, source), Decoder(args, target)
        if args.share_all_embeddings:
            if source != target or args.encoder_embed_dim != args.decoder_embed_dim:
                raise InputError(
                    "--share-all-embeddings needs one dictionary and one embedding size"
                )
            decoder.embed_tokens = encoder.embed_tokens
            args.share_decoder_input_output_embed = True
        if args.share_decoder_input_output_embed:
            if args.decoder_embed_dim != args.decoder_out_embed_dim:
                raise InputError(
                    "tying needs equal --decoder-embed-dim and --decoder-out-embed-dim"
                )
            decoder.output_projection.weight = decoder.embed_tokens.weight
        return cls(encoder, decoder)


@register_model_architecture("interleave_rnn", "interleave_rnn")
def set_paper_defaults(args: Any) -> None:
    set_defaults(args, **{name: default for name, (default, _) in _SIZE_OPTIONS.items()})
    set_defaults(args, dropout=0.1, base_layers=0)
    set_defaults(args, share_all_embeddings=False, share_decoder_input_output_embed=False)
