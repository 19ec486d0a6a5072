"""`--convolutions`."""

import pytest
import torch
from support.commands import get_error_message, run_unchecked
from support.model_builders import build_model, load_weights, make_batch
from support.trained_models import (
    ARCHITECTURES,
    TINY_TRANSFORMER,
    get_training_error,
    train,
)
from torch.nn import functional
from torch.testing import assert_close

from interleave_plugin.decoding.inputs import unpack_sample
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.errors import InputError
from interleave_plugin.models.convolution import DECODER_OFFSETS, ENCODER_OFFSETS, ConvolutionBlock
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.ops.packing import LayoutShape, PackedBatchLayout
from interleave_plugin.vocabulary.special_symbols import EOS

FACTORED = ["--tag-decoder", "factored", "--tag-encoder", "factored"]


def randomize_blocks(module):
    """A new block is the identity, which would hide any fault."""
    blocks = [block for block in module.modules() if isinstance(block, ConvolutionBlock)]
    assert blocks
    for block in blocks:
        torch.nn.init.normal_(block.fc2.weight, std=0.3)


@pytest.mark.parametrize("offsets", [ENCODER_OFFSETS, DECODER_OFFSETS])
def test_a_packed_block_equals_torch_s_convolution_of_each_sentence(offsets):
    torch.manual_seed(1)
    block, embeddings, lengths = (
        ConvolutionBlock(8, offsets, 3, 0),
        torch.randn(16, 8),
        [1, 6, 2, 4],
    )
    randomize_blocks(block)
    layout = PackedBatchLayout(torch.tensor(lengths), LayoutShape(16, 6, 13))
    actual = block(embeddings, layout, ForwardContext(torch.float32))
    kernel = block.fc1.weight.view(8, -1, 8).transpose(1, 2)
    expected = []
    for sentence in embeddings[:13].split(lengths):
        padded = functional.pad(3 * sentence.T, (-offsets[0], offsets[-1]))
        hidden_states = functional.conv1d(padded, kernel, block.fc1.bias).T.relu()
        expected.append(sentence + block.fc2(hidden_states) / 3)
    assert_close(actual[:13], torch.cat(expected))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("tags", [[], FACTORED])
def test_the_scores_of_beam_search_equal_those_of_teacher_forcing(
    both_tagged_data, architecture, tags
):
    flags = [*ARCHITECTURES[architecture], *tags, "--convolutions", 2, "--compute-dtype", "fp32"]
    task, model = build_model(both_tagged_data, *flags)
    randomize_blocks(model.eval())
    generator = task.create_generator([model], SearchOptions("pos", nbest=3))
    sample = make_batch(task, 6)
    results = generator.search(unpack_sample(sample))
    assert len({len(ranked[0].tokens) for ranked in results}) > 1
    for source, ranked in zip(sample["net_input"]["src_tokens"], results):
        for hypothesis in ranked:
            tokens = torch.as_tensor(hypothesis.tokens)
            assert tokens[-1] == EOS
            nll = model(source[None], None, tokens.roll(1)[None], smoothing=0.0).nll
            assert hypothesis.score == pytest.approx(-nll.item() / len(tokens), rel=1e-4)


def test_a_negative_count_is_an_error(tiny_data):
    with pytest.raises(InputError, match="--convolutions must be at least 0"):
        build_model(tiny_data, *TINY_TRANSFORMER, "--convolutions=-1")


def test_a_warm_start_adds_or_keeps_blocks_and_never_drops_them(tiny_data, tmp_path):
    flags, block = [*TINY_TRANSFORMER, "--max-update", 2], ["--convolutions", 1]
    frozen = [*flags, *block, "--lr", 1e-12, "--warm-start"]

    def get_valid_losses(system):
        return [
            line.split('"valid_nll_loss"')[1][:10] for line in system.log.split("| valid |")[1:]
        ]

    plain = train(tiny_data, tmp_path / "plain", *flags)
    added = train(tiny_data, tmp_path / "added", *frozen, plain.checkpoint)
    assert get_valid_losses(added)[-1] == get_valid_losses(plain)[-1]
    trained = train(tiny_data, tmp_path / "trained", *flags, *block)
    kept = train(tiny_data, tmp_path / "kept", *frozen, trained.checkpoint)
    assert_close(load_weights(kept.checkpoint), load_weights(trained.checkpoint))

    def get_error(directory, *extra_flags):
        return get_training_error(tiny_data, tmp_path / directory, *flags, *extra_flags)

    assert "convolutions.0" in get_error("dropped", "--warm-start", trained.checkpoint)
    assert "was trained with --convolutions 0, not 1" in get_error("plain", *block)
    assert "was trained with --convolutions 1, not 0" in get_error("trained")
    pytest.importorskip("ctranslate2")
    result = run_unchecked("interleave", "export", trained.checkpoint, "-o", tmp_path / "exported")
    assert "--convolutions 0" in get_error_message(result)


@pytest.mark.parametrize("sharing", ["none", "encoder", "attention", "decoder"])
def test_blocks_are_shared_with_their_encoder_or_decoder(tiny_data, sharing):
    flags = [*TINY_TRANSFORMER, "--convolutions", 1, "--sharing", sharing]
    _, model = build_model(tiny_data, *flags, task="multitask_translation")
    labeller = model.get_task_model("ner")
    assert (labeller.encoder.convolutions[0] is model.encoder.convolutions[0]) == (
        sharing != "none"
    )
    is_shared = labeller.decoder.convolutions[0] is model.decoder.convolutions[0]
    assert is_shared == (sharing == "decoder")
