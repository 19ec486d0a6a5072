"""Optimizers and the schedule, against fairseq, torch and plain formulas."""

import copy
import json
import re
import subprocess
import sys

import pytest
import torch
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig
from support.commands import get_error_message, run_unchecked
from support.model_builders import build_model, load_weights
from support.trained_models import ARCHITECTURES, TRANSFORMER, get_training_flags, train
from torch.testing import assert_close

from interleave_plugin.optim import adam, muon

MUON = ["--optimizer", "muon", "--weight-decay", 0.1]
DECAY = ["--lr-scheduler", "linear_decay", "--warmup-updates", 5, "--log-interval", 1]


def get_logged_values(log, kind, key):
    return [float(json.loads(line)[key]) for line in re.findall(rf"\| {kind} \| (\{{.*)", log)]


def test_fused_update_equals_fairseqs_adam():
    torch.manual_seed(1)
    cfg = FairseqAdamConfig(
        adam_betas="(0.9, 0.98)", adam_eps=1e-3, weight_decay=0.1, lr=[0.01], tpu=False
    )
    ours = [torch.nn.Parameter(torch.randn(size, 3)) for size in (5, 40)]
    stock = copy.deepcopy(ours)
    fused, plain = FairseqAdam(cfg, ours), FairseqAdam(cfg, stock)
    for update in range(6):
        for index, pair in enumerate(zip(ours, stock)):
            gradient = None if index and update % 2 else torch.randn_like(pair[0]) * 0.01
            pair[0].grad, pair[1].grad = gradient, copy.deepcopy(gradient)
        adam.use_foreach_gradient_ops(fused)
        for optimizer in (fused, plain):
            optimizer.multiply_grads(3)
        assert_close(fused.clip_grad_norm(0.2), plain.clip_grad_norm(0.2))
        adam.step_optimizer(fused)
        plain.step()
    assert_close(ours, stock)
    assert_close(fused.state_dict()["state"], plain.state_dict()["state"])


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
def test_muon_follows_torchs_on_matrices_and_adam_on_the_rest():
    torch.manual_seed(1)
    sizes = [(24, 40), (40, 24), (24, 40), (16, 16)]
    model = torch.nn.ModuleList(torch.nn.Linear(*size) for size in sizes)
    start, reference_model = copy.deepcopy(model), copy.deepcopy(model)
    muon.mark_hidden_matrices(model)
    settings = {"adam_betas": "(0.9, 0.98)", "weight_decay": 0.3, "lr": [0.01], "tpu": False}
    ours = muon.FairseqMuon(muon.MuonConfig(**settings), model.parameters())
    matrices = [layer.weight for layer in reference_model]
    torch_muon = torch.optim.Muon(matrices, 0.01, weight_decay=0.3, adjust_lr_fn="match_rms_adamw")
    rest = FairseqAdam(FairseqAdamConfig(**settings), [layer.bias for layer in reference_model])
    for _ in range(6):
        for parameter, reference in zip(model.parameters(), reference_model.parameters()):
            parameter.grad = torch.randn_like(parameter)
            reference.grad = parameter.grad.clone()
        for optimizer in (ours, torch_muon, rest):
            optimizer.step()
    for parameter, reference, before in zip(model, reference_model, start):
        assert_close(parameter.bias, reference.bias)
        # torch orthogonalises in bf16 on any device.
        assert (parameter.weight - reference.weight).norm() < 0.04 * (
            reference.weight - before.weight
        ).norm()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_muon_leaves_symbols_rows_to_adam(tagged_data, architecture):
    flags = [*ARCHITECTURES[architecture], "--tag-decoder", "factored"]
    _, model = build_model(tagged_data, *flags, task="multitask_translation")
    muon.mark_hidden_matrices(model)
    tables = re.compile("embed_tokens|embed_features|output_projection|tag_embedding|tree|score")
    for name, parameter in model.named_parameters():
        is_hidden = parameter.dim() == 2 and not tables.search(name)
        assert hasattr(parameter, "param_group") == is_hidden, name


@pytest.mark.parametrize("end", ["--max-epoch", "--max-update"])
def test_rate_rises_and_then_falls_to_zero_at_the_end(untagged_data, tmp_path, end):
    flags = [*DECAY, "--train-subset", "test", "--batch-size", 8, "--lr", 0.01]
    length = {"--max-epoch": 3, "--max-update": 24}[end]
    log = train(untagged_data, tmp_path, *TRANSFORMER, *flags, end, length).log
    expected = [0.01 * min(1, (done + 1) / 5) * (1 - done / 24) for done in range(1, 25)]
    assert get_logged_values(log, "train_inner", "lr") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("task", ["interleaved", "multitask"])
def test_the_whole_recipe_learns_and_resumes_exactly(tagged_data, tmp_path, task):
    flags = [*TRANSFORMER, *MUON, *DECAY, "--max-epoch", 3, "--train-subset", "test"]
    flags += ["--split-pieces", 0.1, "--consistency", 1, "--dropout", 0.1, "--batch-size", 16]
    uninterrupted = train(tagged_data, tmp_path / "uninterrupted", *flags, task=task)
    losses = get_logged_values(uninterrupted.log, "valid", "valid_nll_loss")
    assert losses[-1] < losses[0] - 0.5
    # The limit in hours stops the first run after one update, and the second before any.
    first_epoch = int(get_logged_values(uninterrupted.log, "train", "train_num_updates")[0])
    for _ in range(2):
        train(tagged_data, tmp_path / "parts", *flags, "--stop-time-hours", 1e-9, task=task)
    assert first_epoch > 2
    resumed = train(tagged_data, tmp_path / "parts", *flags, task=task)
    assert get_logged_values(resumed.log, "train_inner", "num_updates")[0] == 2
    assert_close(
        load_weights(resumed.checkpoint), load_weights(uninterrupted.checkpoint), rtol=0, atol=0
    )


def test_muon_finds_its_matrices_among_the_fp32_copies_of_fp16_weights(untagged_data, tmp_path):
    flags = [*TRANSFORMER, *MUON, "--fp16", "--fp16-init-scale", 4, "--train-subset", "test"]
    system = train(untagged_data, tmp_path, *flags, "--max-update", 2)
    states = torch.load(system.checkpoint, weights_only=True)["last_optimizer_state"]["state"]
    # Six matrices in each of two encoder layers, and ten in each of two decoder layers.
    assert sum("momentum" in state for state in states.values()) == 32


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (DECAY, "needs --max-epoch or --max-update"),
        ([*MUON, "--muon-momentum", 1], "--muon-momentum"),
        ([*MUON, "--use-bmuf"], "--use-bmuf"),
        (["--split-pieces", 1], "--split-pieces must"),
        (["--consistency", -1], "--consistency must"),
    ],
)
def test_bad_settings_are_refused(untagged_data, tmp_path, flags, message):
    arguments = get_training_flags(untagged_data, tmp_path, *TRANSFORMER, *flags)
    assert message in get_error_message(run_unchecked("fairseq-train", *arguments))


def test_resuming_and_saving_do_not_import_torchs_compiler(tagged_data, tmp_path):
    train(tagged_data, tmp_path, *TRANSFORMER, "--max-update", 1)
    flags = get_training_flags(tagged_data, tmp_path, *TRANSFORMER, "--max-update", 2)
    command = [sys.executable, "-X", "importtime", "-m", "fairseq_cli.train", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "@ 1 updates" in done.stdout and "@ 2 updates" in done.stdout
    assert "torch.optim" in done.stderr and "torch._dynamo" not in done.stderr
