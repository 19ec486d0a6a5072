"""`--word-embeddings`."""

import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from support.commands import generate, get_error_message, run_unchecked
from support.model_builders import build_model, load_weights, make_batch
from support.trained_models import (
    ARCHITECTURES,
    TINY_TRANSFORMER,
    get_training_error,
    prepare_lines,
    train,
)
from torch.testing import assert_close

from interleave_plugin.data.bpe_dropout import BpeDropout
from interleave_plugin.decoding.inputs import unpack_sample
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.manifest import MANIFEST_FILE, Manifest

WORDS = ["--word-embeddings", 1000]
WEIGHT = "encoder.word_embedding.weight"
TRAINING = [*TINY_TRANSFORMER, "--max-update", 3, "--warmup-updates", 1]


def test_prepare_lists_the_frequent_training_words(corpus, untagged_data):
    counts = Counter(re.findall(r"\w+", (corpus / "train.en").read_text("utf-8").lower()))
    words = Manifest.from_directory(untagged_data).source_words
    assert set(words) == {word for word in counts if counts[word] >= 3}
    assert [counts[word] for word in words] == sorted(map(counts.get, words), reverse=True)


@pytest.mark.parametrize("data", ["untagged_data", "lemma_data"])
@pytest.mark.parametrize("dropout_p", [0, 0.5])
def test_every_token_has_the_id_of_its_word_in_any_segmentation(request, corpus, data, dropout_p):
    task, model = build_model(
        request.getfixturevalue(data), *TINY_TRANSFORMER, "--word-embeddings=20"
    )
    task.load_dataset("test")
    sources, vocabulary = task.dataset("test").src, task.src_dict.vocabulary
    tokens = np.concatenate([sources[index].numpy() for index in range(len(sources))])
    tokens, _ = BpeDropout(vocabulary).split_tokens(tokens, dropout_p, np.random.default_rng(1))
    ids = model.encoder.word_embedding.assign_word_ids(tokens)

    letters = [re.sub(r"\W", "", vocabulary.decode_text([token])) for token in tokens.tolist()]
    actual = np.repeat(ids, list(map(len, letters))).tolist()
    expected_ids = dict(zip(task.dictionaries.manifest.source_words, range(1, 21)))
    words = re.findall(r"\w+", (corpus / "test.en").read_text("utf-8").lower())
    assert actual == [expected_ids.get(word, 0) for word in words for _ in word]
    assert {0, 1, 20} <= set(actual)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("tags", ["interleaved", "factored"])
def test_search_and_teacher_forcing_use_the_same_embeddings(both_tagged_data, architecture, tags):
    flags = [*ARCHITECTURES[architecture], "--tag-encoder", tags, "--tag-decoder", tags, *WORDS]
    task, model = build_model(both_tagged_data, *flags, "--compute-dtype", "fp32")
    sample = make_batch(task, 3)

    def search():
        generator = task.create_generator([model], SearchOptions("pos"))
        return [best for (best,) in generator.search(unpack_sample(sample))]

    initial = search()
    torch.nn.init.normal_(model.encoder.word_embedding.weight[1:])
    for source, before, hypothesis in zip(sample["net_input"]["src_tokens"], initial, search()):
        tokens = torch.as_tensor(hypothesis.tokens)
        nll = model(source[None], None, tokens.roll(1)[None], smoothing=0.0).nll
        assert hypothesis.score == pytest.approx(-nll.item() / len(tokens), rel=1e-4)
        assert hypothesis.score != pytest.approx(before.score, rel=1e-5)


@pytest.mark.parametrize("count", [-1, 16_001])
def test_a_count_out_of_range_is_an_error(tiny_data, count):
    with pytest.raises(InputError, match="--word-embeddings must be from 0 to 16000"):
        build_model(tiny_data, *TINY_TRANSFORMER, f"--word-embeddings={count}")


@pytest.fixture(scope="module")
def system(tiny_data, tmp_path_factory):
    return train(tiny_data, tmp_path_factory.mktemp("words"), *TRAINING, *WORDS)


def copy_with_words(data, directory, words):
    path = shutil.copytree(data, directory) / MANIFEST_FILE
    path.write_text(json.dumps({**json.loads(path.read_bytes()), "source_words": words}))
    return directory


def test_a_checkpoint_keeps_its_own_words_beside_another_list(system, tmp_path):
    words = Manifest.from_directory(system.data).source_words
    other = copy_with_words(system.data, tmp_path / "bin", words[::-1])
    expected, actual = (
        generate(data, system.checkpoint, "--score-reference") for data in (system.data, other)
    )
    assert actual.scores() == expected.scores()
    shutil.copy(system.checkpoint, tmp_path)
    message = get_training_error(other, tmp_path, *WORDS, "--max-update", 9)
    assert "was not trained with this data-bin's --word-embeddings" in message


def test_a_data_bin_without_a_list_trains_with_a_warning(tiny_data, tmp_path):
    old = train(copy_with_words(tiny_data, tmp_path / "bin", None), tmp_path, *TRAINING, *WORDS)
    assert re.search("WARNING.*--word-embeddings has no effect", old.log)
    assert len(generate(tiny_data, old.checkpoint, "--score-reference").scores()) == 8


def test_a_warm_start_copies_rows_by_word_and_never_drops_them(system, tmp_path):
    data = prepare_lines(tmp_path, ["novel novel the"] * 3, ["neu"] * 3, "--vocab-size", 280)
    flags = [*TRAINING, "--lr", 1e-12, "--warm-start", system.checkpoint]
    actual = load_weights(train(data, tmp_path / "kept", *flags, *WORDS).checkpoint)[WEIGHT]
    row = 1 + Manifest.from_directory(system.data).source_words.index("the")
    expected = load_weights(system.checkpoint)[WEIGHT][[0, 0, row]]
    assert not expected[0].any() and expected[2].abs().max() > 1e-3
    assert_close(actual, expected)
    assert f"has {WEIGHT}, which" in get_training_error(data, tmp_path / "dropped", *flags)


def test_export_names_the_flag(system, tmp_path):
    pytest.importorskip("ctranslate2")
    result = run_unchecked("interleave", "export", system.checkpoint, "-o", tmp_path / "exported")
    assert "--word-embeddings 0" in get_error_message(result)
