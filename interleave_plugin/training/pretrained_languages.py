"""The language symbols of an mBART-style checkpoint, for `--warm-start`.

mBART reads `pieces </s> [source language]`, and its decoder starts from `[target language]`.
`InterleaveMbart` appends `<s>` to the source and starts its decoder from `</s>`. The weights are
converted so that both compute the same function.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import Any

import torch
from fairseq.models import ARCH_MODEL_NAME_REGISTRY
from torch import Tensor

from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.errors import InputError
from interleave_plugin.models.transformer.mbart import InterleaveMbart
from interleave_plugin.training.architecture import get_architecture_name
from interleave_plugin.vocabulary.special_symbols import BOS, EOS, PAD

logger = logging.getLogger(__name__)
# The weight of the random initialisation in the embedding of a new symbol.
_NOISE_SCALE = 0.1


def read_languages(checkpoint: dict[str, Any], cfg: Any, model: Any) -> list[str]:
    """Return the languages of pretraining in dictionary order; none for an ordinary checkpoint."""
    path, stored = cfg.warm_start, checkpoint["cfg"]
    languages = cfg.warm_start_langs or getattr(stored.task, "langs", None)
    if not languages:
        is_bart = ARCH_MODEL_NAME_REGISTRY.get(get_architecture_name(stored.model)) == "bart"
        if is_bart or cfg.warm_start_pair:
            raise InputError(
                f"{path}: does not list its languages; give --warm-start-langs, as for --langs"
            )
        return []
    if not isinstance(model, InterleaveMbart):
        raise InputError(f"{path}: has language symbols, and needs --arch interleave_mbart")
    task_name = getattr(stored.task, "_name", None) or getattr(stored.task, "task", None)
    if task_name == "translation_multi_simple_epoch":
        raise InputError(f"{path}: --task {task_name} puts language symbols first; not supported")
    if getattr(stored.task, "prepend_bos", False):
        raise InputError(f"{path}: was fine-tuned with --prepend-bos, which is not supported")
    return [language.strip() for language in languages.split(",")]


def get_added_symbols(languages: list[str]) -> list[str]:
    """Return the symbols that fairseq's mBART tasks append to the dictionary file."""
    return [*(f"[{language}]" for language in languages), "<mask>"] if languages else []


def copy_language_embeddings(
    model: InterleaveMbart,
    dictionaries: TaskDictionaries,
    stored: Mapping[str, Tensor],
    stored_symbols: list[list[str]],
    languages: list[str],
    cfg: Any,
) -> None:
    """Finish a warm start, once the rows of the shared symbols are copied.

    Args:
        model: The model to initialise.
        dictionaries: Its dictionaries.
        stored: The checkpoint's weights.
        stored_symbols: The checkpoint's source and target symbols.
        languages: From `read_languages`.
        cfg: The task's config.
    """
    source_language, target_language = _select_pair(languages, cfg)
    logger.info("--warm-start: translating [%s] to [%s]", source_language, target_language)
    encoder, decoder = model.encoder, model.decoder
    source_embeddings, target_embeddings = (
        stored[f"{name}.embed_tokens.weight"].to(encoder.embed_tokens.weight)
        for name in ("encoder", "decoder")
    )
    # mBART ties its embeddings, so this also initialises the source side and the output layer.
    _initialize_new_rows(
        decoder.embed_tokens.weight,
        dictionaries.target.symbols,
        target_embeddings,
        stored_symbols[1],
    )
    source_index = stored_symbols[0].index(f"[{source_language}]")
    encoder.embed_tokens.weight[BOS] = source_embeddings[source_index]
    # The decoder's first input is the same in all sentences, so its position can hold the offset.
    target_index = stored_symbols[1].index(f"[{target_language}]")
    offset = target_embeddings[target_index] - target_embeddings[EOS]
    decoder.embed_positions.weight[PAD + 1] += decoder.embed_scale * offset


def _select_pair(languages: list[str], cfg: Any) -> list[str]:
    """Return `--warm-start-pair`, or else the languages whose codes match those of the data."""

    def get_primary_subtag(code: str) -> str:
        return re.split("[-_]", code)[0].lower()

    choices = f"choose two of {', '.join(languages)} with --warm-start-pair SOURCE,TARGET"
    if cfg.warm_start_pair:
        pair = [language.strip() for language in cfg.warm_start_pair.split(",")]
        if len(pair) != 2 or not set(pair) <= set(languages):
            raise InputError(f"--warm-start-pair {cfg.warm_start_pair}: {choices}")
        return pair
    pair = []
    for code in (cfg.source_lang, cfg.target_lang):
        matches = [name for name in languages if name == code.replace("-", "_")] or [
            name for name in languages if get_primary_subtag(name) == get_primary_subtag(code)
        ]
        if len(matches) != 1:
            raise InputError(f"{cfg.warm_start}: {len(matches)} languages match {code}; {choices}")
        pair += matches
    return pair


def _initialize_new_rows(
    weight: Tensor, symbols: list[str], stored: Tensor, stored_symbols: list[str]
) -> None:
    """Move the rows of new symbols in `weight` (vocab_size, embed_dim) to the mean of `stored`.

    Their logits are then near the mean logit, so they take almost no probability.
    """
    known_symbols = set(stored_symbols)
    is_new = torch.tensor([symbol not in known_symbols for symbol in symbols], device=weight.device)
    weight[is_new] = stored.mean(0) + _NOISE_SCALE * weight[is_new]
