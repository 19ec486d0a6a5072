"""The study file's `tagger`."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from interleave_plugin.corpus.tagging import TAGGERS
from interleave_plugin.io.lines import PathLike
from interleave_plugin.study.config.yaml_nodes import YamlNode
from interleave_plugin.study.planning.inputs import Input


@dataclass(frozen=True)
class TaggerConfig:
    """`names` (of libraries) and `models` are keyed by language."""

    names: Mapping[str, str] = field(default_factory=dict)
    models: Mapping[str, str | Input] = field(default_factory=dict)
    pretokenized: bool = False


def read_tagger(node: YamlNode, langs: Collection[str], base: PathLike) -> TaggerConfig:
    """Parse `tagger` for a study of `langs`. Model paths are relative to `base`."""
    entries = node.as_mapping(("name", "models", "pretokenized"))
    models = entries["models"].as_mapping(langs) if "models" in entries else {}
    names = {}
    if name := entries.get("name"):
        names = name.as_mapping(langs) if name.is_mapping else dict.fromkeys(langs, name)
    return TaggerConfig(
        {lang: name.as_choice(TAGGERS) for lang, name in names.items()},
        {lang: _read_model(model, base) for lang, model in models.items()},
        "pretokenized" in entries and entries["pretokenized"].as_boolean(),
    )


def _read_model(node: YamlNode, base: PathLike) -> str | Input:
    name = node.as_text()
    if os.sep not in name and not os.path.exists(os.path.join(base, name)):
        return name
    path = node.as_path(base)
    # A stanza directory holds many languages. Adding one must not invalidate the others.
    language_directory = os.path.join(path, node.key)
    content_path = language_directory if os.path.isdir(language_directory) else path
    return Input.from_path(content_path)._replace(path=path)
