"""`--source-word-dropout` and `--target-word-dropout`."""

import pytest
import torch
from support.model_builders import build_model, make_batch
from support.model_variants import FACTORED
from support.trained_models import ARCHITECTURES, TRANSFORMER
from torch.testing import assert_close

from interleave_plugin.errors import InputError


def record_embeddings(model, sample):
    """Return the inputs of the encoder and of the decoder in one forward pass."""
    recorded = {}

    def record(side, method):
        def wrapper(embeddings, layout, *arguments):
            recorded[side] = embeddings[layout.is_token].detach()
            return method(embeddings, layout, *arguments)

        return wrapper

    model.encoder.encode = record("source", model.encoder.encode)
    model.decoder.decode = record("target", model.decoder.decode)
    model(**sample["net_input"], smoothing=0.1)
    del model.encoder.encode, model.decoder.decode
    return recorded


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("side", "other_side"), [("source", "target"), ("target", "source")])
def test_whole_embeddings_of_one_side_are_dropped(untagged_data, architecture, side, other_side):
    flags = [*ARCHITECTURES[architecture], f"--{side}-word-dropout", 0.25]
    task, model = build_model(untagged_data, *flags)
    sample = make_batch(task, 200, "train")
    dropped, complete = (record_embeddings(model.train(mode), sample) for mode in (True, False))
    is_zero = (dropped[side] == 0).all(1)
    assert is_zero.float().mean() == pytest.approx(0.25, abs=0.04)
    assert_close(dropped[side][~is_zero], complete[side][~is_zero] / 0.75)
    assert complete[side].any(1).all() and torch.equal(dropped[other_side], complete[other_side])


def test_a_dropped_word_keeps_its_factored_tag(both_tagged_data):
    flags = [*TRANSFORMER, *FACTORED, "--source-word-dropout", 0.25]
    task, model = build_model(both_tagged_data, *flags)
    embeddings = record_embeddings(model, make_batch(task, 200, "train"))["source"]
    tag_table = model.encoder.tag_embedding.compute_table()
    is_tag_alone = (embeddings[:, None] == tag_table).all(2).any(1)
    assert is_tag_alone.float().mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("probability", [-0.1, 1, "nan"])
def test_an_invalid_probability_is_rejected(untagged_data, probability):
    with pytest.raises(InputError, match="--target-word-dropout must be at least 0"):
        build_model(untagged_data, *TRANSFORMER, f"--target-word-dropout={probability}")
