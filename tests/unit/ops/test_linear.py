"""Each kernel against float64, whichever of them this processor would choose."""

import pytest
import torch
from torch.testing import assert_close

from interleave_plugin.ops import linear
from interleave_plugin.ops.linear import LinearFunction, accumulate_grad_weight
from interleave_plugin.ops.prepacked_linear import PrepackedLinear

SHAPES = [(1, 8, 5), (40, 24, 70), (300, 96, 50)]
TOLERANCES = {"rtol": 1e-4, "atol": 1e-4, "check_dtype": False}


@pytest.fixture(autouse=True, params=[False, True], ids=["avx2", "avx512"])
def cpu_features(request, monkeypatch):
    monkeypatch.setattr(linear, "HAS_AVX512", request.param)
    torch.manual_seed(1)


@pytest.mark.parametrize(("row_count", "in_features", "out_features"), SHAPES)
def test_a_linear_layer_and_its_gradients(row_count, in_features, out_features):
    shapes = (row_count, in_features), (out_features, in_features), (out_features,)
    inputs, weight, bias = arguments = [torch.randn(shape, requires_grad=True) for shape in shapes]
    expected = inputs.double() @ weight.double().t() + bias.double()
    actual, grad_output = (
        LinearFunction.apply(*arguments, torch.float32),
        torch.randn(row_count, out_features),
    )
    assert_close(actual, expected, **TOLERANCES)
    assert_close(
        torch.autograd.grad(actual, arguments, grad_output),
        torch.autograd.grad(expected, arguments, grad_output.double()),
        **TOLERANCES,
    )
    with torch.no_grad():
        assert_close(PrepackedLinear(weight, bias, torch.float32)(inputs), expected, **TOLERANCES)


@pytest.mark.parametrize(("row_count", "in_features", "out_features"), SHAPES)
def test_a_weight_gradient_sums_over_chunks(row_count, in_features, out_features):
    inputs, grad_output, total = (
        torch.randn(row_count, in_features),
        torch.randn(row_count, out_features),
        None,
    )
    for chunk in zip(inputs.split(128), grad_output.split(128)):
        total = accumulate_grad_weight(total, *chunk)
    assert_close(total, grad_output.double().t() @ inputs.double(), **TOLERANCES)
