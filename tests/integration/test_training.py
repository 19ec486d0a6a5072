"""`fairseq-train`: checks before the first update, the end of a run, resuming and `--eval-bleu`."""

import json
import re
import shutil
from functools import partial

import pytest
import sacrebleu
from support.commands import generate, get_error_message, hide_module, run_unchecked
from support.trained_models import (
    TINY_TRANSFORMER,
    TRANSFORMER,
    get_training_error,
    get_training_flags,
    prepare_lines,
    train,
)

from interleave_plugin.io.checkpoint import read_checkpoint

LSTM = (
    "--arch lstm --encoder-embed-dim 32 --decoder-embed-dim 32 --decoder-out-embed-dim 32".split()
)


def train_tiny(data, directory, *flags):
    return train(data, directory, *TINY_TRANSFORMER, *flags)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_last_value(log, key):
    return float(re.findall(rf'"{key}": "([^"]+)', log)[-1])


@pytest.fixture(scope="module")
def long_line_data(tmp_path_factory):
    """Of 30 pairs, the 3rd has a long source, and the 6th to the 30th a rather long target."""
    sources = [f"a {'b ' * 60 * (index == 2)}{index}" for index in range(30)]
    targets = [f"c {'d ' * 20 * (index >= 5)}{index}" for index in range(30)]
    return prepare_lines(tmp_path_factory.mktemp("long"), sources, targets, "--vocab-size", 400)


def test_skipped_training_pairs_are_named_at_the_start_and_the_end(long_line_data, tmp_path):
    flags = ["--disable-validation", "--max-epoch", 2, "--split-pieces", 0.01]
    flags += ["--bidirectional", 0.4]
    log = train_tiny(long_line_data, tmp_path / "one", *flags, "--max-tokens", 50).log
    warnings = re.findall(r"WARNING.* train: 1 of 30 sentence pairs are skipped.*sentence 3\n", log)
    assert len(warnings) == 2
    assert log.rindex(warnings[-1]) > log.rindex("end of epoch")

    log = train_tiny(long_line_data, tmp_path, *flags, "--max-target-positions", 15).log
    assert "25 of 30 sentence pairs" in log and "skipped.train.txt" in log
    assert (tmp_path / "skipped.train.txt").read_text().split() == list(map(str, range(6, 31)))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--max-source-positions 50", "valid: sentence 3 has"),
        ("--max-tokens-valid 50", "valid: sentence 3 has"),
        ("--max-target-positions 2 --disable-validation", "train: sentence 1 has"),
        ("--eval-bleu --eval-bleu-detok mosses", "choose from moses"),
        ("--eval-bleu --eval-bleu-args {beam:2}", "expected a JSON object"),
        ('--eval-bleu --eval-bleu-args {"beam":0}', "--beam"),
        ("--best-checkpoint-metric bleu", "needs --eval-bleu"),
        ("--cpu --distributed-world-size 2", "torchrun --nproc-per-node 2"),
        ("--distributed-world-size 2 --distributed-init-method file:///none", "torchrun"),
    ],
)
def test_invalid_input_fails_before_the_first_update(long_line_data, tmp_path, flags, expected):
    arguments = get_training_flags(long_line_data, tmp_path, *TINY_TRANSFORMER, *flags.split())
    result = run_unchecked("fairseq-train", *arguments, "--max-epoch", 1)
    assert expected in get_error_message(result)
    assert "begin training epoch" not in result.out


def test_a_missing_detokenizer_fails_before_the_first_update(tiny_data, tmp_path):
    flags = [*TINY_TRANSFORMER, "--eval-bleu", "--eval-bleu-detok", "moses", "--max-epoch", 1]
    arguments = get_training_flags(tiny_data, tmp_path, *flags)
    result = run_unchecked("fairseq-train", *arguments, prepare=partial(hide_module, "sacremoses"))
    assert "pip install sacremoses" in get_error_message(result)
    assert "begin training epoch" not in result.out


@pytest.mark.parametrize("name", ["train.en-de.de.bin", "valid.en-de.en.idx"])
def test_a_truncated_data_file_is_named(tiny_data, tmp_path, name):
    path = shutil.copytree(tiny_data, tmp_path / "bin") / name
    path.write_bytes(path.read_bytes()[:-9])
    assert f"{name}: the file is truncated" in get_training_error(path.parent, tmp_path)


@pytest.mark.parametrize(
    "flags",
    [
        "--max-epoch 3",
        "--lr-scheduler fixed --force-anneal 1 --warmup-updates 0 --stop-min-lr 2e-5",
    ],
)
def test_the_last_epoch_is_saved(tiny_data, tmp_path, flags):
    system = train_tiny(tiny_data, tmp_path, "--save-interval", 5, *flags.split())
    state = read_checkpoint(system.checkpoint)
    assert re.findall(r"end of epoch (\d+)", system.log) == ["1", "2", "3"]
    assert state["optimizer_history"][-1]["num_updates"] == get_last_value(
        system.log, "train_num_updates"
    )
    assert (tmp_path / "checkpoint_best.pt").exists()


@pytest.mark.parametrize(
    "flags", ["--max-update 3", "--stop-time-hours 1e-9", "--patience 1 --lr 1e-12"]
)
def test_a_finished_run_started_again_changes_nothing(tiny_data, tmp_path, flags):
    train_tiny(tiny_data, tmp_path, *flags.split())
    expected = read_files(tmp_path)
    log = train_tiny(tiny_data, tmp_path, *flags.split()).log
    assert f"already finished ({flags.split()[0]} is reached)" in log
    assert read_files(tmp_path) == expected


def test_patience_is_remembered_on_resuming(tiny_data, tmp_path):
    flags = ["--patience", 3, "--lr", 1e-12]
    train_tiny(tiny_data, tmp_path, *flags, "--max-epoch", 3)
    log = train_tiny(tiny_data, tmp_path, *flags).log
    assert re.findall(r"begin training epoch (\d+)", log) == ["4"]


def test_other_settings_are_rejected_by_resuming_and_by_average(tiny_data, tmp_path):
    flags = ["--max-update", 1, "--disable-validation"]
    first = train_tiny(tiny_data, tmp_path / "first", *flags).checkpoint
    expected = read_files(first.parent)
    mismatches = {
        "--encoder-attention-heads 4, not 2": "--encoder-attention-heads 2",
        "--activation-fn relu, not gelu": "--activation-fn gelu",
        "size mismatch": "--encoder-ffn-embed-dim 16",
        "--reset-optimizer": "--optimizer muon",
    }
    for message, extra_flags in mismatches.items():
        assert message in get_training_error(tiny_data, first.parent, *extra_flags.split())
    assert read_files(first.parent) == expected

    second = train_tiny(tiny_data, tmp_path / "second", *flags, "--decoder-attention-heads", 2)
    output = tmp_path / "average.pt"
    result = run_unchecked("interleave", "average", first, second.checkpoint, "-o", output)
    assert "--decoder-attention-heads 2, not 4" in get_error_message(result)
    assert not output.exists()


@pytest.mark.parametrize(("lr", "expected"), [(30, "bits per token"), (1e30, "Nan/Inf")])
def test_a_diverged_training_fails_and_stays_failed(tiny_data, tmp_path, lr, expected):
    flags = ["--lr", lr, "--warmup-updates", 1, "--max-epoch", 3]
    for _ in range(2):
        message = get_training_error(tiny_data, tmp_path, *flags)
        assert "training diverged" in message and expected in message


def test_amp_is_accepted_and_says_that_a_cpu_ignores_it(tiny_data, tmp_path):
    logs = [
        train_tiny(tiny_data, tmp_path / str(len(flags)), "--cpu", "--max-update", 3, *flags).log
        for flags in ([], ["--amp"])
    ]
    assert len({get_last_value(log, "valid_loss") for log in logs}) == 1
    assert ["--amp has no effect" in log for log in logs] == [False, True]


@pytest.mark.parametrize("architecture", [TRANSFORMER, LSTM])
def test_eval_bleu_is_that_of_plain_text(tagged_data, tmp_path, architecture):
    settings = json.dumps({"beam": 2, "max_len_b": 30})
    flags = ["--eval-bleu", "--eval-bleu-args", settings, "--best-checkpoint-metric", "bleu"]
    flags += ["--compute-dtype", "fp32", "--max-epoch", 2]
    system = train(tagged_data, tmp_path, *architecture, *flags)
    flags = ["--gen-subset", "valid", "--beam", 2, "--max-len-b", 30, "--compute-dtype", "fp32"]
    result = generate(tagged_data, system.checkpoint, *flags)
    expected = sacrebleu.corpus_bleu(result.lines("D"), [result.lines("T")]).score
    assert 0 < expected < 90
    scores = list(map(float, re.findall(r'"valid_bleu": "([\d.]+)', system.log)))
    assert scores[-1] == pytest.approx(expected, abs=0.011)
    assert get_last_value(system.log, "valid_best_bleu") == max(scores) > min(scores)


@pytest.mark.parametrize("language", ["zh", "xx"])
def test_eval_bleu_segments_chinese(tmp_path, language):
    animals = {"cat": "小猫", "dog": "小狗", "bird": "小鸟", "horse": "白马"}
    sources = [f"the {first} sees the {second}" for first in animals for second in animals]
    targets = [f"那只{a}看见了{b}。" for a in animals.values() for b in animals.values()]
    data = prepare_lines(tmp_path, sources, targets, "--vocab-size", 295, target_lang=language)
    flags = ["--eval-bleu", "--eval-bleu-args", '{"beam": 1}', "--compute-dtype", "fp32"]
    flags += ["--max-update", 40, "--warmup-updates", 20, "--lr", 0.03, "--validate-interval", 99]
    system = train_tiny(data, tmp_path, *flags, "--max-tokens", 999, "--save-interval", 99)
    outputs = generate(data, system.checkpoint, "--gen-subset", "valid", "--beam", 1).lines("D")
    expected, default = (
        sacrebleu.corpus_bleu(outputs, [targets], tokenize=name).score for name in ("zh", "13a")
    )
    assert expected > default + 1
    assert get_last_value(system.log, "valid_bleu") == pytest.approx(expected, abs=0.011)
