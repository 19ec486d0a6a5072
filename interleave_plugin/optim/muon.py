"""`--optimizer muon`: orthogonalised momentum for hidden matrices (Jordan et al. 2024).

All other parameters get Adam. Updates are scaled to the size of Adam's (Liu et al. 2025), so that
one learning rate and one weight decay serve both.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.adam import Adam, FairseqAdam, FairseqAdamConfig
from torch import Tensor, nn

from interleave_plugin.errors import InputError
from interleave_plugin.ops.capabilities import get_foreach_op, prefers_bf16
from interleave_plugin.ops.thread_pool import map_tensor_chunks
from interleave_plugin.optim.adam import step_fused_adam

# fairseq gives an optimizer no parameter names, but keeps `param_group`, even with --fp16.
_MUON_GROUP = "hidden matrix"
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
_ADAM_UPDATE_RMS = 0.2


@dataclass
class MuonConfig(FairseqAdamConfig):
    muon_momentum: float = field(default=0.95, metadata={"help": "momentum of hidden matrices"})


def mark_hidden_matrices(model: nn.Module) -> None:
    """Select for Muon the weights of linear and recurrent layers, except output layers."""
    for name, module in model.named_modules():
        is_layer = isinstance(module, (nn.Linear, nn.RNNBase, nn.RNNCellBase))
        if is_layer and not name.endswith(("output_projection", "fc_out")):
            for parameter in module.parameters(recurse=False):
                if parameter.dim() == 2 and min(parameter.shape) > 1:
                    parameter.param_group = _MUON_GROUP  # type: ignore[attr-defined]


def _is_hidden_matrix(parameter: Tensor) -> bool:
    return getattr(parameter, "param_group", None) == _MUON_GROUP


@register_optimizer("muon", dataclass=MuonConfig)
class FairseqMuon(FairseqAdam):
    def __init__(self, cfg: MuonConfig, params: Iterable[Tensor]) -> None:
        FairseqOptimizer.__init__(self, cfg)
        params = list(params)
        if not any(map(_is_hidden_matrix, params)):
            raise InputError("--optimizer muon needs --task interleaved_translation")
        if not 0 <= cfg.muon_momentum < 1:
            raise InputError("--muon-momentum must be at least 0 and less than 1")
        if cfg.fp16_adam_stats:
            raise InputError("--fp16-adam-stats does not apply to --optimizer muon")
        self._optimizer = _Muon(params, **self.optimizer_config)
        self._optimizer.momentum = cfg.muon_momentum


class _Muon(Adam):
    momentum: float
    supports_flat_params = False
    supports_memory_efficient_fp16 = False

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:
        matrices_by_shape = defaultdict(list)
        (group,) = self.param_groups
        for parameter in filter(_is_hidden_matrix, group["params"]):
            if parameter.grad is not None:
                matrices_by_shape[parameter.shape].append(parameter)
        update = partial(self._update_matrices, lr=group["lr"], weight_decay=group["weight_decay"])
        map_tensor_chunks(update, matrices_by_shape.values())
        step_fused_adam(self)

    def _update_matrices(self, matrices: list[Any], lr: float, weight_decay: float) -> None:
        """Update matrices of one shape, and clear their gradients so that Adam skips them."""
        states = [self.state[matrix] for matrix in matrices]
        for matrix, state in zip(matrices, states):
            if not state:
                state["momentum"] = torch.zeros_like(matrix)
        momenta = [state["momentum"] for state in states]
        grads = [matrix.grad for matrix in matrices]
        multiply, add = get_foreach_op("mul_"), get_foreach_op("add_")
        # Nesterov momentum.
        multiply(momenta, self.momentum)
        add(momenta, grads)
        add(grads, momenta, alpha=self.momentum)
        updates = orthogonalize_matrices(torch.stack(grads))
        scale = _ADAM_UPDATE_RMS * max(matrices[0].shape) ** 0.5
        multiply(matrices, 1 - lr * weight_decay)
        add(matrices, updates.unbind(), alpha=-lr * scale)
        for matrix in matrices:
            matrix.grad = None


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of (count, rows, columns) near 1, by Newton-Schulz iteration."""
    is_tall = matrices.size(1) > matrices.size(2)
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    x = (matrices.mT if is_tall else matrices) / norms.clamp_min(1e-20)
    # The iteration is approximate, so bf16 suffices.
    x = (x.bfloat16() if prefers_bf16(x.device) else x).contiguous()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return (x.mT if is_tall else x).to(matrices.dtype).contiguous()
