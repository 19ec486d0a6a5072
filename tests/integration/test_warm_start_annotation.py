"""`--warm-start` from this plugin's checkpoints: factored tags and labelling decoders."""

import pytest
import torch
from grammar import write_corpus
from support.model_builders import build_model, load_weights
from support.trained_models import (
    ARCHITECTURES,
    TINY_TRANSFORMER,
    TRANSFORMER,
    get_aux_flags,
    prepare,
    train,
)
from torch.testing import assert_close

from interleave_plugin.models.factored.tag_embedding import END_SENTENCE, FIRST_TAG
from interleave_plugin.training.weight_transfer import transfer_weights

# The one update changes no weight. The seed differs from that of the checkpoints.
NO_TRAINING = ["--lr", 1e-12, "--max-update", 1, "--disable-validation", "--seed", 7]
FACTORED = ["--tag-encoder", "factored", "--tag-decoder", "factored"]
MULTITASK = "multitask_translation"


@pytest.fixture(scope="module")
def small_data(tmp_path_factory):
    """Other subwords, and fewer tags and labels, than the shared corpus has."""
    corpus = write_corpus(tmp_path_factory.mktemp("small"), train=1, valid=2, test=2)
    flags = ["--source-tags", "msd", "--target-tags", "msd", *get_aux_flags(corpus)]
    return prepare(corpus, corpus / "bin", *flags)


def build_random_model(data, *flags, **options):
    task, model = build_model(data, *flags, seed=2, **options)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return task, model


def transfer(parent, child):
    (parent_task, parent_model), (child_task, child_model) = parent, child
    stored = parent_model.state_dict()
    return transfer_weights(
        child_model, child_task.dictionaries, stored, parent_task.dictionaries, "parent.pt"
    )


def get_decision_indices(dictionary):
    tags = dictionary.vocabulary.tags.values()
    return {tag: index for index, tag in enumerate(tags, FIRST_TAG)}


def test_a_factored_model_keeps_all_weights_or_warns(factored, tmp_path):
    flags = [*TRANSFORMER, *NO_TRAINING, "--warm-start", factored.checkpoint]
    warm = train(factored.data, tmp_path / "factored", *flags, *FACTORED)
    assert_close(load_weights(warm.checkpoint), load_weights(factored.checkpoint))
    assert "WARNING" not in warm.log
    log = train(factored.data, tmp_path / "interleaved", *flags, "--tag-encoder", "factored").log
    assert "has weights in decoder.factored, decoder.tag_embedding that this model does not" in log


def test_a_multitask_model_keeps_all_weights(tiny_data, tmp_path):
    parent = train(
        tiny_data, tmp_path / "parent", *TINY_TRANSFORMER, "--max-update", 3, task="multitask"
    )
    flags = [*TINY_TRANSFORMER, *NO_TRAINING, "--warm-start", parent.checkpoint]
    warm = train(tiny_data, tmp_path / "warm", *flags, task="multitask")
    assert_close(load_weights(warm.checkpoint), load_weights(parent.checkpoint))
    assert "WARNING" not in warm.log


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("is_parent_smaller", [False, True])
def test_shared_tags_keep_their_vectors_and_pos_odds(
    both_tagged_data, small_data, architecture, is_parent_smaller
):
    data = [both_tagged_data, small_data][:: -1 if is_parent_smaller else 1]
    flags = [*ARCHITECTURES[architecture], *FACTORED]
    systems = build_random_model(data[0], *flags), build_model(data[1], *flags)
    assert transfer(*systems) == []

    for side, name in [
        ("source", "encoder.tag_embedding"),
        ("target", "decoder.tag_embedding"),
        ("target", "decoder.factored.tag_embedding"),
    ]:
        indices = [get_decision_indices(getattr(task.dictionaries, side)) for task, _ in systems]
        shared_tags = list(indices[0].keys() & indices[1].keys())
        assert 2 < len(shared_tags) < max(map(len, indices))
        expected, actual = (
            model.get_submodule(name).compute_table()[[rows[tag] for tag in shared_tags]]
            for (_, model), rows in zip(systems, indices)
        )
        assert_close(actual, expected)

    features = torch.randn(3, systems[0][1].decoder.output_projection.in_features)
    shared_pos = sorted({tag.pos for tag in shared_tags})

    def compute_pos_odds(task, model):
        tree, rows = model.decoder.factored.tree, get_decision_indices(task.tgt_dict)
        logits = torch.nn.functional.linear(features, *tree.compute_edge_weights())
        log_probs = tree.compute_log_probs(logits)
        columns = [[row for tag, row in rows.items() if tag.pos == pos] for pos in shared_pos]
        marginals = torch.stack([log_probs[:, pos_rows].logsumexp(1) for pos_rows in columns])
        return marginals - log_probs[:, END_SENTENCE]

    assert_close(compute_pos_odds(*systems[1]), compute_pos_odds(*systems[0]))


def test_shared_labels_keep_their_rows(tagged_data, small_data):
    parent = build_random_model(tagged_data, *TINY_TRANSFORMER, task=MULTITASK)
    child = build_model(small_data, *TINY_TRANSFORMER, task=MULTITASK)
    assert transfer(parent, child) == []
    old, new = (task.dictionaries.labels["msd"] for task, _ in (parent, child))
    assert new.symbols != old.symbols[: len(new)]
    expected, actual = (
        model.labellers["msd"].decoder.output_projection.weight for _, model in (parent, child)
    )
    assert_close(actual, expected[[old.indices[symbol] for symbol in new.symbols]])


@pytest.mark.parametrize(
    ("parent_flags", "child_flags", "expected"),
    [
        ("--sharing decoder", "--sharing none", []),
        ("--sharing none", "--sharing decoder", ["labellers.msd", "labellers.ner"]),
        ("--word-input spelling", "--word-input states", ["labellers.msd", "labellers.ner"]),
        ("--word-input states", "--word-input spelling", []),
        ("--tasks mt,msd,ner", "--tasks mt,msd", ["labellers.ner"]),
    ],
)
def test_other_task_settings_keep_the_translation_weights(
    tiny_data, parent_flags, child_flags, expected
):
    parent = build_random_model(tiny_data, *TINY_TRANSFORMER, *parent_flags.split(), task=MULTITASK)
    child = build_model(tiny_data, *TINY_TRANSFORMER, *child_flags.split(), task=MULTITASK)
    assert transfer(parent, child) == expected
    for name in ("encoder", "decoder"):
        assert_close(*(getattr(model, name).state_dict() for _, model in (child, parent)))
