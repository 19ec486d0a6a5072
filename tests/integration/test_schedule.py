"""Restarts, the switch of phase and resuming, in one process and in two."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from support.commands import run, update_environment
from support.model_builders import load_weights
from support.trained_models import TINY_TRANSFORMER, get_training_flags, train

# With so little data and so high a learning rate, validation soon stops improving.
FLAGS = [
    *TINY_TRANSFORMER,
    *"--dropout 0.1 --lr 0.2 --warmup-updates 10 --restart-patience 1 --max-epoch 200".split(),
    *("--log-interval", 1),
]
ADAPTED = [*FLAGS, "--train-schedule", "adapted"]
MID_EPOCH = ["--validate-interval-updates", 5, "--save-interval-updates", 5]


def train_multitask(data, directory, *flags):
    return train(data, directory, *flags, task="multitask")


def parse_records(log, tag):
    return [json.loads(matches) for matches in re.findall(rf"\| {tag} \| (\{{.*)", log)]


def parse_events(log):
    """The updates at which Adam restarted, and the one at which the phase changed."""
    matches = (re.findall(rf"update (\d+): {event}", log) for event in ("restart", "adapting"))
    return [list(map(int, updates)) for updates in matches]


def read_update_count(checkpoint):
    return torch.load(checkpoint)["optimizer_history"][-1]["num_updates"]


def get_best_update(validations):
    return int(
        min(validations, key=lambda record: float(record["valid_nll_loss"]))["valid_num_updates"]
    )


def assert_equal_weights(first, second):
    torch.testing.assert_close(load_weights(first), load_weights(second), rtol=0, atol=0)


def test_by_default_adam_restarts_twice_and_training_stops(tiny_data, tmp_path):
    system = train_multitask(tiny_data, tmp_path, *FLAGS)
    validations = parse_records(system.log, "valid")
    losses = [float(record["valid_nll_loss"]) for record in validations]
    stale = [
        int(record["valid_num_updates"])
        for index, record in enumerate(validations)
        if index and losses[index] > min(losses[:index])
    ]
    assert parse_events(system.log) == [stale[:2], []]
    assert stale[2:] == [read_update_count(system.checkpoint)]
    assert read_update_count(tmp_path / "checkpoint_best.pt") == get_best_update(validations)
    rates = [float(record["lr"]) for record in parse_records(system.log, "train_inner")]
    assert rates[10:] == pytest.approx(
        [0.2 * (10 / n) ** 0.5 for n in range(11, len(rates) + 1)], rel=1e-4
    )

    assert "stopping training: the schedule has ended" in system.log
    assert "--stop-min-lr" not in system.log and "Stopping training due to" not in system.log

    again = train_multitask(tiny_data, tmp_path, *FLAGS)
    assert not parse_records(again.log, "train_inner")


def test_a_restart_takes_the_best_weights_and_a_fresh_adam(tiny_data, tmp_path):
    (first, _), _ = parse_events(train_multitask(tiny_data, tmp_path / "uninterrupted", *FLAGS).log)
    train_multitask(tiny_data, tmp_path, *FLAGS, "--max-update", first)
    best = load_weights(tmp_path / "checkpoint_best.pt")
    after = torch.load(
        train_multitask(tiny_data, tmp_path, *FLAGS, "--max-update", first + 1).checkpoint
    )
    assert {state["step"] for state in after["last_optimizer_state"]["state"].values()} == {1}
    # Adam's first step changes a weight by at most the rate, and those of other tasks by 0.
    changes = [(after["model"][name] - value).abs().max().item() for name, value in best.items()]
    assert max(changes) == pytest.approx(0.2 * (10 / first) ** 0.5, rel=1e-3)
    assert changes.count(0) > len(changes) / 3


@pytest.mark.parametrize(
    "flags",
    [
        [],
        [*MID_EPOCH, "--update-freq", 2, "--task-weights", "ner=0.5", "--main-task", "msd"],
        ["--adapt-after", 50, "--lr-scheduler", "polynomial_decay", "--total-num-update", 400],
    ],
)
def test_the_adapted_schedule_resumes_exactly_in_every_phase(tiny_data, tmp_path, flags):
    uninterrupted = train_multitask(tiny_data, tmp_path / "uninterrupted", *ADAPTED, *flags)
    restarts, (switch,) = parse_events(uninterrupted.log)
    assert switch == 50 if "--adapt-after" in flags else len(restarts) == 2
    main = "msd" if "--main-task" in flags else "mt"
    for step in parse_records(uninterrupted.log, "train_inner")[switch:]:
        assert [
            task for task in ("mt", "msd", "ner") if step.get(f"{task}_loss") not in (None, "0")
        ] == [main]
    adapted_validations = [
        record
        for record in parse_records(uninterrupted.log, "valid")
        if int(record["valid_num_updates"]) > switch
    ]
    assert not any("valid_ner_loss" in record for record in adapted_validations)
    assert read_update_count(tmp_path / "uninterrupted" / "checkpoint_best.pt") == get_best_update(
        adapted_validations
    )

    # Stopping at a validation leaves the checkpoint that a kill after it would leave.
    validated = [
        int(record["valid_num_updates"]) for record in parse_records(uninterrupted.log, "valid")
    ]
    stops = sorted(
        {validated[0], *restarts[:1], switch, int(adapted_validations[0]["valid_num_updates"])}
    )
    for stop in [*stops, 0]:
        train_multitask(tiny_data, tmp_path / "resumed", *ADAPTED, *flags, "--max-update", stop)
    for name in ("checkpoint_last.pt", "checkpoint_best.pt"):
        assert_equal_weights(tmp_path / "uninterrupted" / name, tmp_path / "resumed" / name)


def test_the_best_model_is_saved_even_between_saves(tiny_data, tmp_path):
    system = train_multitask(tiny_data, tmp_path, *FLAGS, "--validate-interval-updates", 3)
    assert read_update_count(tmp_path / "checkpoint_best.pt") == get_best_update(
        parse_records(system.log, "valid")
    )


def get_distributed_flags(data, directory, *flags, task):
    distributed = ["--cpu", "--distributed-backend", "gloo"]
    return get_training_flags(data, directory, *flags, *distributed, task=task)


def train_with_torchrun(data, directory, *flags, task):
    bin_directory = Path(sys.executable).parent
    launch = [bin_directory / "torchrun", "--standalone", "--local-addr", "127.0.0.1"]
    launch += ["--nproc-per-node", 2, "--no-python", bin_directory / "fairseq-train"]
    command = list(map(str, [*launch, *get_distributed_flags(data, directory, *flags, task=task)]))
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr[-5000:]
    assert "training on 2 devices" in process.stdout


def train_distributed(data, directory, *flags, task):
    """Run two ranks with the environment that torchrun sets, without its seconds of imports."""
    arguments = get_distributed_flags(data, directory, *flags, task=task)
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)

    def run_rank(rank):
        environment = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2"}
        environment.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(store.port))
        environment.update(GLOO_SOCKET_IFNAME="lo", TORCHELASTIC_USE_AGENT_STORE="True")
        return run("fairseq-train", *arguments, prepare=partial(update_environment, environment))

    with ThreadPoolExecutor() as executor:
        log, _ = (result.out for result in executor.map(run_rank, range(2)))
    assert "training on 2 devices" in log
    return log


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
class TestTwoProcesses:
    def test_restart_switch_and_resume(self, tiny_data, tmp_path):
        flags = [*ADAPTED, "--ddp-backend", "legacy_ddp"]
        restarts, (switch,) = parse_events(
            train_distributed(tiny_data, tmp_path / "a", *flags, task="multitask")
        )
        assert len(restarts) == 2
        train_distributed(
            tiny_data, tmp_path / "b", *flags, "--max-update", switch, task="multitask"
        )
        best = load_weights(tmp_path / "b" / "checkpoint_best.pt")
        train_distributed(tiny_data, tmp_path / "b", *flags, task="multitask")
        assert_equal_weights(
            tmp_path / "a" / "checkpoint_last.pt", tmp_path / "b" / "checkpoint_last.pt"
        )
        last = torch.load(tmp_path / "a" / "checkpoint_last.pt")
        ner_names = [name for name in best if name.startswith("labellers.ner.decoder")]
        assert ner_names and all(torch.equal(best[name], last["model"][name]) for name in ner_names)
        assert len(last["last_optimizer_state"]["state"]) < len(best) / 2

    def test_two_processes_equal_two_batches_an_update(self, tiny_data, tmp_path):
        flags = [*TINY_TRANSFORMER, "--compute-dtype", "fp32", "--lr", 0.5]
        flags += ["--adam-eps", 0.1, "--max-update"]
        train_distributed(tiny_data, tmp_path / "two", *flags, 1, task="interleaved")
        train_with_torchrun(tiny_data, tmp_path / "two", *flags, 3, task="interleaved")
        single = train(tiny_data, tmp_path / "one", *flags, 3, "--update-freq", 2)
        torch.testing.assert_close(
            load_weights(tmp_path / "two" / "checkpoint_last.pt"), load_weights(single.checkpoint)
        )
