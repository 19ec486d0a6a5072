"""The commands on a GPU, against the same commands with `--cpu` in fp32."""

import json
import re

import pytest
from support.commands import generate, run
from support.trained_models import ARCHITECTURES, RNN, TRANSFORMER, train

pytestmark = pytest.mark.gpu

FACTORED = ["--tag-decoder", "factored"]
MUON = ["--optimizer", "muon", "--weight-decay", 0.1]
SHORT = ["--max-update", 60, "--train-subset", "test", "--batch-size", 16]
SHORT += ["--validate-interval", 99, "--save-interval", 99, "--save-interval-updates", 30]
PRECISIONS = {
    "fp32": ["--compute-dtype", "fp32"],
    "bf16": [],
    "fp16": ["--fp16", "--fp16-init-scale", 4],
    "amp": ["--amp", "--amp-init-scale", 4],
}
SETUPS = {
    "transformer": ("interleaved", TRANSFORMER),
    "factored-muon-rdrop": ("interleaved", [*TRANSFORMER, *FACTORED, *MUON, "--consistency", 1]),
    "convolutions-phrases": (
        "interleaved",
        [*TRANSFORMER, "--convolutions", 1, "--add-phrases", 1],
    ),
    "rnn-factored": ("interleaved", [*RNN, *FACTORED]),
    "multitask-muon": ("multitask", [*TRANSFORMER, *MUON]),
    "multitask-rnn": ("multitask", [*RNN, "--update-freq", 2]),
}


def get_valid_loss(system):
    return float(json.loads(re.findall(r"\| valid \| (\{.*)", system.log)[-1])["valid_nll_loss"])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("setup", SETUPS)
def test_training_reaches_the_loss_of_the_cpu(
    tagged_data, tmp_path, get_or_build_shared, setup, precision
):
    task, flags = SETUPS[setup]
    cpu_flags = [*flags, *SHORT, "--cpu", *PRECISIONS["fp32"]]
    expected = get_or_build_shared(
        f"cpu-{setup}", lambda directory: train(tagged_data, directory, *cpu_flags, task=task)
    )
    actual = train(tagged_data, tmp_path, *flags, *SHORT, *PRECISIONS[precision], task=task)
    assert "CUDA enviroments" in actual.log
    assert get_valid_loss(actual) == pytest.approx(get_valid_loss(expected), rel=0.03)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_resumed_run_follows_an_uninterrupted_one(tagged_data, tmp_path, architecture):
    flags = [*ARCHITECTURES[architecture], *MUON, *SHORT, *PRECISIONS["fp32"], "--dropout", 0.2]
    uninterrupted = train(tagged_data, tmp_path / "uninterrupted", *flags)
    train(tagged_data, tmp_path / "resumed", *flags, "--max-update", 30)
    resumed = train(tagged_data, tmp_path / "resumed", *flags)
    assert "@ 30 updates" in resumed.log
    assert get_valid_loss(resumed) == pytest.approx(get_valid_loss(uninterrupted), rel=3e-3)


@pytest.fixture
def recurrent(tagged_data, get_or_build_shared):
    return get_or_build_shared(
        "recurrent", lambda directory: train(tagged_data, directory, *RNN, "--max-epoch", 6)
    )


@pytest.fixture(params=["interleaved", "factored", "recurrent"])
def system(request):
    return request.getfixturevalue(request.param)


def count_differences(actual, expected):
    assert len(actual) == len(expected) > 0
    return sum(map(str.__ne__, actual, expected))


@pytest.mark.parametrize("force", ["none", "tags", "words", "pos"])
def test_generate_equals_the_cpu(system, force):
    actual, expected = (
        generate(system.data, system.checkpoint, "--force", force, *device)
        for device in ([], ["--cpu"])
    )
    assert count_differences(actual.lines("H"), expected.lines("H")) <= 1
    assert actual.scores() == pytest.approx(expected.scores(), abs=5e-3)


@pytest.mark.parametrize("flags", [["--fp16"], ["--compute-dtype", "bf16"]], ids=["fp16", "bf16"])
def test_half_precision_decoding_stays_close_to_the_cpu(system, flags):
    actual, expected = (
        generate(system.data, system.checkpoint, *options) for options in (flags, ["--cpu"])
    )
    assert count_differences(actual.lines("H"), expected.lines("H")) <= 9
    assert actual.bleu == pytest.approx(expected.bleu, abs=3)


def test_translate_equals_the_cpu(system, corpus):
    actual, expected = (
        run("interleave", "translate", system.checkpoint, corpus / "test.en.conllu", *device).out
        for device in ([], ["--cpu"])
    )
    assert count_differences(actual.splitlines(), expected.splitlines()) <= 1


def test_accuracy_with_labels_equals_the_cpu(tagged_data, tmp_path):
    system = train(tagged_data, tmp_path, *TRANSFORMER, "--max-epoch", 4, task="multitask")
    command = ["interleave", "accuracy", system.data, system.checkpoint, "--json"]
    actual, expected = (json.loads(run(*command, *device).out) for device in ([], ["--cpu"]))
    assert actual["labels"].keys() == {"msd", "ner"}
    assert actual == expected
