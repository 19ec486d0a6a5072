"""Detects differences between two models that the shapes of their weights do not show."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_REGISTRY
from fairseq.models.transformer import TransformerModel, base_architecture
from torch import Tensor

from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike
from interleave_plugin.models.arguments import get_convolution_count, to_namespace

# These change the function that a set of weights computes.
_SETTINGS = (
    "encoder_attention_heads",
    "decoder_attention_heads",
    "activation_fn",
    "encoder_normalize_before",
    "decoder_normalize_before",
    "no_scale_embedding",
    "no_token_positional_embeddings",
    "cross_self_attention",
)


def get_architecture_name(model_config: Any) -> str:
    """Return the `--arch` of a model's `Namespace` or hydra config."""
    options = vars(to_namespace(model_config))
    return options.get("arch") or options.get("_name") or ""


def check_settings(expected_config: Any, stored_config: Any, path: PathLike) -> None:
    """Raise `InputError` if the checkpoint at `path` has other heads, activation or the like."""
    expected, stored = _resolve_settings(expected_config), _resolve_settings(stored_config)
    for name in _SETTINGS:
        if stored[name] != expected[name]:
            flag = "--" + name.replace("_", "-")
            raise InputError(
                f"{path}: was trained with {flag} {stored[name]}, not {expected[name]}"
            )


def check_convolutions(expected_config: Any, stored_config: Any, path: PathLike) -> None:
    """Raise `InputError` if the checkpoint at `path` has another number of convolution blocks."""
    expected, stored = (
        get_convolution_count(to_namespace(c)) for c in (expected_config, stored_config)
    )
    if stored != expected:
        raise InputError(f"{path}: was trained with --convolutions {stored}, not {expected}")


def check_embedded_words(model: Any, stored_words: Sequence[str] | None, path: PathLike) -> None:
    """Raise `InputError` unless `model` embeds the first `stored_words` of the checkpoint."""
    module = getattr(getattr(model, "encoder", None), "word_embedding", None)
    words = [] if module is None else list(module.ids)
    if words != list((stored_words or ())[: len(words)]):
        raise InputError(
            f"{path}: was not trained with this data-bin's --word-embeddings; pass the "
            "checkpoint's own --arch, or prepare the data with --like CHECKPOINT"
        )


def check_tied_weights(
    weights: Mapping[str, Tensor], stored: Mapping[str, Tensor], path: PathLike
) -> None:
    """Raise `InputError` if two tensors are tied in `weights` and differ in `stored`."""
    first_names: dict[int, str] = {}
    for name, tensor in weights.items():
        if name in stored and tensor.numel() > 1:
            first = first_names.setdefault(tensor.data_ptr(), name)
            is_alias = stored[first].data_ptr() == stored[name].data_ptr()
            if not is_alias and not torch.equal(stored[first], stored[name]):
                raise InputError(f"{path}: its {first} and {name} differ, and this model ties them")


def _resolve_settings(model_config: Any) -> dict[str, Any]:
    """Return `_SETTINGS`, with the architecture's defaults for those that the config lacks."""
    options = vars(to_namespace(model_config))
    args = Namespace(**{name: value for name, value in options.items() if value is not None})
    architecture = get_architecture_name(model_config)
    if issubclass(ARCH_MODEL_REGISTRY.get(architecture, object), TransformerModel):
        ARCH_CONFIG_REGISTRY[architecture](args)
        base_architecture(args)
    return {name: str(vars(args).get(name) or False) for name in _SETTINGS}
