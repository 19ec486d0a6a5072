"""Every kind of training step, for the tests that compare devices and batch shapes."""

from unittest.mock import Mock

import pytest
from fairseq import utils

from interleave_plugin.criteria.multitask import MultitaskCrossEntropy
from support.model_builders import build_model
from support.trained_models import ARCHITECTURES

FACTORED = ["--tag-decoder", "factored", "--tag-encoder", "factored"]
DATA_FIXTURES = {
    "interleaved": "both_tagged_data",
    "factored": "lemma_data",
    "labelling": "tagged_data",
}

parametrize_training_steps = pytest.mark.parametrize(
    ("architecture", "kind", "rdrop_weight"),
    [
        (architecture, kind, rdrop_weight)
        for architecture in ARCHITECTURES
        for kind in DATA_FIXTURES
        for rdrop_weight in (0, 1)
    ],
)


def build_training_step(request, architecture, kind, rdrop_weight, *flags):
    """Return an untrained model, its criterion, and a function from indices to a batch."""
    data = request.getfixturevalue(DATA_FIXTURES[kind])
    flags = [*ARCHITECTURES[architecture], *flags]
    flags += [*FACTORED, "--convolutions", 1] if kind == "factored" else []
    flags += [] if kind == "interleaved" else ["--word-embeddings", 50]
    task, model = build_model(data, *flags, task="multitask_translation")
    task.hooks = Mock()  # As in `fairseq-train`, which gets the fast collater.
    task.load_dataset("train", epoch=1)
    dataset = task.dataset("train").parts["ner" if kind == "labelling" else "mt"]

    def make_batch(indices, device="cpu"):
        batch = dataset.collater([dataset[index] for index in indices])
        return utils.apply_to_sample(lambda tensor: tensor.to(device), batch)

    return model, MultitaskCrossEntropy(task, 0.1, False, rdrop_weight), make_batch
