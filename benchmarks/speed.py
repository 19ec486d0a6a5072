"""Measure training, decoding and preparing beside stock fairseq and CTranslate2.

Run it on a quiet machine. The first run also trains three models, which it keeps in WORK_DIR.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
from pathlib import Path

import decoding
import gpu
import preparing
import torch
import training
from tabulate import tabulate
from timing import format_row
from workspace import Workspace

GROUPS = {
    "training": [training.measure_tiny],
    "corpora": [training.measure_corpora],
    "networks": [training.measure_other_networks],
    "sockeye": [training.measure_sockeye],
    "multitask": [training.measure_multitask],
    "factored": [training.measure_factored, decoding.measure_factored],
    "decoding": [decoding.measure_free],
    "forced": [decoding.measure_forced],
    "translate": [decoding.measure_corpora],
    "prepare": [preparing.measure_prepare],
    "start-up": [training.measure_start_up, decoding.measure_start_up],
}
GPU_GROUPS = {"training": [gpu.measure_training], "decoding": [gpu.measure_decoding]}
AVX2_ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "CT2_FORCE_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def describe_cpu() -> str:
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", info.read_text())) if info.exists() else {}
    name = fields.get("model name", platform.processor())
    family = (
        f" (family {fields['cpu family']}, model {fields['model']})"
        if "cpu family" in fields
        else ""
    )
    return f"{name}{family}, {os.cpu_count()} cores"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    corpora = "holds iwslt14, multi30k, ntrex, sorbian and ud"
    parser.add_argument("data", type=Path, metavar="DATA_DIR", help=corpora)
    parser.add_argument("work", type=Path, metavar="WORK_DIR")
    parser.add_argument("--only", nargs="+", choices=GROUPS)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--repeats", type=int, help="report the median; default: 3, on a GPU 1")
    parser.add_argument("--sockeye", type=Path, metavar="PYTHON", help="one that has Sockeye 3")
    parser.add_argument("--avx2", action="store_true", help="limit both sides to AVX2")
    args = parser.parse_args()
    if args.avx2 and not AVX2_ENVIRONMENT.items() <= os.environ.items():
        # torch has already read its variables in this process.
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | AVX2_ENVIRONMENT)
    groups = GPU_GROUPS if args.device == "cuda" else GROUPS
    if unknown := set(args.only or ()) - groups.keys():
        parser.error(f"--device {args.device} has no group {min(unknown)}")
    if args.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        parser.error("--device cuda: no GPU is available")
    repeat_count = args.repeats or (3 if args.device == "cpu" else 1)
    args.work.mkdir(parents=True, exist_ok=True)
    workspace, rows = Workspace(args.data, args.work, args.sockeye), []
    for measure in (measure for group in args.only or groups for measure in groups[group]):
        for repeats in zip(*(list(measure(workspace)) for _ in range(repeat_count))):
            rows.append(format_row(repeats))
            print(*rows[-1], sep=" | ", flush=True)
    headers = ["Work", "Unit", "Baseline", "Its figure", "Ours", "Gain", "Range"]
    alignments = ["left"] * 3 + ["right"] * 4
    print(f"\n{describe_cpu()}{', limited to AVX2' if args.avx2 else ''}\n")
    if args.device == "cuda":
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignments))


if __name__ == "__main__":
    main()
