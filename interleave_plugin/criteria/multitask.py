"""The same loss for every task, logged per task."""

from __future__ import annotations

import torch
from fairseq.criterions import register_criterion

from interleave_plugin.criteria.interleaved import (
    CrossEntropyConfig,
    InterleavedCrossEntropy,
    LoggingOutput,
    Sample,
    log_mean,
)
from interleave_plugin.names import TRANSLATION
from interleave_plugin.ops.cross_entropy import BatchLosses
from interleave_plugin.vocabulary.tags import LABEL_SETS

_TASKS = (TRANSLATION, *LABEL_SETS)
_TENSOR_KEYS = [f"{task}_{name}" for task in _TASKS for name in ("nll", "words", "correct")]


@register_criterion("multitask_cross_entropy", dataclass=CrossEntropyConfig)
class MultitaskCrossEntropy(InterleavedCrossEntropy):
    def _get_detailed_outputs(self, losses: BatchLosses, sample: Sample) -> LoggingOutput:
        task = sample["net_input"].get("task", TRANSLATION)
        translation_outputs = super()._get_detailed_outputs(losses, sample)
        # Workers all-reduce their outputs, so keys and types must not depend on the task.
        zero = torch.zeros_like(losses.nll)
        outputs: LoggingOutput = dict.fromkeys([*translation_outputs, *_TENSOR_KEYS], zero)
        outputs.update({f"{name}_tokens": 0 for name in _TASKS})
        outputs[f"{task}_nll"], outputs[f"{task}_tokens"] = losses.nll, sample["ntokens"]
        if task == TRANSLATION:
            outputs.update(translation_outputs)
        else:
            outputs[f"{task}_words"] = losses.tag_count
            outputs[f"{task}_correct"] = losses.correct_tag_count
        return outputs

    @classmethod
    def _log_totals(cls, totals: dict[str, float]) -> None:
        super()._log_totals(totals)
        for task in _TASKS:
            log_mean(f"{task}_loss", totals[f"{task}_nll"], totals[f"{task}_tokens"])
            correct_count, word_count = totals[f"{task}_correct"], totals[f"{task}_words"]
            log_mean(f"{task}_accuracy", correct_count, word_count, scale=100)
