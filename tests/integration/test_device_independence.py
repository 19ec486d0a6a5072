"""What a GPU needs of a training step, checked without one."""

import copy

import pytest
import torch
from support.model_builders import compute_gradients
from support.model_variants import DATA_FIXTURES, build_training_step, parametrize_training_steps
from support.trained_models import ARCHITECTURES
from torch.testing import assert_close

from interleave_plugin.models import base
from interleave_plugin.models.batch import HOST_INPUT_KEY, serialize_batch

fake_tensor = pytest.importorskip("torch._subclasses.fake_tensor")


def use_bucketed_shapes(monkeypatch):
    def serialize_bucketed(sides, device, bucketed):
        return serialize_batch(sides, device, bucketed=True)

    monkeypatch.setattr(base, "serialize_batch", serialize_bucketed)


@parametrize_training_steps
def test_bucketed_shapes_change_neither_losses_nor_gradients(
    request, monkeypatch, architecture, kind, rdrop_weight
):
    flags = ["--compute-dtype", "fp32", "--dropout", 0]
    model, criterion, make_batch = build_training_step(
        request, architecture, kind, rdrop_weight, *flags
    )

    def run_step():
        loss, _, logging_output = criterion(model, make_batch(range(7)))
        return logging_output, compute_gradients(model, loss)

    expected = run_step()
    use_bucketed_shapes(monkeypatch)
    assert_close(run_step(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", DATA_FIXTURES)
def test_a_recurrent_model_with_fp16_weights_has_the_fp32_gradients(request, kind):
    flags = ["--compute-dtype", "fp32", "--dropout", 0]
    model, criterion, make_batch = build_training_step(request, "rnn", kind, 0, *flags)
    gradients = (
        compute_gradients(network, criterion(network, make_batch(range(16)))[0]).values()
        for network in (model, copy.deepcopy(model).half())
    )
    expected, actual = (torch.cat([grad.flatten() for grad in grads]) for grads in gradients)
    assert (actual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("kind", "rdrop_weight"), [("interleaved", 0), ("factored", 1), ("labelling", 0)]
)
def test_a_training_step_reads_nothing_back_from_the_device(
    request, monkeypatch, architecture, kind, rdrop_weight
):
    """On fake meta tensors, reading a value or mixing devices raises."""
    flags = ["--compute-dtype", "bf16", "--dropout", 0.1]
    model, criterion, make_batch = build_training_step(
        request, architecture, kind, rdrop_weight, *flags
    )
    batch, mode = (
        make_batch([0], "meta"),
        fake_tensor.FakeTensorMode(allow_non_fake_inputs=True),
    )
    compute_packed_losses = model.to("meta").compute_packed_losses

    def compute_fake_losses(*arguments):
        with mode:
            return compute_packed_losses(*arguments)

    # The host's share of the step needs real CPU tensors.
    monkeypatch.setattr(model, "compute_packed_losses", compute_fake_losses)
    loss, _, logging_output = criterion(model, batch)
    with mode:
        gradients = torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
    assert isinstance(loss, fake_tensor.FakeTensor) and logging_output["nll_loss"].is_meta
    assert {gradient.device.type for gradient in gradients if gradient is not None} == {"meta"}
    del batch[HOST_INPUT_KEY]
    with pytest.raises(NotImplementedError, match="meta tensor"):
        criterion(model, batch)
