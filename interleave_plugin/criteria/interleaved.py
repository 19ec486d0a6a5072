"""Label-smoothed cross-entropy that logs tags and words separately."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq import utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor

from interleave_plugin.errors import InputError
from interleave_plugin.models.base import InterleaveModel
from interleave_plugin.models.batch import HOST_INPUT_KEY
from interleave_plugin.models.interfaces import DictionaryProvider
from interleave_plugin.ops.cross_entropy import BatchLosses, compute_label_smoothed_loss
from interleave_plugin.vocabulary.special_symbols import PAD

Sample = dict[str, Any]
LoggingOutput = dict[str, Any]
_BITS_PER_NAT = 1 / math.log(2)


@dataclass
class CrossEntropyConfig(FairseqDataclass):
    label_smoothing: float = field(default=0.0, metadata={"help": "0 means no smoothing"})
    consistency: float = field(
        default=0.0,
        metadata={"help": "R-Drop: the weight of the KL divergence between two dropout passes"},
    )
    sentence_avg: bool = II("optimization.sentence_avg")


def log_mean(name: str, total: float, count: float, scale: float = _BITS_PER_NAT) -> None:
    """Log `scale * total / count` with weight `count`, unless `count` is 0."""
    if count:
        metrics.log_scalar(name, scale * total / count, count, round=3)


def unwrap_model(model: Any) -> Any:
    """Return the model inside fairseq's and torch's data-parallel wrappers."""
    while isinstance(getattr(model, "module", None), torch.nn.Module):
        model = model.module
    return model


@register_criterion("interleaved_cross_entropy", dataclass=CrossEntropyConfig)
class InterleavedCrossEntropy(FairseqCriterion):
    """Its logging outputs stay on the device until `reduce_metrics` reads them in one transfer."""

    def __init__(
        self, task: Any, label_smoothing: float, sentence_avg: bool, consistency: float = 0
    ) -> None:
        super().__init__(task)
        if not isinstance(task, DictionaryProvider):
            raise InputError("this criterion needs --task interleaved_translation")
        if not 0 <= label_smoothing < 1:
            raise InputError("--label-smoothing must be at least 0 and less than 1")
        if not 0 <= consistency < math.inf:
            raise InputError("--consistency must be 0 or more")
        self.smoothing, self.rdrop_weight = label_smoothing, consistency
        self.sentence_avg = sentence_avg

    def forward(
        self, model: Any, sample: Sample, reduce: bool = True
    ) -> tuple[Tensor, int, LoggingOutput]:
        rdrop_weight = self.rdrop_weight if model.training else 0
        if isinstance(unwrap_model(model), InterleaveModel):
            losses = model(
                **sample["net_input"],
                smoothing=self.smoothing,
                rdrop_weight=rdrop_weight,
                host_input=sample.get(HOST_INPUT_KEY),
            )
        else:
            losses = self._compute_losses_from_logits(model, sample, rdrop_weight)
        if rdrop_weight:
            losses = BatchLosses(*(two_pass_sum / 2 for two_pass_sum in losses))
        sample_size = sample["nsentences" if self.sentence_avg else "ntokens"]
        logging_output = {
            "loss": losses.loss.detach(),
            "nll_loss": losses.nll,
            "ntokens": sample["ntokens"],
            "nsentences": sample["nsentences"],
            "sample_size": sample_size,
            **self._get_detailed_outputs(losses, sample),
        }
        return losses.loss, sample_size, logging_output

    def _compute_losses_from_logits(
        self, model: Any, sample: Sample, rdrop_weight: float
    ) -> BatchLosses:
        """For fairseq's own architectures, which have no fused loss."""
        pass_count, is_token = 2 if rdrop_weight else 1, sample["target"] != PAD
        targets = sample["target"][is_token].repeat(pass_count)
        outputs = (model(**sample["net_input"]) for _ in range(pass_count))
        log_probs = torch.cat([model.get_normalized_probs(out, True)[is_token] for out in outputs])
        tag_tokens = targets.new_tensor(list(self.task.dictionaries.target.vocabulary.tags))
        losses = compute_label_smoothed_loss(log_probs, targets, self.smoothing, rdrop_weight)
        return BatchLosses.from_tokens(losses, torch.isin(targets, tag_tokens))

    def _get_detailed_outputs(self, losses: BatchLosses, sample: Sample) -> LoggingOutput:
        return {
            "tags": losses.tag_count,
            "tag_nll": losses.tag_nll,
            "correct_tags": losses.correct_tag_count,
            "pieces": sample["ntokens"] - losses.tag_count,
            "piece_nll": losses.nll - losses.tag_nll,
        }

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[LoggingOutput]) -> None:
        cls._log_totals(_sum_logging_outputs(logging_outputs))

    @classmethod
    def _log_totals(cls, totals: dict[str, float]) -> None:
        log_mean("loss", totals["loss"], totals["sample_size"])
        log_mean("nll_loss", totals["nll_loss"], totals["ntokens"])
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))
        log_mean("tag_loss", totals["tag_nll"], totals["tags"])
        log_mean("word_loss", totals["piece_nll"], totals["pieces"])
        log_mean("tag_accuracy", totals["correct_tags"], totals["tags"], scale=100)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _sum_logging_outputs(logging_outputs: list[LoggingOutput]) -> dict[str, float]:
    """Sum each key's values, reading all GPU tensors back at once. Absent keys read as 0."""
    totals: dict[str, float] = defaultdict(float)
    gpu_items = []
    for key, value in (item for output in logging_outputs for item in output.items()):
        if torch.is_tensor(value) and not value.is_cpu:
            gpu_items.append((key, value.float()))
        else:
            totals[key] += float(value)
    if gpu_items:
        keys, tensors = zip(*gpu_items)
        for key, value in zip(keys, torch.stack(tensors).tolist()):
            totals[key] += value
    return totals
