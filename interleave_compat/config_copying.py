"""Speeds up the hydra `compose` call with which every fairseq command starts.

omegaconf 2.0 deep-copies a node on each assignment, and with it the node's parent and so the whole
config. Since 2.1, a copy keeps a reference to the original parent. That behaviour is applied here,
during `compose` only.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import omegaconf
from omegaconf import DictConfig, ListConfig, nodes

_NODE_CLASSES = (
    *(DictConfig, ListConfig, nodes.AnyNode, nodes.BooleanNode, nodes.EnumNode),
    *(nodes.FloatNode, nodes.IntegerNode, nodes.StringNode),
)


def speed_up_compose(compose: Callable[..., Any]) -> Callable[..., Any]:
    """Return `compose` with the faster copies; unchanged for another version of omegaconf."""
    if not omegaconf.__version__.startswith("2.0."):
        return compose

    @functools.wraps(compose)
    def compose_with_fast_copies(*args: Any, **kwargs: Any) -> Any:
        original_methods = {cls: cls.__deepcopy__ for cls in _NODE_CLASSES}
        for cls in _NODE_CLASSES:
            cls.__deepcopy__ = _copy_node  # type: ignore[method-assign, assignment]
        try:
            return compose(*args, **kwargs)
        finally:
            for cls, method in original_methods.items():
                cls.__deepcopy__ = method  # type: ignore[method-assign, assignment]

    return compose_with_fast_copies


def _copy_node(node: Any, memo: dict[int, Any]) -> Any:
    """Return a deep copy of `node` that has the same parent."""
    result, metadata = _copy_shallowly(node), _copy_shallowly(node._metadata)
    metadata.flags = metadata.flags.copy()
    metadata.resolver_cache = metadata.resolver_cache.copy()
    for name, cache in metadata.resolver_cache.items():
        metadata.resolver_cache[name] = copy.deepcopy(cache, memo)
    state = vars(result)
    state["_metadata"] = metadata

    def copy_child(child: Any) -> Any:
        child = _copy_node(child, memo)
        vars(child)["_parent"] = result
        return child

    if "_val" in state:
        state["_val"] = copy.deepcopy(state["_val"], memo)
    elif isinstance(content := state["_content"], dict):
        state["_content"] = {key: copy_child(child) for key, child in content.items()}
    elif isinstance(content, list):
        state["_content"] = list(map(copy_child, content))
    return result


def _copy_shallowly(instance: Any) -> Any:
    result = object.__new__(type(instance))
    vars(result).update(vars(instance))
    return result
