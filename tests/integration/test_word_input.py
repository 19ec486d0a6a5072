"""What a labelling decoder reads about each word."""

import numpy as np
import pytest
from support.model_builders import build_model
from support.model_variants import build_training_step
from support.paths import REPOSITORY
from support.trained_models import TRANSFORMER
from torch.testing import assert_close

from interleave_plugin.inference.loading import load_models
from interleave_plugin.models.word_input import WORD_INPUTS, hash_spelling
from interleave_plugin.vocabulary.special_symbols import EOS


@pytest.mark.parametrize("word_input", WORD_INPUTS)
def test_labels_do_not_depend_on_the_batch(request, word_input):
    flags = ["--word-input", word_input, "--compute-dtype", "fp32", "--dropout", 0]
    model, criterion, make_batch = build_training_step(
        request, "transformer", "labelling", 0, *flags
    )
    separate_losses = [criterion(model, make_batch([index]))[0] for index in range(8)]
    assert_close(criterion(model, make_batch(range(8)))[0], sum(separate_losses))


@pytest.mark.parametrize("word_input", WORD_INPUTS)
def test_only_the_papers_model_ignores_word_boundaries(request, word_input):
    flags = ["--word-input", word_input, "--dropout", 0]
    model, criterion, make_batch = build_training_step(
        request, "transformer", "labelling", 0, *flags
    )
    batch = make_batch([0])
    loss = criterion(model, batch)[0]
    batch["net_input"]["word_indices"][0, 1:-1] = 1
    assert (criterion(model, batch)[0] == loss) == (word_input == "none")
    assert any(".spelling." in key for key in model.state_dict()) == (word_input == "spelling")


def test_spelling_features_do_not_depend_on_the_segmentation(tagged_data):
    task, model = build_model(tagged_data, *TRANSFORMER, task="multitask_translation")
    byte_tokens = [task.src_dict.index(f"<0x{byte:02X}>") for byte in b" dog"]
    pieces = [task.src_dict.index(piece) for piece in ("▁", "d", "o", "g")]
    # Two empty sentences, then the word in both segmentations.
    tokens = np.array([EOS, EOS, *byte_tokens, *pieces, EOS])
    word_indices = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2])
    features = model.labellers["ner"].spelling.extract_features(tokens, word_indices)
    assert features.any(1).nonzero()[0].tolist() == [0, 1, 2, 6, 10]
    assert tuple(features[2]) == tuple(features[6]) == hash_spelling("dog")


def test_words_share_the_features_of_their_shape_and_suffixes():
    assert len(set(hash_spelling("Zeitung")) & set(hash_spelling("Wohnung"))) == 1 + 3


def test_a_checkpoint_without_spelling_weights_loads_without_them():
    _, (model,) = load_models(REPOSITORY / "tests" / "stored" / "1" / "transformer.pt")
    assert model.labellers["ner"].spelling is None
