"""The compiled kernels of decoding, against torch on random shapes."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from interleave_plugin.ops.kernels import HAS_LLVM

if not HAS_LLVM:
    pytest.skip("needs llvmlite", allow_module_level=True)

from interleave_plugin.ops.kernels import matmul
from interleave_plugin.ops.kernels.attention import KeyLists, add_attention
from interleave_plugin.ops.kernels.program import Buffer, Program, ProgramBuilder
from interleave_plugin.ops.kernels.top_k import select_masked_top
from interleave_plugin.ops.kernels.tracing import CompiledLinear


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(1)


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize(("is_quantized", "tolerance"), [(False, 1e-5), (True, 2e-3)])
def test_a_linear_layer_equals_torch_and_ignores_the_batch(
    lanes, is_quantized, tolerance, monkeypatch
):
    monkeypatch.setattr(matmul, "_MATMUL_LANES", lanes)
    for row_count, in_features, out_features in [
        (1, 1, 1),
        (127, 33, 70),
        *torch.randint(1, 260, (20, 3)).tolist(),
    ]:
        inputs, bias = torch.randn(row_count, in_features), torch.randn(out_features)
        weight = torch.randn(out_features, in_features) * in_features**-0.5
        layer = CompiledLinear(weight, bias, is_quantized)
        actual = layer(inputs)
        assert_close(actual, functional.linear(inputs, weight, bias), atol=tolerance, rtol=0)
        assert torch.equal(layer(inputs[-1:]), actual[-1:])


@pytest.mark.parametrize("in_features", [1, 8, 128, 4096])
def test_int16_sums_do_not_overflow(in_features):
    values = torch.tensor([[1e6], [-1e-6], [0.0]]).expand(3, in_features)
    assert_close(CompiledLinear(values, None, True)(values), values @ values.T, rtol=1e-4, atol=0)


@pytest.mark.parametrize("shift", [-1000, 0, 1000])
def test_the_softmax_equals_torch(shift):
    logits = torch.randn(9, 45) * 20 + shift
    bias = torch.zeros(45).index_fill(0, torch.tensor([0, 17]), -torch.inf)
    actual = CompiledLinear(torch.eye(45), bias, False, has_softmax=True)(logits)
    expected = ((logits + bias).double() * math.log(2)).softmax(1).float()
    assert_close(actual, expected, rtol=2e-5, atol=1e-37)


@pytest.mark.parametrize(("head_count", "head_dim"), [(2, 12), (3, 64)])
def test_attention_reads_exactly_each_rows_keys(head_count, head_dim):
    dim, counts, rng = head_count * head_dim, np.arange(1, 20), np.random.default_rng(1)
    indices, starts = rng.integers(50, size=counts.sum()), counts.cumsum() - counts
    queries, keys_and_values = torch.randn(len(counts), dim), torch.randn(50, 2 * dim)
    builder, key_lists = ProgramBuilder(), KeyLists()
    buffers = Buffer(dim, is_input=True), Buffer(2 * dim, is_input=True)
    program = Program(
        builder.calls, add_attention(builder, *buffers, key_lists, head_count, head_dim)
    )
    inputs = key_lists.bind_arrays(indices, starts, counts, head_count)
    outputs = program.run(len(counts), inputs | dict(zip(buffers, (queries, keys_and_values))))
    for output, query, rows in zip(outputs, queries, np.split(indices, starts[1:])):
        keys, values = keys_and_values[rows].view(-1, 2, head_count, head_dim).permute(1, 2, 0, 3)
        weights = (query.view(head_count, 1, -1) @ keys.mT * head_dim**-0.5).softmax(2)
        assert_close(output, (weights @ values).flatten())


@pytest.mark.parametrize("count", [1, 5, 70])
def test_the_masked_top_k_equals_a_sort(count):
    values, is_allowed = torch.rand(40, 64), torch.rand(40, 3) < 0.5
    values[:, 7] = 0
    classes, labels, fill_label = torch.randint(3, (64,)), torch.randperm(64), 9
    actual = select_masked_top(
        values, is_allowed, torch.stack([classes, labels]), count, fill_label
    )
    masked = values.masked_fill(~is_allowed[:, classes] | (labels == fill_label), -1)
    top_values, columns = functional.pad(masked, (0, count), value=-1).topk(count)
    top_labels = labels[columns.clamp_max(63)].masked_fill(top_values < 0, fill_label)
    assert_close(actual, (top_values, top_labels), rtol=0, atol=0)
