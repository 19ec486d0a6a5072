"""Training steps on a GPU, eager and in CUDA graphs, against the CPU's fp32 results."""

import copy

import pytest
import torch
from support.model_builders import compute_gradients
from support.model_variants import build_training_step, parametrize_training_steps
from torch.testing import assert_close

from interleave_plugin.models import base

pytestmark = pytest.mark.gpu

# The relative error that each precision may cause in the loss and in the whole gradient.
TOLERANCES = {"fp32": (1e-4, 2e-3), "bf16": (1e-2, 0.1), "fp16": (3e-3, 0.05), "amp": (3e-3, 0.05)}
# Two shape buckets. Each is run eagerly, captured, and replayed on another batch after the other's.
BATCHES = [range(9), range(9), range(100), range(100), range(1, 10), range(1, 101), range(2, 9)]


def flatten_gradients(gradients):
    return torch.cat([gradient.flatten().float().cpu() for gradient in gradients.values()])


@parametrize_training_steps
@pytest.mark.parametrize("precision", TOLERANCES)
def test_losses_and_gradients_equal_those_of_the_cpu(
    request, architecture, kind, rdrop_weight, precision
):
    flags = ["--compute-dtype", "fp32", "--dropout", 0]
    cpu_model, criterion, make_batch = build_training_step(
        request, architecture, kind, rdrop_weight, *flags
    )
    model = copy.deepcopy(cpu_model).cuda()
    model = model.half() if precision == "fp16" else model
    model.compute_dtype = "bf16" if precision == "bf16" else "fp32"
    loss_tolerance, gradient_tolerance = TOLERANCES[precision]
    for scale, indices in enumerate(BATCHES, 1):
        expected_loss, _, expected_log = criterion(cpu_model, make_batch(indices))
        with torch.autocast("cuda", enabled=precision == "amp"):
            loss, _, log = criterion(model, make_batch(indices, "cuda"))
        expected = compute_gradients(cpu_model, expected_loss / scale)
        actual = compute_gradients(model, loss / scale)
        assert actual.keys() == expected.keys()
        actual, expected = flatten_gradients(actual), flatten_gradients(expected)
        assert (actual - expected).norm() < gradient_tolerance * expected.norm()
        for key in ("loss", "nll_loss", "tags", "tag_nll", "ner_words"):
            assert float(log[key]) == pytest.approx(float(expected_log[key]), rel=loss_tolerance)
        del loss
    assert len(base._graph_caches[model].steps) >= 2


@parametrize_training_steps
def test_replays_follow_the_seed_and_never_sync(request, architecture, kind, rdrop_weight):
    model, criterion, make_batch = build_training_step(
        request, architecture, kind, rdrop_weight, "--dropout", 0.3
    )
    model, batch, losses = model.cuda(), make_batch(range(20), "cuda"), []
    for step, seed in enumerate((1, 1, 2, 1)):
        torch.manual_seed(seed)
        torch.cuda.set_sync_debug_mode("error" if step > 1 else "default")
        try:
            loss = criterion(model, batch)[0]
            loss.backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        losses.append(loss.item())
        del loss
    eager, captured, other_seed, replayed = losses
    # The order of CUDA's atomic additions varies.
    rounding_error = max(abs(captured - eager), abs(replayed - eager))
    assert rounding_error < 2e-4 * eager
    assert abs(other_seed - eager) > max(2 * rounding_error, 1e-5 * eager)


def test_steps_stay_eager_when_little_memory_is_free(request, monkeypatch):
    model, criterion, make_batch = build_training_step(request, "transformer", "interleaved", 0)
    model, batch = model.cuda(), make_batch(range(20), "cuda")
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda device: (1024, 2**30))
        for _ in range(3):
            criterion(model, batch)[0].backward()
    assert not base._graph_caches[model].steps
    criterion(model, batch)[0].backward()
    assert len(base._graph_caches[model].steps) == 1


def test_replays_accumulate_gradients_and_see_updated_weights(request):
    flags = ["--compute-dtype", "fp32", "--dropout", 0]
    model, criterion, make_batch = build_training_step(
        request, "transformer", "factored", 0, *flags
    )
    eager_model = copy.deepcopy(model.cuda())
    eager_model.use_cuda_graphs = False
    for network in (model, eager_model):
        optimizer = torch.optim.SGD(network.parameters(), lr=1e-4)
        for start in range(4):
            optimizer.zero_grad()
            for indices in (range(start, start + 8), range(start + 8, start + 16)):
                criterion(network, make_batch(indices, "cuda"))[0].backward()
            optimizer.step()
    assert eager_model not in base._graph_caches and base._graph_caches[model].steps
    assert_close(model.state_dict(), eager_model.state_dict(), rtol=1e-3, atol=1e-4)
