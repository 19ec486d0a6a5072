"""A batch that is split over threads, against the same batch in one piece."""

from functools import partial

import numpy as np
import pytest
import torch
from support.commands import run
from support.model_builders import compute_gradients, load_weights
from support.model_variants import build_training_step
from support.trained_models import TINY_TRANSFORMER, get_training_flags
from torch.testing import assert_close

from interleave_plugin.models import data_parallel
from interleave_plugin.ops.thread_pool import (
    get_worker_count,
    map_in_threads,
    release_cores,
    reserve_cores,
)


@pytest.fixture(autouse=True)
def restore_thread_count():
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def shard_counts(monkeypatch):
    """Let even a small batch be split, and record into how many shards."""
    counts = []

    def record_shards(function, shards):
        counts.append(len(shards))
        return map_in_threads(function, shards)

    monkeypatch.setattr(data_parallel, "_GIL_TOKENS", 1)
    monkeypatch.setattr(data_parallel, "_MAX_PARAMETERS_PER_TOKEN", 10**9)
    monkeypatch.setattr(data_parallel, "map_in_threads", record_shards)
    return counts


@pytest.mark.parametrize("architecture", ["transformer", "rnn"])
@pytest.mark.parametrize(
    ("kind", "rdrop_weight"), [("interleaved", 1), ("factored", 1), ("labelling", 0)]
)
def test_shards_change_neither_losses_nor_gradients(
    request, shard_counts, architecture, kind, rdrop_weight
):
    flags = ["--compute-dtype", "fp32", "--dropout", 0]
    model, criterion, make_batch = build_training_step(
        request, architecture, kind, rdrop_weight, *flags
    )

    def run_step(thread_count):
        torch.set_num_threads(thread_count)
        loss, _, logging_output = criterion(model, make_batch(range(12)))
        with torch.no_grad():
            evaluation_output = criterion(model, make_batch(range(12)))[2]
        return logging_output, evaluation_output, compute_gradients(model, loss * 0.5)

    assert_close(run_step(3), run_step(1), rtol=1e-3, atol=1e-3)
    assert shard_counts == [3, 3]


@pytest.mark.parametrize(("layerdrop", "expected_counts"), [(0, [2] * 4), (0.3, [])])
def test_the_seed_determines_a_step_with_dropout(
    request, monkeypatch, shard_counts, layerdrop, expected_counts
):
    flags = ["--dropout", 0.3, "--decoder-layerdrop", layerdrop]
    model, criterion, make_batch = build_training_step(
        request, "transformer", "interleaved", 0, *flags
    )
    monkeypatch.setattr(data_parallel, "get_worker_count", lambda: 2)
    torch.set_num_threads(2 if expected_counts else 1)

    def run_step(seed):
        torch.manual_seed(seed)
        loss = criterion(model, make_batch(range(12)))[0]
        return loss, compute_gradients(model, loss)

    first = run_step(1)
    assert_close([run_step(1), run_step(1)], [first, first], rtol=0, atol=0)
    assert run_step(2)[0] != first[0]
    assert shard_counts == expected_counts


def test_a_training_on_two_cores_resumes_exactly(untagged_data, tmp_path):
    flags = [*TINY_TRANSFORMER, "--optimizer", "muon", "--dropout", 0.2, "--split-pieces", 0.1]
    flags += ["--train-subset", "test", "--disable-validation", "--max-tokens", 512]

    def train(name, thread_count, max_update):
        arguments = get_training_flags(untagged_data, tmp_path / name, *flags)
        set_threads = partial(torch.set_num_threads, thread_count)
        run("fairseq-train", *arguments, "--max-update", max_update, prepare=set_threads)
        return load_weights(tmp_path / name / "checkpoint_last.pt")

    uninterrupted = train("uninterrupted", 2, 4)
    train("resumed", 2, 2)
    assert_close(train("resumed", 2, 4), uninterrupted, rtol=0, atol=0)
    # One core takes each batch whole, with other dropout masks.
    with pytest.raises(AssertionError):
        assert_close(train("one_core", 1, 4), uninterrupted, rtol=0, atol=1e-5)


def test_each_shard_has_its_own_dropout_masks(request):
    model, _, _ = build_training_step(request, "transformer", "interleaved", 0)
    context = model.create_context()
    masks = [context.spawn_context().apply_dropout(torch.ones(1000), 0.5) for _ in range(2)]
    assert 400 < (masks[0] != masks[1]).sum() < 600


def test_shards_partition_a_batch_evenly():
    rng = np.random.default_rng(0)
    for _ in range(200):
        source, target = rng.integers(1, 200, (2, rng.integers(1, 300)))
        worker_count, lengths = rng.integers(1, 9), source + target
        shards = data_parallel.split_batch(source, target, worker_count, 400)
        assert sorted(np.concatenate(shards)) == list(range(len(source)))
        sizes = [lengths[shard].sum() for shard in shards]
        assert min(sizes) > 0 and max(sizes) - min(sizes) <= 2 * lengths.max()
        assert len(shards) >= min(worker_count, lengths.sum() // 400, 5)


@pytest.mark.parametrize(("core_count", "expected"), [(1, 1), (2, 2), (12, 6), (16, 8)])
def test_workers_share_the_cores(core_count, expected):
    torch.set_num_threads(core_count)
    assert get_worker_count() == expected
    thread_counts = map_in_threads(lambda _: torch.get_num_threads(), range(expected))
    assert thread_counts == [core_count // expected] * expected
    assert torch.get_num_threads() == core_count


def test_reserved_cores_go_to_the_workers():
    torch.set_num_threads(20)
    for _ in range(2):
        reserve_cores()
    try:
        assert map_in_threads(lambda _: torch.get_num_threads(), range(4)) == [5] * 4
        assert torch.get_num_threads() == 1
    finally:
        release_cores()
    assert torch.get_num_threads() == 20
