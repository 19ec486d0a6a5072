"""`--lr-scheduler linear_decay`: warm-up, then linear decay to zero at the end of training."""

from dataclasses import dataclass, field
from typing import Any, List  # noqa: UP035 (fairseq's parser reads the annotation's text)

from fairseq.dataclass import FairseqDataclass
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from interleave_plugin.errors import InputError


@dataclass
class LinearDecayConfig(FairseqDataclass):
    warmup_updates: int = field(default=0, metadata={"help": "number of warm-up updates"})
    lr: List[float] = II("optimization.lr")  # noqa: RUF009, UP006
    max_epoch: int = II("optimization.max_epoch")
    max_update: int = II("optimization.max_update")


def compute_progress(limits: Any, num_updates: int, completed_epochs: float) -> float:
    """Return the completed fraction of `limits.max_update` or `limits.max_epoch`, the larger."""
    pairs = (num_updates, limits.max_update), (completed_epochs, limits.max_epoch)
    return max((count / limit for count, limit in pairs if limit > 0), default=0)


@register_lr_scheduler("linear_decay", dataclass=LinearDecayConfig)
class LinearDecay(FairseqLRScheduler):
    """Unlike fairseq's schedulers it can end at `--max-epoch`, whose length depends on the tags.

    `training.hooks` sets `completed_epochs`.
    """

    def __init__(self, cfg: LinearDecayConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if cfg.max_epoch <= 0 and cfg.max_update <= 0:
            raise InputError("--lr-scheduler linear_decay needs --max-epoch or --max-update")
        if len(cfg.lr) != 1:
            raise InputError("--lr-scheduler linear_decay takes one --lr")
        self.max_epoch, self.max_update = cfg.max_epoch, cfg.max_update
        self.completed_epochs: float | None = None

    def step_update(self, num_updates: int) -> float:
        if self.max_epoch > 0 and self.completed_epochs is None and num_updates:
            raise InputError("--lr-scheduler linear_decay needs --task interleaved_translation")
        progress = compute_progress(self, num_updates, self.completed_epochs or 0)
        warmup_factor = min(1, (num_updates + 1) / max(1, self.cfg.warmup_updates))
        self.optimizer.set_lr(self.cfg.lr[0] * warmup_factor * max(0, 1 - progress))
        return self.optimizer.get_lr()
