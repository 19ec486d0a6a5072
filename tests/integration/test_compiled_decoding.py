"""Decoding in the compiled CPU kernels, against the same search in torch."""

import numpy as np
import pytest
import torch
from support.model_builders import build_model, make_batch
from support.trained_models import RNN, TRANSFORMER

from interleave_plugin.decoding import candidates, inference_model
from interleave_plugin.decoding.inputs import unpack_sample
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.errors import InputError
from interleave_plugin.models.transformer import model as transformer
from interleave_plugin.ops.kernels import HAS_LLVM

pytestmark = pytest.mark.skipif(not HAS_LLVM, reason="needs llvmlite")
POST_NORM = (
    "--arch interleave_transformer --encoder-embed-dim 32 --encoder-ffn-embed-dim 44 "
    "--encoder-layers 1 --decoder-layers 2 --encoder-attention-heads 2 --decoder-attention-heads 8"
).split()
COMPILED = {
    "pre-norm": TRANSFORMER,
    "post-norm": POST_NORM,
    "factored": [*TRANSFORMER, "--tag-decoder", "factored"],
    "learned positions": [*TRANSFORMER, "--decoder-learned-pos", "--layernorm-embedding"],
}
PARTLY_COMPILED = {
    "gelu": [*TRANSFORMER, "--activation-fn", "gelu"],
    "odd sizes": [*TRANSFORMER, "--encoder-embed-dim", "20"],
    "rnn": RNN,
}


def decode_sentences(task, model, groups=(slice(None),), force="none"):
    inputs = unpack_sample(make_batch(task, 6))
    generator = task.create_generator([model], SearchOptions(force, nbest=5, max_len_b=12))
    hypotheses = [
        h for group in groups for ranked in generator.search(inputs[group]) for h in ranked
    ]
    return [h.tokens.tolist() for h in hypotheses], [h.score for h in hypotheses]


def disable_kernels(monkeypatch):
    for module in (candidates, inference_model):
        monkeypatch.setattr(module, "HAS_LLVM", False)


@pytest.mark.parametrize("name", [*COMPILED, *PARTLY_COMPILED])
def test_the_kernels_equal_torch(tagged_data, name, monkeypatch):
    task, model = build_model(tagged_data, *{**COMPILED, **PARTLY_COMPILED}[name])
    with monkeypatch.context() as patch:
        if name in COMPILED:
            # Tracing must not have fallen back to these.
            patch.delattr(transformer, "IncrementalTransformerDecoder")
            patch.delattr(transformer, "run_full_sequences")
        actual = [decode_sentences(task, model, force=force) for force in ("none", "pos")]
    disable_kernels(monkeypatch)
    expected = [decode_sentences(task, model, force=force) for force in ("none", "pos")]
    for (tokens, scores), (expected_tokens, expected_scores) in zip(actual, expected):
        assert tokens == expected_tokens
        np.testing.assert_allclose(scores, expected_scores, atol=1e-4)


@pytest.mark.parametrize("dtype", ["fp32", "int16"])
def test_outputs_and_scores_do_not_depend_on_the_batch(tagged_data, dtype):
    task, model = build_model(tagged_data, *TRANSFORMER, "--compute-dtype", dtype)
    tokens, scores = decode_sentences(task, model, [slice(0, 1), slice(1, 3), slice(3, 6)])
    expected_tokens, expected_scores = decode_sentences(task, model)
    assert tokens == expected_tokens
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-6)


def test_nan_weights_are_reported(tagged_data):
    task, model = build_model(tagged_data, *TRANSFORMER)
    model.decoder.layers[0].fc1.weight.data[3, 3] = torch.nan
    for model.compute_dtype in ("fp32", "int16"):
        with pytest.raises(InputError, match="weights may be damaged"):
            decode_sentences(task, model)


def test_int16_is_rejected_where_it_cannot_run(tagged_data, monkeypatch):
    task, model = build_model(tagged_data, *TRANSFORMER, "--compute-dtype", "int16")
    with pytest.raises(InputError, match="does not apply to training"):
        model(**make_batch(task)["net_input"], smoothing=0.1)
    disable_kernels(monkeypatch)
    with pytest.raises(InputError, match="int16 needs llvmlite"):
        decode_sentences(task, model)
