"""The default search does not return a runaway output, and reports what reaches a limit."""

import dataclasses
import logging

import numpy as np
import pytest
import torch
from support.model_builders import make_batch

from interleave_plugin import Translator
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.decoding import generator as generator_module
from interleave_plugin.decoding.constraints import builder
from interleave_plugin.decoding.inputs import unpack_sample
from interleave_plugin.decoding.length_limit import LengthLimit
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.inference.loading import load_models
from interleave_plugin.vocabulary.special_symbols import EOS


def load_looping_model(system, piece, eos_bias):
    """Add output biases, so that `piece` is always the most probable token."""
    task, (model,) = load_models(system.checkpoint, TaskDictionaries(str(system.data), None, None))
    layer = model.decoder.output_projection
    layer.bias = torch.nn.Parameter(torch.zeros(len(layer.weight)))
    layer.bias.data[[task.tgt_dict.index(piece), EOS]] = torch.tensor([50.0, eos_bias])
    return task, model, unpack_sample(make_batch(task, 4))


def test_a_loop_is_decoded_again_without_repeats(untagged):
    task, model, inputs = load_looping_model(untagged, "a", eos_bias=25)
    for (best,) in task.create_generator([model], SearchOptions(beam=1)).search(inputs):
        assert task.tgt_dict.string(best.tokens) == "a a a a"
        assert best.is_retry and not best.at_length_limit
    options = SearchOptions(beam=1, unconstrained=True)
    for (best,) in task.create_generator([model], options).search(inputs):
        assert len(best.tokens) == 201 and best.at_length_limit


def test_a_hypothesis_that_ended_by_itself_outranks_a_loop(untagged):
    task, model, inputs = load_looping_model(untagged, "a", eos_bias=25)
    # A beam above the limit leaves slots for the loop after one EOS in each step.
    generator = task.create_generator([model], SearchOptions(beam=70, nbest=70))
    (ranked,) = generator.search(inputs[-1:])
    assert not ranked[0].at_length_limit and not ranked[0].is_retry
    assert max(ranked, key=lambda each: each.score).at_length_limit


@pytest.mark.parametrize(("beam_factor", "is_retry"), [(1, False), (70, True)])
def test_a_wider_beam_lets_a_loop_end(untagged, monkeypatch, beam_factor, is_retry):
    task, model, inputs = load_looping_model(untagged, "a", eos_bias=25)
    # No output has an n-gram of this size, so only the beam differs from the first search.
    monkeypatch.setattr(generator_module, "RETRY_SETTINGS", [(999, beam_factor)])
    ((best,),) = task.create_generator([model], SearchOptions(beam=1)).search(inputs[-1:])
    assert (best.is_retry, best.at_length_limit) == (is_retry, not is_retry)


def test_a_loop_inside_a_word_is_decoded_again(interleaved):
    task, model, inputs = load_looping_model(interleaved, "a", eos_bias=25)
    for (best,) in task.create_generator([model], SearchOptions(beam=1)).search(inputs):
        assert task.tgt_dict.vocabulary.decode_text(best.tokens) == "aaaa"
        assert best.is_retry and not best.at_word_limit


def test_what_still_reaches_the_limit_is_reported_by_line(untagged, caplog):
    task, model, _ = load_looping_model(untagged, "a", eos_bias=-50)
    translator = Translator(untagged.checkpoint)
    translator.generator = task.create_generator([model], SearchOptions(beam=2))
    with caplog.at_level(logging.WARNING):
        outputs = translator.translate(["", "A dog.", "", "The dog sees a cat."])
    assert translator.report.to_json()["length_limit"] == [2, 4]
    assert "2 of 4 lines reached the length limit: 2, 4" in caplog.text
    assert 10 < len(outputs[1]) < len(outputs[3]) < 60


def test_a_word_cannot_loop_under_forced_tags(interleaved):
    task, model, inputs = load_looping_model(interleaved, "a", eos_bias=0)
    statistics = task.dictionaries.manifest.length_statistics
    generator = task.create_generator([model], SearchOptions("tags", beam=1))
    for (best,) in generator.search(inputs):
        _, first_word = task.tgt_dict.vocabulary.decode_words(best.tokens)[0]
        assert statistics.max_word_pieces < len(first_word) <= 2 * statistics.max_word_pieces + 8
        assert best.at_word_limit


def test_the_word_bonus_finds_more_probable_outputs(factored, monkeypatch):
    task, models = load_models(
        factored.checkpoint, TaskDictionaries(str(factored.data), None, None)
    )
    inputs = unpack_sample(make_batch(task, 20))
    # The tags of another sentence are improbable, so prolonging a word postpones a high cost.
    inputs = [item._replace(reference=other.reference) for item, other in zip(inputs, inputs[::-1])]

    def compute_log_probability():
        results = task.create_generator(models, SearchOptions("tags")).search(inputs)
        return sum(best.token_scores.sum() for (best,) in results)

    with_bonus = compute_log_probability()
    monkeypatch.setattr(builder, "_FORCED_WORD_BONUS", 0)
    assert with_bonus > compute_log_probability()


@pytest.mark.parametrize("has_statistics", [True, False])
@pytest.mark.parametrize("name", ["untagged", "interleaved", "factored"])
def test_the_limit_admits_every_reference(request, name, has_statistics):
    system = request.getfixturevalue(name)
    task, _ = load_models(system.checkpoint, TaskDictionaries(str(system.data), None, None))
    manifest = task.dictionaries.manifest
    if not has_statistics:
        manifest = dataclasses.replace(manifest, length_statistics=None)
    limit = LengthLimit.from_manifest(manifest)
    inputs = unpack_sample(make_batch(task, 40))
    limits = np.array([limit.compute_max_length(len(item.source) - 1) for item in inputs])
    assert (limits > [len(item.reference) for item in inputs]).all() and limits.max() < 200
    assert limit.compute_max_length(300) > 300
