"""The fused loss and the loss from log-probabilities, against fairseq's loss and torch's KL."""

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from torch.nn import functional
from torch.testing import assert_close

from interleave_plugin.ops.cross_entropy import (
    IGNORE_INDEX,
    compute_label_smoothed_loss,
    compute_linear_cross_entropy,
)


@pytest.mark.parametrize("rdrop_weight", [0, 3])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("target_count", "padding"), [(2, 4), (600, 4), (512, 600)])
def test_losses_and_gradients_ignore_padding_rows(target_count, padding, has_bias, rdrop_weight):
    torch.manual_seed(1)
    layer = torch.nn.Linear(16, 30, bias=has_bias)
    targets = torch.randint(30, (target_count // 2,)).repeat(2)
    inputs = torch.randn(target_count + padding, 16, requires_grad=True)
    padded_log_probs = layer(inputs).log_softmax(1)
    log_probs = padded_log_probs[:target_count]
    other_pass = log_probs.detach().roll(target_count // 2, 0)
    expected_loss = label_smoothed_nll_loss(log_probs, targets, 0.1)[0]
    expected_loss = expected_loss + rdrop_weight * functional.kl_div(
        log_probs, other_pass, reduction="sum", log_target=True
    )
    expected_nll = functional.nll_loss(log_probs, targets, reduction="none")
    expected_rows = [
        functional.pad(values, (0, padding))
        for values in (expected_nll, log_probs.argmax(1) == targets)
    ]

    def compute_gradients(loss):
        return torch.autograd.grad(loss, [inputs, *layer.parameters()], retain_graph=True)

    settings = functional.pad(targets, (0, padding), value=IGNORE_INDEX), 0.1, rdrop_weight
    for losses in (
        compute_linear_cross_entropy(inputs, (layer.weight, layer.bias), *settings, torch.float32),
        compute_label_smoothed_loss(padded_log_probs, *settings),
    ):
        assert_close(list(losses), [expected_loss, *expected_rows], rtol=1e-4, atol=1e-4)
        assert_close(
            compute_gradients(losses.loss), compute_gradients(expected_loss), rtol=1e-3, atol=1e-3
        )
