"""Decoding, beside stock fairseq and CTranslate2 with the same weights."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple

import sacrebleu
from timing import INTERLEAVED, CommandResult, Measurement, run_command
from translators import Job, time_jobs
from workspace import LOW_RESOURCE_CORPORA, Workspace

AS_STOCK = ["--model-overrides", "{'arch': 'transformer', '_name': 'transformer'}"]
BATCH_SIZE_1 = ["--batch-size", 1]
FP32, FASTEST = {"compute_dtype": "fp32"}, {"compute_dtype": "int16"}
_TEST_LINES, _TUNING_LINES, _NEWS_LINES, _SINGLE_LINES = 1000, 400, 100, 30
_TUNING_ROUNDS = 3
_CTRANSLATE2_BATCH_SIZES = 16, 32, 64


class CTranslate2Settings(NamedTuple):
    """The fastest settings for batches in fp32 and in any precision, and for single sentences."""

    fp32: dict[str, Any]
    fastest: dict[str, Any]
    single: dict[str, Any]


def generate(data: Path, model: Path, *flags: object) -> CommandResult:
    return run_command("fairseq-generate", data, "--path", model, *flags)


def compare_with_stock(name: str, data: Path, model: Path, *flags: object) -> list[Measurement]:
    """Return the speed, the whole command's time and its peak memory, in fp32 on both sides."""
    stock, ours = (generate(data, model, *side, *flags) for side in (AS_STOCK, INTERLEAVED))
    matches = list(map(eq, _get_hypotheses(stock), _get_hypotheses(ours)))
    print(f"{name}: {sum(matches)} of {len(matches)} outputs equal stock's")
    speeds = stock.sentences_per_second, ours.sentences_per_second
    return [
        Measurement(name, "sentences/s", "stock", *speeds),
        Measurement(f"{name}, whole command", "s", "stock", stock.seconds, ours.seconds),
        Measurement(f"{name}, peak memory", "MB", "stock", stock.megabytes, ours.megabytes),
    ]


def _get_hypotheses(result: CommandResult) -> list[str]:
    matches = re.findall(r"^H-(\d+)\t\S+\t(.*)$", result.output, re.MULTILINE)
    return [text for _, text in sorted(matches)]


def measure_free(workspace: Workspace) -> Iterator[Measurement]:
    yield from compare_with_stock(
        "`fairseq-generate`", workspace.get_data_bin("pos"), workspace.get_checkpoint("pos")
    )


def measure_corpora(workspace: Workspace) -> Iterator[Measurement]:
    for corpus_workspace in map(workspace.select_corpus, LOW_RESOURCE_CORPORA):
        yield from _compare_with_ctranslate2(corpus_workspace)
        yield from _compare_shapes_with_stock(corpus_workspace)


def _compare_shapes_with_stock(workspace: Workspace) -> Iterator[Measurement]:
    model, prefix = workspace.get_checkpoint("none"), f"{workspace.corpus.name}: `fairseq-generate`"
    sample = workspace.get_test_sample(_SINGLE_LINES, "none")
    yield compare_with_stock(f"{prefix}, one sentence at a time", sample, model, *BATCH_SIZE_1)[0]
    # An explicit limit is the same on both sides; the default limits differ.
    news = workspace.get_news_test_set(_NEWS_LINES)
    speed, _, memory = compare_with_stock(f"{prefix}, news", news, model, "--max-len-b", 150)
    yield from (speed, memory)


def _compare_with_ctranslate2(workspace: Workspace) -> Iterator[Measurement]:
    source, reference = workspace.get_corpus_pair("test", ".gz")
    text, news = workspace.write_first_lines(source, _TEST_LINES), workspace.write_news(_NEWS_LINES)
    sample, best = workspace.write_first_lines(source, _SINGLE_LINES), _tune_ctranslate2(workspace)
    jobs = {
        "fp32": (Job(text, best.fp32), Job(text, FP32)),
        "fastest precision": (Job(text, best.fastest), Job(text, FASTEST)),
        "fp32, news": (Job(news, best.fp32), Job(news, FP32)),
        "fp32, one sentence at a time": (Job(sample, best.single, False), Job(sample, FP32, False)),
    }
    baseline_jobs, our_jobs = zip(*jobs.values())
    baselines = time_jobs(workspace.get_exported_model("none"), baseline_jobs)
    ours = time_jobs(workspace.get_checkpoint("none"), our_jobs)
    prefix = f"{workspace.corpus.name}: `Translator`"
    for name, job, *results in zip(jobs, baseline_jobs, baselines, ours):
        baseline_name = f"CTranslate2, {job.settings['compute_type']}"
        speeds = (result.lines_per_second for result in results)
        yield Measurement(f"{prefix}, {name}", "sentences/s", baseline_name, *speeds)
    references = workspace.write_first_lines(reference, _TEST_LINES).read_text(encoding="utf-8")
    metric = sacrebleu.BLEU(force=True, references=[references.splitlines()])
    for name, (fp32, fastest, *_) in {"CTranslate2": baselines, "ours": ours}.items():
        scores = (f"{metric.corpus_score(x.outputs, None).score:.2f}" for x in (fp32, fastest))
        print(f"{prefix}, BLEU of {name} in fp32 and at the fastest precision:", *scores)
    match_count = sum(map(eq, baselines[0].outputs, ours[0].outputs))
    print(f"{prefix}: in fp32, {match_count} of {_TEST_LINES} outputs equal CTranslate2's")


@cache
def _tune_ctranslate2(workspace: Workspace, tags: str = "none") -> CTranslate2Settings:
    """Search on validation text: the batch size, then the threads, then the precision."""
    import ctranslate2

    source, core_count = workspace.get_corpus_pair("valid", ".gz")[0], os.cpu_count()

    def select_fastest(base: dict, changes: list[dict], is_batched: bool = True) -> dict[str, Any]:
        text = workspace.write_first_lines(source, _TUNING_LINES if is_batched else _SINGLE_LINES)
        jobs = [Job(text, {**base, **change}, is_batched) for change in changes]
        # The machine's speed drifts, so the candidates take turns, and the best timing wins.
        jobs *= _TUNING_ROUNDS
        results = time_jobs(workspace.get_exported_model(tags), jobs)
        return max(zip(jobs, results), key=lambda pair: pair[1].lines_per_second)[0].settings

    threads = [
        {"inter_threads": core_count, "intra_threads": 1},
        {"inter_threads": 1, "intra_threads": core_count},
    ]
    batch_sizes = [{"batch_size": size} for size in _CTRANSLATE2_BATCH_SIZES]
    compute_types = sorted(ctranslate2.get_supported_compute_types("cpu") - {"int8_float32"})
    fp32 = select_fastest({"compute_type": "float32", **threads[0]}, batch_sizes)
    fp32 = select_fastest(fp32, threads)
    fastest = select_fastest(fp32, [{"compute_type": name} for name in compute_types])
    settings = CTranslate2Settings(fp32, fastest, select_fastest(fp32, threads, is_batched=False))
    print(f"{workspace.corpus.name}: {settings}")
    return settings


def measure_forced(workspace: Workspace) -> Iterator[Measurement]:
    def get_speed(data: Path, *flags: object) -> float:
        return generate(
            data, workspace.get_checkpoint("pos"), *INTERLEAVED, *flags
        ).sentences_per_second

    unforced = get_speed(workspace.get_data_bin("pos"))
    for mode in ("tags", "words", "pos"):
        batched = get_speed(workspace.get_data_bin("pos"), "--force", mode)
        alone = get_speed(workspace.get_test_sample(50), "--force", mode, *BATCH_SIZE_1)
        yield Measurement(f"`--force {mode}`", "sentences/s", "one at a time", alone, batched)
        yield Measurement(f"`--force {mode}`", "sentences/s", "free decoding", unforced, batched)


def measure_factored(workspace: Workspace) -> Iterator[Measurement]:
    data, name = workspace.get_data_bin("msd"), "Decoding, factored MSD"
    interleaved, ours = (
        generate(data, workspace.get_checkpoint("msd", decoder), *INTERLEAVED).sentences_per_second
        for decoder in ("interleaved", "factored")
    )
    yield Measurement(name, "sentences/s", "our interleaved MSD", interleaved, ours)
    text = workspace.write_first_lines(workspace.get_corpus_pair("test", ".gz")[0], _TEST_LINES)
    job = Job(text, _tune_ctranslate2(workspace, "msd").fp32)
    ((baseline, _),) = time_jobs(workspace.get_exported_model("msd"), [job])
    yield Measurement(name, "sentences/s", "CTranslate2, interleaved MSD", baseline, ours)


def measure_start_up(workspace: Workspace) -> Iterator[Measurement]:
    data, model = workspace.get_test_sample(1), workspace.get_checkpoint("pos")
    stock, ours = (generate(data, model, *side).seconds for side in (AS_STOCK, INTERLEAVED))
    yield Measurement("Start-up, `fairseq-generate`", "s", "stock", stock, ours)
    line = run_command(
        "interleave",
        "translate",
        model,
        workspace.write_first_lines(workspace.get_corpus_pair("test", ".gz")[0], 1),
    )
    yield Measurement(
        "Start-up, `interleave translate`", "s", "stock `fairseq-generate`", stock, line.seconds
    )
    stock, ours = (
        run_command(program, "--help").seconds for program in ("fairseq-generate", "interleave")
    )
    yield Measurement("`interleave --help`", "s", "stock `fairseq-generate`", stock, ours)
