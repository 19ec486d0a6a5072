"""Adds to an architecture's encoder and decoder the modules that all architectures may have."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from interleave_plugin.errors import InputError
from interleave_plugin.models.arguments import (
    get_convolution_count,
    get_word_dropout,
    get_word_embedding_count,
)
from interleave_plugin.models.convolution import DECODER_OFFSETS, ENCODER_OFFSETS, ConvolutionBlock
from interleave_plugin.models.factored.output import FactoredOutput
from interleave_plugin.models.factored.tag_embedding import TagEmbedding
from interleave_plugin.models.interfaces import PackedDecoder, PackedEncoder
from interleave_plugin.models.sharing import AuxiliaryTaskModel
from interleave_plugin.models.word_embedding import WordEmbedding
from interleave_plugin.models.word_input import SpellingEncoder
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary

NetworkFactory = Callable[[Namespace, Any], Any]
"""An architecture's `build_encoder_decoder`."""


def assemble_model(
    factory: NetworkFactory, args: Namespace, dictionaries: Any, label_sets: Sequence[str]
) -> Any:
    """Return the translation model for `dictionaries`, with a labeller for each of `label_sets`."""
    options, source = vars(args), dictionaries.source.vocabulary
    model = _build_network(factory, args, dictionaries, dictionaries.target)
    _add_tag_modules(model, args, source, dictionaries.target.vocabulary)
    model.labellers = nn.ModuleDict()
    for name in label_sets:
        label_args = Namespace(**options)
        label_args.share_all_embeddings, label_args.decoder_embed_path = False, None
        network = _build_network(factory, label_args, dictionaries, dictionaries.labels[name])
        sharing = options.get("sharing") or "encoder"
        model.labellers[name] = AuxiliaryTaskModel(network, model, sharing)
    model.word_input = options.get("word_input") or "spelling"
    if model.word_input == "spelling":
        for labeller in model.labellers.values():
            embed_dim = labeller.decoder.embed_tokens.embedding_dim
            labeller.spelling = SpellingEncoder(source, embed_dim, args.dropout)
    return model


def _build_network(factory: NetworkFactory, args: Namespace, dictionaries: Any, target: Any) -> Any:
    """Return an encoder and a decoder for the dictionary `target`, without factored tags."""
    stub = SimpleNamespace(source_dictionary=dictionaries.source, target_dictionary=target)
    network = factory(args, stub)
    network.encoder.word_dropout_p = get_word_dropout(args, "source")
    network.decoder.word_dropout_p = get_word_dropout(args, "target")
    _add_convolutions(network.encoder, ENCODER_OFFSETS, args)
    _add_convolutions(network.decoder, DECODER_OFFSETS, args)
    network.encoder.word_embedding = _build_word_embedding(network.encoder, dictionaries, args)
    network.encoder.tag_embedding = None
    network.decoder.tag_embedding = network.decoder.factored = None
    return network


def _add_tag_modules(model: Any, args: Namespace, source: Vocabulary, target: Vocabulary) -> None:
    is_tag = torch.zeros(len(target.symbols), dtype=torch.bool)
    is_tag[list(target.tags)] = True
    model.register_buffer("is_tag", is_tag, persistent=False)
    sides = [
        ("encoder", model.encoder, "source", source),
        ("decoder", model.decoder, "target", target),
    ]
    for name, module, side, vocabulary in sides:
        if vars(args).get(f"tag_{name}") != "factored":
            continue
        if not vocabulary.tags:
            raise InputError(f"--tag-{name} factored needs {side} tags, and this data has none")
        embed_dim = module.embed_tokens.embedding_dim
        module.tag_embedding = TagEmbedding(vocabulary, embed_dim, init_std=embed_dim**-0.5)
        if module is model.decoder:
            output_dim = module.output_projection.in_features
            module.factored = FactoredOutput(target, output_dim, args.dropout)


def _add_convolutions(
    module: PackedEncoder | PackedDecoder, offsets: range, args: Namespace
) -> None:
    settings = module.embed_tokens.embedding_dim, offsets, module.embed_scale, args.dropout
    blocks = (ConvolutionBlock(*settings) for _ in range(get_convolution_count(args)))
    module.convolutions = nn.ModuleList(blocks)


def _build_word_embedding(
    encoder: PackedEncoder, dictionaries: Any, args: Namespace
) -> WordEmbedding | None:
    if words := (dictionaries.source_words or ())[: get_word_embedding_count(args)]:
        vocabulary = dictionaries.source.vocabulary
        return WordEmbedding(vocabulary, words, encoder.embed_tokens.embedding_dim)
    return None
