"""The study file's `slurm` section."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from interleave_plugin.study.config.yaml_nodes import YamlNode

_TEXT_KEYS = ("partition", "account", "qos", "mem", "gres", "constraint", "exclude")
_NUMBER_KEYS = ("time", "cpus_per_task", "gpus_per_node")
_KEYS = (*_TEXT_KEYS, *_NUMBER_KEYS, "setup", "additional_parameters")
_GPU_KEYS = ("gres", "gpus_per_node")


class SlurmResources(NamedTuple):
    """submitit's parameters, for the steps that can use a GPU and for the others."""

    with_gpu: dict[str, Any]
    without_gpu: dict[str, Any]


def read_resources(node: YamlNode) -> SlurmResources:
    # submitit's default of five minutes would cut every training short.
    entries = node.as_mapping((*_KEYS, "without_gpu"), required=["time"])
    overrides = entries.pop("without_gpu").as_mapping(_KEYS) if "without_gpu" in entries else {}
    cpu_entries = {key: entry for key, entry in entries.items() if key not in _GPU_KEYS}
    return SlurmResources(_read_parameters(entries), _read_parameters({**cpu_entries, **overrides}))


def _read_parameters(entries: dict[str, YamlNode]) -> dict[str, Any]:
    parameters = {
        key: _read_parameter(node)
        for key, node in entries.items()
        if key == "time" or not node.is_null
    }
    additional = {
        key.replace("-", "_"): value
        for key, value in parameters.get("additional_parameters", {}).items()
    }
    # srun does not inherit this option from sbatch in SLURM 22.05 and some later versions.
    if cpu_count := additional.get("cpus_per_task", parameters.get("cpus_per_task")):
        parameters["srun_args"] = [f"--cpus-per-task={cpu_count}"]
    return parameters


def _read_parameter(node: YamlNode) -> Any:
    if node.key == "setup":
        return [line.as_text() for line in node.as_list()]
    if node.key == "additional_parameters":
        entries = node.as_mapping().items()
        return {key: (v.is_boolean and v.as_boolean()) or v.as_text() for key, v in entries}
    if node.key == "time" and re.search("[:-]", node.as_text()):
        raise node.make_error("give the limit in minutes")
    return node.as_integer() if node.key in _NUMBER_KEYS else node.as_text()
