"""Gradients in one buffer, against those that autograd accumulates."""

import random

import pytest
import torch
from torch.testing import assert_close

from interleave_plugin.ops.flat_gradients import FlatGradients, merge_views

SHAPES = [(3, 4), (4,), (2, 3, 2), ()]


def create_parameters():
    return [torch.zeros(shape, requires_grad=True) for shape in SHAPES]


def accumulate_with_autograd(parameters, grads):
    for parameter, grad in zip(parameters, grads):
        if grad is not None:
            (parameter * grad).sum().backward()


def accumulate_in_buffer(flat, grads):
    flat.attach_views([grad is not None for grad in grads])
    flat.accumulate(grads)


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_buffered_and_eager_steps_accumulates_like_autograd(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    actual, expected = create_parameters(), create_parameters()
    flat = FlatGradients(actual)
    for _ in range(30):
        used = rng.sample(range(len(SHAPES)), rng.randint(1, len(SHAPES)))
        grads = [torch.randn(shape) if i in used else None for i, shape in enumerate(SHAPES)]
        accumulate_with_autograd(expected, grads)
        if rng.random() < 0.7:
            accumulate_in_buffer(flat, grads)
        else:
            accumulate_with_autograd(actual, grads)
        for merged in merge_views([p.grad for p in actual if p.grad is not None]):
            merged.mul_(0.5)
        for parameter in expected:
            if parameter.grad is not None:
                parameter.grad.mul_(0.5)
        assert_close([p.grad for p in actual], [p.grad for p in expected])
        for index in rng.choice([[], [0], range(len(SHAPES))]):
            actual[index].grad = expected[index].grad = None


def test_views_are_merged_only_if_they_cover_the_buffer():
    parameters = create_parameters()
    flat = FlatGradients(parameters)
    accumulate_in_buffer(flat, [torch.ones(shape) for shape in SHAPES])
    grads = [parameter.grad for parameter in parameters]
    (merged,) = merge_views(grads)
    assert merged is flat.buffer
    for others in (grads[1:], [grads[0].clone(), *grads[1:]], []):
        assert merge_views(others) is others
