"""`--bidirectional`."""

import json
import re

import pytest
from support.commands import run
from support.model_builders import configure_task, load_weights
from support.trained_models import TINY_TRANSFORMER, train
from torch.testing import assert_close

from interleave_plugin.data.bidirectional import add_reversed_pairs


def load_split(data, split):
    task, _ = configure_task(data, *TINY_TRANSFORMER)
    task.load_dataset(split)
    return task.dataset(split), task.dictionaries.manifest


def list_pairs(dataset):
    return [(dataset.src[i].tolist(), dataset.tgt[i].tolist()) for i in range(len(dataset))]


def test_reversed_pairs_equal_those_that_prepare_makes_from_swapped_files(
    corpus, both_tagged_data, tmp_path
):
    swapped = [corpus / f"train.{lang}.conllu" for lang in ("de", "en")]
    destination = tmp_path / "bin"
    flags = ["--like", both_tagged_data, "--test", *swapped, "--destdir", destination]
    run("interleave", "prepare", *flags)
    dataset, manifest = load_split(both_tagged_data, "train")
    expected = list_pairs(dataset) + list_pairs(load_split(destination, "test")[0])
    assert list_pairs(add_reversed_pairs(dataset, manifest, (1024, 1024))) == expected


def test_a_reversed_target_has_no_lemma_symbols(lemma_data):
    dataset, manifest = load_split(lemma_data, "valid")
    sources, targets = zip(*list_pairs(add_reversed_pairs(dataset, manifest, (1024, 1024))))
    assert max(map(max, targets)) < manifest.lemma_indices.start <= max(map(max, sources))
    join = dataset.src_dict.vocabulary.decode_text
    assert list(map(join, targets[len(dataset) :])) == list(map(join, sources[: len(dataset)]))


def test_an_untagged_source_gets_no_tags_and_no_reversed_pair_exceeds_the_limits(tagged_data):
    dataset, manifest = load_split(tagged_data, "valid")
    pairs, tags = list_pairs(dataset), dataset.tgt_dict.vocabulary.tags
    swapped = [([token for token in tgt if token not in tags], src) for src, tgt in pairs]
    limit = sorted(len(source) for source, _ in swapped)[len(swapped) // 2]
    fitting = [pair for pair in swapped if len(pair[0]) <= limit]
    assert 0 < len(fitting) < len(swapped)
    assert list_pairs(add_reversed_pairs(dataset, manifest, (limit, 1024))) == pairs + fitting


@pytest.mark.parametrize(
    ("task", "limit"), [("interleaved", ["--max-update", 12]), ("multitask", ["--max-epoch", 4])]
)
def test_only_the_first_epochs_have_both_directions_also_after_resuming(
    tagged_data, tmp_path, task, limit
):
    """The 60 test pairs are two batches. Update 7 is in the phase's last epoch, past its 40%."""
    flags = [*TINY_TRANSFORMER, *limit, "--bidirectional", 0.4, "--train-subset", "test"]
    flags += ["--tag-decoder", "factored", "--target-word-dropout", 0.1, "--max-tokens", 9999]
    flags += ["--batch-size", 30, "--required-batch-size-multiple", 1]
    flags += ["--tasks", "mt", "--restart-patience", 9] if task == "multitask" else []
    uninterrupted = train(tagged_data, tmp_path, *flags, "--save-interval-updates", 7, task=task)
    epochs = map(json.loads, re.findall(r"\| train \| (\{.*)", uninterrupted.log))
    assert [int(epoch["train_num_updates"]) for epoch in epochs] == [4, 8, 10, 12]
    flags += ["--restore-file", tmp_path / "checkpoint_2_7.pt"]
    resumed = train(tagged_data, tmp_path / "resumed", *flags, task=task)
    assert "@ 7 updates" in resumed.log
    assert_close(load_weights(resumed.checkpoint), load_weights(uninterrupted.checkpoint))
