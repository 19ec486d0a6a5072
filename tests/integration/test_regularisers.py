"""BPE-dropout (`--split-pieces`) and R-Drop (`--consistency`)."""

import re

import numpy as np
import pytest
import torch
from support.commands import generate, get_error_message, get_plugin_flags, run, run_unchecked
from support.model_builders import (
    build_model,
    compute_gradients,
    configure_task,
    list_sentences,
    make_batch,
)
from support.trained_models import TRANSFORMER, train
from torch.testing import assert_close

from interleave_plugin.criteria.interleaved import InterleavedCrossEntropy
from interleave_plugin.data.bpe_dropout import BpeDropout, apply_bpe_dropout
from interleave_plugin.decoding.constraints.automaton import TokenAutomaton
from interleave_plugin.vocabulary.special_symbols import PAD


@pytest.fixture(scope="module")
def pairs(both_tagged_data):
    task, _ = configure_task(both_tagged_data, *TRANSFORMER)
    task.load_dataset("valid")
    return task.dataset("valid")


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.99])
def test_split_pieces_keep_every_word_and_its_tag(pairs, rate):
    split = apply_bpe_dropout(pairs, rate, (1024, 1024), [1, 1])
    for name in ("src", "tgt"):
        vocabulary = getattr(pairs, f"{name}_dict").vocabulary
        before, after = (list_sentences(getattr(item, name)) for item in (pairs, split))
        assert sum(map(len, after)) > sum(map(len, before))
        assert list(map(len, after)) == getattr(split, f"{name}_sizes").tolist()
        for decode in (vocabulary.decode_words, vocabulary.decode_text):
            assert list(map(decode, after)) == list(map(decode, before))
        assert all(map(TokenAutomaton(vocabulary).accepts, map(np.array, after)))


def test_a_piece_splits_at_the_given_rate(pairs):
    symbols = pairs.tgt_dict.symbols
    longest = max(pairs.tgt_dict.vocabulary.pieces, key=lambda token: len(symbols[token]))
    bpe_dropout, rng = BpeDropout(pairs.tgt_dict.vocabulary), np.random.default_rng(1)
    tokens, _ = bpe_dropout.split_tokens(np.full(20_000, longest), 0.2, rng)
    assert (tokens == longest).sum() / 20_000 == pytest.approx(0.8, abs=0.01)


def test_the_segmentation_depends_only_on_the_seed(pairs):
    first, again, other = (
        list_sentences(apply_bpe_dropout(pairs, 0.2, (1024, 1024), [1, epoch]).tgt)
        for epoch in (1, 1, 2)
    )
    assert first == again != other


def test_a_sentence_that_would_exceed_the_limit_is_not_split(pairs):
    limit = int(pairs.tgt_sizes.max())
    free, limited = (
        list_sentences(apply_bpe_dropout(pairs, 0.5, (1024, max_length), [1]).tgt)
        for max_length in (1024, limit)
    )
    fits = [len(item) <= limit for item in free]
    assert any(fits) and not all(fits)
    assert limited == [a if fit else b for a, b, fit in zip(free, list_sentences(pairs.tgt), fits)]


def test_only_training_splits_pieces(untagged_data, tmp_path):
    flags = ["--split-pieces", 0.5, "--train-subset", "valid", "--max-update", 1]
    system = train(untagged_data, tmp_path, *TRANSFORMER, *flags, "--valid-subset", "test")
    task, _ = configure_task(untagged_data, *TRANSFORMER)
    task.load_dataset("valid")
    flags = ["--path", system.checkpoint, "--max-tokens", 9999, "--log-format", "json"]
    validated = run("fairseq-validate", untagged_data, *get_plugin_flags(), *flags)
    tokens = re.search(r'wpb": "([\d.]+)', validated.out + validated.err)[1]
    assert float(tokens) == task.dataset("valid").tgt_sizes.sum()
    result = generate(untagged_data, system.checkpoint, "--split-pieces", 0.5, runner=run_unchecked)
    assert "--split-pieces is for training" in get_error_message(result)


@pytest.mark.parametrize(
    "flags",
    [TRANSFORMER, [*TRANSFORMER, "--tag-decoder", "factored"], ["--arch", "lstm"]],
)
def test_rdrop_adds_loss_only_if_dropout_makes_the_passes_differ(tagged_data, flags):
    def compute_losses(dropout):
        task, model = build_model(
            tagged_data, *flags, "--compute-dtype", "fp32", "--dropout", dropout
        )
        sample = make_batch(task)
        assert (sample["target"] == PAD).any()
        for weight in (0, 1e-9, 2):
            torch.manual_seed(1)
            loss, _, log = InterleavedCrossEntropy(task, 0.1, False, weight)(model, sample)
            yield (
                loss.detach(),
                log["nll_loss"],
                log["tags"].float(),
                compute_gradients(model, loss),
            )

    plain, _, weighted = compute_losses(0)
    assert_close(weighted, plain, rtol=1e-3, atol=1e-3)
    _, two_passes, weighted = compute_losses(0.3)
    assert weighted[0] > two_passes[0]
    assert_close(weighted[1], two_passes[1])
