"""Training, beside stock fairseq on the same batches with a network of the same sizes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import torch
from alternation import train_in_turns
from flops import count_flops_per_token, measure_matmul_rate
from timing import INTERLEAVED, PLUGIN, CommandResult, Measurement, run_command
from workspace import COMMON_FLAGS, LOW_RESOURCE_CORPORA, TINY, Workspace

from interleave_plugin.ops.capabilities import supports_bf16
from interleave_plugin.study.recipe import get_recipe

STOCK = ["--criterion", "label_smoothed_cross_entropy"]
STOCK_TINY = (
    "--arch transformer --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-layers 4 "
    "--decoder-layers 4 --encoder-attention-heads 4 --decoder-attention-heads 4 "
    "--encoder-normalize-before --decoder-normalize-before"
).split()
STOCK_LSTM = (
    "--arch lstm --encoder-embed-dim 256 --encoder-hidden-size 256 --encoder-bidirectional "
    "--decoder-embed-dim 256 --decoder-hidden-size 512 --decoder-out-embed-dim 256"
).split()
SOCKEYE_TINY = (
    "--use-cpu --num-layers 4 --transformer-model-size 128 --transformer-attention-heads 4 "
    "--transformer-feed-forward-num-hidden 256 --shared-vocab --batch-type max-word "
    "--batch-size 3584 --transformer-dropout-prepost 0.15 --transformer-dropout-attention 0 "
    "--transformer-dropout-act 0 --decode-and-evaluate 0"
).split()
TIED = [*STOCK, *STOCK_TINY, "--share-all-embeddings"]
FP32 = ["--compute-dtype", "fp32"]
# The batch size and the dropout stay stock's.
_EXCLUDED_RECIPE_FLAGS = ("batch-size", "dropout")


def train(workspace: Workspace, data: Path, updates: int, *flags: object) -> CommandResult:
    """As many updates again come first, and are not timed."""
    length = ["--max-update", 2 * updates, "--log-interval", updates, "--log-format", "json"]
    unsaved = _get_unsaved_flags(workspace)
    return run_command("fairseq-train", data, *COMMON_FLAGS, *length, *unsaved, *flags)


def _get_unsaved_flags(workspace: Workspace) -> list[object]:
    return ["--no-save", "--disable-validation", "--save-dir", workspace.directory / "unsaved"]


def measure_tiny(workspace: Workspace) -> Iterator[Measurement]:
    data = workspace.get_data_bin("pos")
    stock, ours = train(workspace, data, 40, *TIED), train(workspace, data, 40, *INTERLEAVED, *TINY)
    exact = train(workspace, data, 40, *INTERLEAVED, *TINY, *FP32)
    yield Measurement(
        "Training", "tokens/s", "stock", stock.tokens_per_second, ours.tokens_per_second
    )
    yield Measurement(
        "Training, fp32", "tokens/s", "stock", stock.tokens_per_second, exact.tokens_per_second
    )
    yield Measurement("Training, peak memory", "MB", "stock", stock.megabytes, ours.megabytes)


def measure_corpora(workspace: Workspace) -> Iterator[Measurement]:
    """Low-resource corpora without tags: 30 timed updates, after 3 untimed ones."""
    dtypes = ["fp32", "bf16"] if supports_bf16(torch.device("cpu")) else ["fp32"]
    for dtype, corpus in product(dtypes, LOW_RESOURCE_CORPORA):
        corpus_workspace = workspace.select_corpus(corpus)
        data = corpus_workspace.get_data_bin("none")
        lengths = corpus_workspace.read_sentence_lengths(data)
        recipe_flags = [
            f"--{name}={value}"
            for name, value in get_recipe(len(lengths[0])).flags.items()
            if name not in _EXCLUDED_RECIPE_FLAGS
        ]
        common = [data, *COMMON_FLAGS, *_get_unsaved_flags(workspace)]
        ours_flags = [*common, *INTERLEAVED, *TINY, "--compute-dtype", dtype]
        commands = [[*common, *TIED], ours_flags, [*ours_flags, *recipe_flags]]
        stock, ours, recipe = train_in_turns(commands, 3, 30)
        name, baseline = f"Training, `{corpus.name}`, {dtype}", stock.tokens_per_second
        speed, recipe_speed = ours.tokens_per_second, recipe.tokens_per_second
        yield Measurement(name, "tokens/s", "stock", baseline, speed)
        yield Measurement(f"{name}, recipe", "tokens/s", "stock, Adam", baseline, recipe_speed)
        gigaflops = speed * count_flops_per_token(data, *lengths) / 1e9
        peak_gigaflops = measure_matmul_rate(dtype) / 1e9
        yield Measurement(name, "GFLOP/s", "large matmuls", peak_gigaflops, gigaflops)
        yield Measurement(f"{name}, peak memory", "MB", "stock", stock.megabytes, ours.megabytes)


def measure_factored(workspace: Workspace) -> Iterator[Measurement]:
    data, flags = workspace.get_data_bin("msd"), [*INTERLEAVED, *TINY, "--tag-decoder", "factored"]
    stock = train(workspace, data, 25, *TIED).trained_sentences_per_second
    for name, extra in {"": [], ", fp32": FP32}.items():
        ours = train(workspace, data, 25, *flags, *extra).trained_sentences_per_second
        yield Measurement(f"Training, factored MSD{name}", "sentences/s", "stock", stock, ours)


def measure_other_networks(workspace: Workspace) -> Iterator[Measurement]:
    networks = {
        "interleave_rnn": (STOCK_LSTM, 10),
        "interleave_transformer_iwslt": (["--arch", "transformer_iwslt_de_en"], 3),
    }
    for name, (stock_flags, updates) in networks.items():
        data = workspace.get_data_bin("pos")
        stock = train(workspace, data, updates, *STOCK, *stock_flags).tokens_per_second
        ours = train(
            workspace, data, updates, *INTERLEAVED, *TINY, "--arch", name
        ).tokens_per_second
        yield Measurement(
            f"Training, `{name}`", "tokens/s", f"stock `{stock_flags[1]}`", stock, ours
        )


def measure_multitask(workspace: Workspace) -> Iterator[Measurement]:
    """Stock fairseq cannot mix tasks, so it trains on each one's data in turn."""
    flags = [*PLUGIN, "--task", "multitask_translation", *TINY[:2]]
    flags += ["--criterion", "multitask_cross_entropy"]
    stock = {
        "mt": (workspace.multitask, TIED),
        "msd": (workspace.get_labelling_data_bin(), [*STOCK, *STOCK_TINY]),
    }
    tokens = seconds = 0.0
    for name, (data, stock_flags) in stock.items():
        baseline = train(workspace, data, 12, *stock_flags).tokens_per_second
        tokens, seconds = (
            tokens + workspace.count_target_tokens(data),
            seconds + workspace.count_target_tokens(data) / baseline,
        )
        ours = train(workspace, workspace.multitask, 12, *flags, "--tasks", name).tokens_per_second
        yield Measurement(
            f"Multi-task training, `{name}` batches", "tokens/s", "stock", baseline, ours
        )
    mixed = train(workspace, workspace.multitask, 30, *flags).tokens_per_second
    yield Measurement(
        "Multi-task training, mixed", "tokens/s", "stock, in turn", tokens / seconds, mixed
    )


def measure_sockeye(workspace: Workspace) -> Iterator[Measurement]:
    """Sockeye makes its own batches, within the same limit, and first logs after 100 of them."""
    if workspace.sockeye is None:
        return
    files = {"-s": "train en", "-t": "train de", "-vs": "valid en", "-vt": "valid de"}
    flags = [
        x for flag, side in files.items() for x in (flag, workspace.write_symbols(*side.split()))
    ]
    flags += ["-o", workspace.directory / "sockeye", "--overwrite-output", "--max-updates", 101]
    log = run_command(
        workspace.sockeye.absolute(), "-m", "sockeye.train", *flags, *SOCKEYE_TINY
    ).output
    baseline = float(re.findall(r"\bs/sec=([\d.]+)", log)[-1])
    ours = train(
        workspace, workspace.get_data_bin("pos"), 50, *INTERLEAVED, *TINY
    ).trained_sentences_per_second
    yield Measurement("Training", "sentences/s", "Sockeye 3", baseline, ours)


def measure_start_up(workspace: Workspace) -> Iterator[Measurement]:
    data, small = workspace.get_data_bin("pos"), ["--max-tokens", 256]
    stock, ours = (
        train(workspace, data, 1, *flags, *small) for flags in (TIED, [*INTERLEAVED, *TINY])
    )
    yield Measurement("Start-up, `fairseq-train`", "s", "stock", stock.seconds, ours.seconds)
