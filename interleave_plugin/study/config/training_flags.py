"""The flags under `train`, as they are merged and passed to `fairseq-train`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from interleave_plugin.study.config.corpora import PathResolver
from interleave_plugin.study.config.yaml_nodes import YamlNode
from interleave_plugin.study.planning.inputs import Input
from interleave_plugin.study.planning.jobs import Output

# Independent of `average`, so that changing `average` does not retrain.
_DEFAULTS = {"num-workers": "0", "keep-last-epochs": "10"}
_FLAG_TO_KEY = {
    "arch": "arch",
    "seed": "seeds",
    "sharing": "sharing",
    "tag-decoder": "tag_decoder",
    "tag-encoder": "tag_encoder",
    "tasks": "aux or translation",
    "train-schedule": "schedule",
}
_STUDY_MANAGED_FLAGS = (
    "criterion",
    "log-format",
    "save-dir",
    "source-lang",
    "target-lang",
    "task",
    "user-dir",
)
_RESUME_INCOMPATIBLE_FLAGS = (
    "checkpoint-suffix",
    "continue-once",
    "help",
    "no-last-checkpoints",
    "no-save",
    "no-save-optimizer-state",
    "reset-dataloader",
    "reset-lr-scheduler",
    "reset-meters",
    "reset-optimizer",
    "restore-file",
)
_INPUT_PATH_FLAGS = (
    "decoder-embed-path",
    "encoder-embed-path",
    "finetune-from-model",
    "warm-start",
    "warm-start-data",
)
_OUTPUT_PATH_FLAGS = {"log-file": "fairseq.log", "tensorboard-logdir": "tensorboard"}


class Flag(NamedTuple):
    """A `setting` of True is the bare flag, and False leaves it out."""

    setting: str | bool | Input | Output
    node: YamlNode | None = None


def normalize_flag_name(key: str) -> str:
    return key.lstrip("-").replace("_", "-")


def merge_flags(layers: Iterable[YamlNode], resolve_path: PathResolver) -> dict[str, Flag]:
    """Later layers win. Sorted, so that reordering the file changes no job."""
    flags = {name: Flag(setting) for name, setting in _DEFAULTS.items()}
    for layer in layers:
        seen = set()
        for key, node in layer.as_mapping().items():
            name = normalize_flag_name(key)
            if name in seen:
                raise node.make_error("given twice, in two spellings")
            seen.add(name)
            _reject_reserved_flag(name, node)
            setting = _read_flag_value(name, node, resolve_path)
            if setting is False and name in flags:
                del flags[name]
            else:
                # A disabled flag is kept so that its name is validated.
                flags[name] = Flag(setting, node)
    return dict(sorted(flags.items()))


def _reject_reserved_flag(name: str, node: YamlNode) -> None:
    if name in _FLAG_TO_KEY:
        raise node.make_error(f"use the key {_FLAG_TO_KEY[name]}, outside train")
    if name in _STUDY_MANAGED_FLAGS:
        raise node.make_error("the study sets this flag itself")
    if name in _RESUME_INCOMPATIBLE_FLAGS:
        raise node.make_error("with this flag, a stopped training could not resume")


def _read_flag_value(
    name: str, node: YamlNode, resolve_path: PathResolver
) -> str | bool | Input | Output:
    if node.is_null or (node.is_boolean and not node.as_boolean()):
        return False
    if name in _OUTPUT_PATH_FLAGS:
        if not node.is_boolean:
            raise node.make_error("give true; each training then writes to its own directory")
        return Output(_OUTPUT_PATH_FLAGS[name])
    if name in _INPUT_PATH_FLAGS:
        return resolve_path(node)
    return node.is_boolean or ",".join(item.as_text() for item in node.as_list())
