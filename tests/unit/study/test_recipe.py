"""The recommended recipe, and fitting it into a time budget."""

import itertools
import sys

import pytest
from support.study_files import BASELINE_ONLY, get_commands, get_option_value, write_study

from interleave_plugin.cli.main import main
from interleave_plugin.study import calibration
from interleave_plugin.study.calibration import (
    collect_update_times,
    compute_update_count,
    estimate_speed,
)
from interleave_plugin.study.recipe import get_recipe


def test_a_study_without_train_uses_the_printed_recipe(tmp_path, dry_run, capsys):
    commands = dry_run(write_study(tmp_path, train=None, systems=BASELINE_ONLY))
    [training], [preparation] = get_commands(commands, "train"), get_commands(commands, "prepare")
    assert main(["recipe", "60"]) == 0
    flags = capsys.readouterr().out.split()
    assert "--optimizer" in flags
    assert [get_option_value(flag, training) for flag in flags[::2]] == flags[1::2]
    assert main(["recipe", "60", "--vocab-size"]) == 0
    assert get_option_value("--vocab-size", preparation) == capsys.readouterr().out.strip()


def test_explicit_settings_override_the_recipe(tmp_path, dry_run):
    train = {"dropout": 0.4, "add-phrases": None, "max_tokens": 500, "max-update": 70}
    commands = dry_run(write_study(tmp_path, train=train, vocab_size=777, systems=BASELINE_ONLY))
    [training] = get_commands(commands, "train")
    expected = {"dropout": "0.4", "add-phrases": None, "batch-size": None, "max-epoch": None}
    expected.update({"max-tokens": "500", "optimizer": get_recipe(60).flags["optimizer"]})
    assert {name: get_option_value(f"--{name}", training) for name in expected} == expected
    assert get_option_value("--vocab-size", get_commands(commands, "prepare")[0]) == "777"


def test_an_explicit_architecture_overrides_the_recipe_s(tmp_path, dry_run):
    systems = {"default": None, "rnn": {"arch": "interleave_rnn"}}
    trainings = get_commands(dry_run(write_study(tmp_path, train=None, systems=systems)), "train")
    architectures = {get_option_value("--arch", training) for training in trainings}
    assert architectures == {"interleave_transformer_conv_word", "interleave_rnn"}


def test_a_larger_corpus_gets_more_pieces_and_fewer_epochs():
    small, large = get_recipe(3_000), get_recipe(300_000)
    assert small.vocab_size < large.vocab_size
    assert int(small.flags["max-epoch"]) > int(large.flags["max-epoch"]) > 0


def test_the_update_count_excludes_startup_and_fits_the_budget():
    # 40 s of startup, a first update that takes 3 s longer, and then 0.5 s per update.
    speed = estimate_speed([43 + 0.5 * count for count in range(1, 41)])
    assert speed == pytest.approx((43, 0.5))
    assert 0.85 * 3600 < 43 + 0.5 * compute_update_count(speed, hours=1) < 3600
    assert compute_update_count(estimate_speed([100]), hours=0.001) == 1


def simulate_log(first_line, get_update_seconds):
    now = 10
    yield now, first_line
    for index in itertools.count():
        now += get_update_seconds(index)
        yield now, "date | INFO | train_inner | epoch 001"


@pytest.mark.parametrize(("slow_count", "slow_seconds"), [(0, 0), (200, 0.1), (500, 0.25)])
def test_graph_capture_does_not_distort_the_update_count(slow_count, slow_seconds):
    log = simulate_log(
        "***CUDA enviroments for all 1 workers***",
        lambda index: slow_seconds if index < slow_count else 0.01,
    )
    count = compute_update_count(estimate_speed(collect_update_times(log, 45)), hours=1)
    seconds = 10 + slow_count * slow_seconds + (count - slow_count) * 0.01
    assert seconds == pytest.approx(0.9 * 3600, abs=1)


@pytest.mark.parametrize(("first_line", "seconds"), [("", 45), ("CUDA enviroments", 225)])
def test_a_slow_model_s_trial_has_a_time_limit(first_line, seconds):
    update_times = collect_update_times(simulate_log(first_line, lambda index: 1), 45)
    assert update_times[-1] - update_times[0] == seconds


MOCK_TRIAL = """
import os, sys, time
directory = sys.argv[-1]
os.mkdir(directory)
if directory.endswith(sys.argv[1]):
    sys.exit(1)
while len(os.listdir(os.path.dirname(directory))) < 3:
    time.sleep(0.01)
while True:
    print("| train_inner |", flush=True)
    time.sleep(0.01)
"""


def test_concurrent_trials_are_stopped_and_must_all_succeed(tmp_path, monkeypatch):
    monkeypatch.setitem(calibration.PROGRAMS, "fairseq-train", [sys.executable, "-Sc", MOCK_TRIAL])
    monkeypatch.setenv(calibration.TRIAL_COUNT_VARIABLE, "3")
    monkeypatch.chdir(tmp_path)
    arguments = ["--hours", "0.003", "--max-update", "1", "--save-dir", "trials", "-o", "flags"]
    with pytest.raises(SystemExit):
        calibration.main([*arguments, "trials/2"])
    assert not list(tmp_path.iterdir())
    calibration.main([*arguments, "no trial fails"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["--max-update 1\n"]
