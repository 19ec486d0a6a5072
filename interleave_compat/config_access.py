"""A fast path for reading fairseq's config, which its trainer does fifty times in each update."""

from __future__ import annotations

import functools
from typing import Any

from omegaconf import MISSING, DictConfig, ValueNode


@functools.cache
def speed_up_config_access() -> None:
    """Let `cfg.key` skip omegaconf's validation where the value needs no resolving.

    Nothing is cached, so later assignments are seen.
    """
    resolve_attribute = DictConfig.__getattr__

    @functools.wraps(resolve_attribute)
    def get_attribute(config: DictConfig, key: str) -> Any:
        content = vars(config).get("_content")
        node = content.get(key) if type(content) is dict else None
        if type(node) is DictConfig and type(vars(node)["_content"]) is dict:
            return node
        if isinstance(node, ValueNode):
            value = node._value()
            # Interpolations and missing values are strings.
            if not isinstance(value, str) or ("$" not in value and value != MISSING):
                return value
        return resolve_attribute(config, key)

    DictConfig.__getattr__ = get_attribute  # type: ignore[method-assign]
