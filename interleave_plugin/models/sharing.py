"""Parameter sharing between the translation model and a labelling task."""

from __future__ import annotations

import logging
from typing import Any

from torch import Tensor, nn

from interleave_plugin.models.word_input import SpellingEncoder

logger = logging.getLogger(__name__)

SHARING_LEVELS = ("none", "encoder", "attention", "decoder")
# These are indexed by the target dictionary, so a label set always has its own.
_DICTIONARY_MODULES = ("embed_tokens", "output_projection")


class AuxiliaryTaskModel(nn.Module):
    """The encoder and decoder of one label set.

    Args:
        network: a newly built model for the label set's dictionary.
        main_model: the translation model, whose modules replace the shared ones.
        sharing: one of `SHARING_LEVELS`.
    """

    def __init__(self, network: Any, main_model: Any, sharing: str) -> None:
        super().__init__()
        self.encoder = network.encoder if sharing == "none" else main_model.encoder
        self.decoder = network.decoder
        self.spelling: SpellingEncoder | None = None
        for qualified_name in _get_shared_module_names(self.decoder, sharing):
            parent_name, _, name = qualified_name.rpartition(".")
            shared_module = main_model.decoder.get_submodule(qualified_name)
            self.decoder.get_submodule(parent_name).add_module(name, shared_module)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """Called by fairseq before loading. A checkpoint without spelling weights stays so."""
        prefix = f"{name}.spelling."
        if self.spelling is not None and not any(key.startswith(prefix) for key in state_dict):
            logger.info("%s: the checkpoint was trained as with --word-input states", name)
            self.spelling = None


def _get_shared_module_names(decoder: Any, sharing: str) -> list[str]:
    if sharing == "attention":
        return decoder.get_cross_attention_names()
    if sharing == "decoder":
        return [name for name, _ in decoder.named_children() if name not in _DICTIONARY_MODULES]
    return []
