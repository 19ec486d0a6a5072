"""Copies a checkpoint's weights into a model whose dictionaries, tags or tasks may differ."""

from __future__ import annotations

import logging
import re
from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor, nn

from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.errors import InputError
from interleave_plugin.models.factored.tag_embedding import list_attribute_values
from interleave_plugin.models.factored.tag_tree import list_edge_labels, list_edge_paths
from interleave_plugin.training.architecture import check_tied_weights

logger = logging.getLogger(__name__)
# Modules for tags and auxiliary tasks. Either the model or the checkpoint may lack them.
_ANNOTATION_MODULE = re.compile(r"labellers\.\w+|(en|de)coder\.(tag_embedding|factored)")
# These change no output when they are new, so the checkpoint may lack them.
_NEUTRAL_MODULE = re.compile(r"(en|de)coder\.(convolutions|word_embedding)")
_NETWORK_PARAMETER = re.compile(r"(?:labellers\.(\w+)\.)?(encoder|decoder)\.(.*)")


@torch.no_grad()
def transfer_weights(
    model: nn.Module,
    dictionaries: TaskDictionaries,
    stored: Mapping[str, Tensor],
    stored_dictionaries: TaskDictionaries,
    path: str,
) -> list[str]:
    """Copy the weights `stored` in the checkpoint at `path` into `model`.

    A row that belongs to a symbol, word or tag attribute is copied to the row of the same one.
    All other rows keep their initial values.

    Returns:
        The annotation modules of the checkpoint with a weight that `model` does not take.
    """
    state = model.state_dict(keep_vars=True)
    parameters = {name: value for name, value in state.items() if isinstance(value, nn.Parameter)}
    _check_parameter_names(parameters, stored, path)
    unused_names = stored.keys() - state.keys()
    sources: dict[int, Tensor] = {}
    for name, parameter in parameters.items():
        if (source := stored.get(name)) is None:
            continue
        if id(parameter) in sources:
            # With more sharing than the checkpoint has, the translation model's weights apply.
            if not torch.equal(source, sources[id(parameter)]):
                unused_names.add(name)
            continue
        sources[id(parameter)] = source
        keys = _get_row_keys(name, dictionaries, len(parameter))
        stored_keys = _get_row_keys(name, stored_dictionaries, len(source))
        _copy_parameter(name, parameter, keys, source, stored_keys, path)
    return sorted({match[0] for match in map(_ANNOTATION_MODULE.match, unused_names) if match})


def _check_parameter_names(
    parameters: Mapping[str, Tensor], stored: Mapping[str, Tensor], path: str
) -> None:
    """Raise `InputError` unless both have the same weights outside the annotation modules."""
    required = {k: v for k, v in parameters.items() if not _ANNOTATION_MODULE.match(k)}
    check_tied_weights(required, stored, path)
    # An older fairseq did not store an output projection that is tied to the embeddings.
    stored_ids = {id(value) for name, value in required.items() if name in stored}
    for name, parameter in required.items():
        if id(parameter) not in stored_ids and not _NEUTRAL_MODULE.match(name):
            raise InputError(f"{path}: has no {name}; choose the architecture that it has")
    for name in sorted(stored.keys() - parameters.keys()):
        if name.endswith(".weight") and not _ANNOTATION_MODULE.match(name):
            raise InputError(f"{path}: has {name}, which this architecture lacks")


def _get_row_keys(
    name: str, dictionaries: TaskDictionaries, row_count: int
) -> Sequence[Hashable] | None:
    """Return what each row of the parameter `name` represents; None if it is data-independent."""
    if (match := _NETWORK_PARAMETER.fullmatch(name)) is None:
        return None
    label_set, network, local_name = match.groups()
    if network == "encoder":
        dictionary = dictionaries.source
    else:
        dictionary = dictionaries.labels[label_set] if label_set else dictionaries.target
    if local_name.startswith(("embed_tokens.", "output_projection.")):
        return dictionary.symbols
    if local_name == "word_embedding.weight":
        return [None, *(dictionaries.source_words or ())][:row_count]
    if local_name.endswith("tag_embedding.weight"):
        return list_attribute_values(dictionary.vocabulary)
    if local_name == "factored.tree.value_vectors":
        return list_edge_labels(dictionary.vocabulary)
    if local_name.startswith("factored.tree.edge_"):
        return list_edge_paths(dictionary.vocabulary)
    return None


def _copy_parameter(
    name: str,
    parameter: Tensor,
    keys: Sequence[Hashable] | None,
    source: Tensor,
    source_keys: Sequence[Hashable] | None,
    path: str,
) -> None:
    row_count = len(parameter if source_keys is None else source_keys)
    if is_position_table := ".embed_positions." in name:
        row_count = len(source)
    if source.shape != (expected := (row_count, *parameter.shape[1:])):
        shapes = f"{tuple(source.shape)}, not {expected}"
        raise InputError(f"{path}: {name} has the shape {shapes}; check sizes and dictionaries")
    if is_position_table:
        parameter[: len(source)] = source[: len(parameter)]
    elif keys is None or source_keys is None:
        parameter.copy_(source)
    else:
        source_indices = {key: index for index, key in enumerate(source_keys)}
        indices = [index for index, key in enumerate(keys) if key in source_indices]
        rows = source[[source_indices[keys[index]] for index in indices]]
        parameter[indices] = rows.to(parameter)
        logger.info("%s: kept %d of the %d rows of %s", name, len(indices), len(source), path)
