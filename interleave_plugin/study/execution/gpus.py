"""This machine's GPUs, and how many jobs share each one by default."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence

from interleave_plugin.study.config.systems import System
from interleave_plugin.study.recipe import DEFAULT_ARCHITECTURE, LOW_RESOURCE_ARCHITECTURE

TRAININGS_PER_GPU = 4
"""A small model's training is bound by its Python process, so several finish sooner together."""
_MEMORY_PER_JOB_MIB = 4096
_MAX_SMALL_SETTINGS = {"max-tokens": 8192, "batch-size": 256, "max-sentences": 256}
_SMALL_ARCHITECTURES = (
    DEFAULT_ARCHITECTURE,
    LOW_RESOURCE_ARCHITECTURE,
    "interleave_transformer_conv",
)
_MAX_SMALL_VOCAB_SIZE = 16_000
_MODEL_SIZE_SUFFIXES = ("-dim", "-layers")
_QUERY_TIMEOUT_SECONDS = 20


def get_visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    device_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    return device_ids.split(",")[:count] if device_ids else list(map(str, range(count)))


def is_small_system(system: System) -> bool:
    """Whether `system` has the recipe's model size and a small batch, and so can share a GPU."""
    if system.arch not in _SMALL_ARCHITECTURES or system.vocab_size > _MAX_SMALL_VOCAB_SIZE:
        return False
    if any(name.endswith(_MODEL_SIZE_SUFFIXES) for name in system.flags):
        return False
    return all(
        int(str(system.get_flag_value(name) or 0)) <= limit
        for name, limit in _MAX_SMALL_SETTINGS.items()
    )


def choose_jobs_per_gpu(gpus: Sequence[str], core_count: int, systems: Sequence[System]) -> int:
    """Return how many jobs share each of `gpus`. Each needs a core and its share of memory."""
    if not all(map(is_small_system, systems)):
        return 1
    memory_limit = query_shareable_memory(gpus) // _MEMORY_PER_JOB_MIB
    return max(1, min(TRAININGS_PER_GPU, core_count // len(gpus), memory_limit))


def query_shareable_memory(gpus: Sequence[str]) -> int:
    """Return the least free memory of `gpus` in MiB; 0 if unknown, or if one admits one process.

    PyTorch would answer only by creating a CUDA context, which would hold memory itself.
    """
    command = ["nvidia-smi", f"--id={','.join(gpus)}", "--query-gpu=memory.free,compute_mode"]
    try:
        output = subprocess.check_output(
            [*command, "--format=csv,noheader,nounits"],
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=_QUERY_TIMEOUT_SECONDS,
        )
        rows = (line.split(", ") for line in output.splitlines())
        return min(int(free) if mode == "Default" else 0 for free, mode in rows)
    except (OSError, subprocess.SubprocessError, ValueError):
        return 0
