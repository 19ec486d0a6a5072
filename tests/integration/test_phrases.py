"""`--swap-phrases` and `--add-phrases`."""

import gzip
import json
import re
import string

import numpy as np
import pytest
from subword_nmt import learn_bpe
from support.model_builders import configure_task, list_sentences, load_weights
from support.trained_models import TINY_TRANSFORMER, get_training_error, prepare_lines, train
from torch.testing import assert_close

from interleave_plugin.data.in_memory_dataset import InMemoryDataset
from interleave_plugin.data.phrases.sampling import sample_phrase_pairs, swap_phrases
from interleave_plugin.data.phrases.table import build_phrase_table
from interleave_plugin.decoding.constraints.automaton import TokenAutomaton
from interleave_plugin.vocabulary.word_finder import WordFinder

NO_LIMITS = 1024, 1024
PHRASE_FLAGS = ["--swap-phrases", 0.3, "--add-phrases", 1]


def load_sides(data, split="train"):
    task, _ = configure_task(data, *TINY_TRANSFORMER)
    task.load_dataset(split)
    pairs = task.dataset(split)
    sides = [InMemoryDataset.from_dataset(side) for side in (pairs.src, pairs.tgt)]
    return sides, [pairs.src_dict.vocabulary, pairs.tgt_dict.vocabulary]


def decode_pairs(sides, vocabularies):
    texts = [map(v.decode_text, list_sentences(side)) for side, v in zip(sides, vocabularies)]
    return list(zip(*texts))


def encipher(text):
    return text.translate(str.maketrans(string.ascii_lowercase, "αβγδεζηθικλμνξοπρστυφχψωжд"))


@pytest.fixture(scope="module", params=["sentencepiece", "subword-nmt"])
def cipher(request, tmp_path_factory):
    """The sides, vocabularies and table of a corpus whose target is `encipher` of its source."""
    rng, directory = np.random.default_rng(1), tmp_path_factory.mktemp("cipher")
    letters = list(string.ascii_lowercase)
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(2, 9, 150)]
    words += [word + "," for word in words[:10]]
    sources = [" ".join(rng.choice(words, size)) + "." for size in rng.integers(1, 15, 300)]
    flags = []
    if request.param == "subword-nmt":
        sources = [re.sub("([,.])", r" \1", source) for source in sources]
        with open(directory / "codes", "w", encoding="utf-8") as file:
            learn_bpe.learn_bpe([*sources, *map(encipher, sources)], file, 200)
        flags = ["--bpe-codes", directory / "codes"]
    data = prepare_lines(directory, sources, map(encipher, sources), *flags)
    sides, vocabularies = load_sides(data)
    return sides, vocabularies, build_phrase_table(sides, vocabularies)


def test_swapped_sentences_are_new_and_are_right_translations(cipher):
    sides, vocabularies, table = cipher
    swapped = swap_phrases(sides, table, 0.3, NO_LIMITS, np.random.default_rng(1))
    pairs = decode_pairs(swapped, vocabularies)
    assert len(pairs) == 300
    assert len(set(pairs) - set(decode_pairs(sides, vocabularies))) > 200
    assert [target for _, target in pairs] == [encipher(source) for source, _ in pairs]
    words = {word for source, _ in pairs for word in re.findall(r"\w+", source)}
    assert words <= set(WordFinder(vocabularies[0]).find_words(sides[0].tokens).forms)


@pytest.mark.parametrize("ratio", [0.5, 3])
def test_added_pairs_are_right_translations_and_have_the_requested_size(cipher, ratio):
    sides, vocabularies, table = cipher
    added = sample_phrase_pairs(sides, table, ratio, NO_LIMITS, np.random.default_rng(1))
    pairs = decode_pairs(added, vocabularies)
    assert [target for _, target in pairs] == [encipher(source) for source, _ in pairs]
    added_count, corpus_count = (
        sum(len(re.findall(r"\w+|\S", source)) for source, _ in side)
        for side in (pairs, decode_pairs(sides, vocabularies))
    )
    assert added_count == pytest.approx(ratio * corpus_count, rel=0.1)


def test_no_new_pair_exceeds_the_limits_and_a_pair_that_does_is_unchanged(cipher):
    sides, _, table = cipher
    limits = [int(np.median(side.sizes)) for side in sides]

    def list_pairs(source, target):
        return list(zip(list_sentences(source), list_sentences(target)))

    def fits_limits(pair):
        return all(len(sentence) <= limit for sentence, limit in zip(pair, limits))

    free, limited = (
        list_pairs(*swap_phrases(sides, table, 0.5, max_lengths, np.random.default_rng(1)))
        for max_lengths in (NO_LIMITS, limits)
    )
    originals = list_pairs(*sides)
    assert free != limited != originals
    assert limited == [
        new if fits_limits(new) and fits_limits(old) else old for new, old in zip(free, originals)
    ]
    free, limited = (
        list_pairs(*sample_phrase_pairs(sides, table, 1, max_lengths, np.random.default_rng(1)))
        for max_lengths in (NO_LIMITS, limits)
    )
    assert free != limited == list(filter(fits_limits, free))


@pytest.mark.parametrize(
    ("fixture", "names"), [("both_tagged_data", ["source", "target"]), ("lemma_data", ["source"])]
)
def test_tagged_words_are_those_that_prepare_stored(request, fixture, names):
    data = request.getfixturevalue(fixture)
    sides, vocabularies = load_sides(data, "test")
    for side, vocabulary, name in zip(sides, vocabularies, names):
        with gzip.open(data / "words" / f"test.{name}.jsonl.gz") as file:
            expected = [json.loads(line)["words"] for line in file]
        words = WordFinder(vocabulary).find_words(side.tokens)
        assert words.sentence_sizes.tolist() == list(map(len, expected))
        actual = [
            " " * is_spaced + form for is_spaced, form in zip(words.is_spaced.tolist(), words.forms)
        ]
        assert actual == [word for sentence in expected for word in sentence]


def test_every_word_keeps_its_tag(both_tagged_data):
    sides, vocabularies = load_sides(both_tagged_data)
    table, rng = build_phrase_table(sides, vocabularies), np.random.default_rng(1)

    def collect_words(side, vocabulary):
        return {word for tokens in list_sentences(side) for word in vocabulary.decode_words(tokens)}

    for sample in (swap_phrases, sample_phrase_pairs):
        for old, new, vocabulary in zip(
            sides, sample(sides, table, 0.5, NO_LIMITS, rng), vocabularies
        ):
            assert list_sentences(new) != list_sentences(old)
            assert collect_words(new, vocabulary) <= collect_words(old, vocabulary)
            assert all(map(TokenAutomaton(vocabulary).accepts, map(np.array, list_sentences(new))))


@pytest.mark.parametrize("task", ["interleaved", "multitask"])
def test_the_last_tenth_has_only_real_pairs_also_after_resuming(tagged_data, tmp_path, task):
    flags = [*TINY_TRANSFORMER, *PHRASE_FLAGS, "--max-epoch", 10, "--train-subset", "test"]
    flags += ["--tag-decoder", "factored", "--max-tokens", 9999, "--batch-size", 60]
    flags += ["--required-batch-size-multiple", 1, "--validate-interval", 99]
    flags += ["--tasks", "mt", "--restart-patience", 99] if task == "multitask" else []
    uninterrupted = train(tagged_data, tmp_path, *flags, "--save-interval-updates", 15, task=task)
    epochs = list(map(json.loads, re.findall(r"\| train \| (\{.*)", uninterrupted.log)))
    batch_counts = np.diff([int(epoch["train_num_updates"]) for epoch in epochs], prepend=0)
    assert batch_counts.tolist() == [2] * 9 + [1]
    assert float(epochs[-1]["train_wpb"]) == load_sides(tagged_data, "test")[0][1].sizes.sum()
    assert len({epoch["train_wpb"] for epoch in epochs}) > 5
    flags += ["--restore-file", tmp_path / "checkpoint_8_15.pt"]
    resumed = train(tagged_data, tmp_path / "resumed", *flags, task=task)
    assert "@ 15 updates" in resumed.log
    assert_close(load_weights(resumed.checkpoint), load_weights(uninterrupted.checkpoint))


def test_a_finished_run_with_a_higher_limit_has_phrases_again(tiny_data, tmp_path):
    flags = [*TINY_TRANSFORMER, *PHRASE_FLAGS, "--max-tokens", 9999, "--validate-interval", 99]
    flags += ["--required-batch-size-multiple", 1, "--save-interval", 99]
    logs = [train(tiny_data, tmp_path, *flags, "--max-epoch", limit).log for limit in (10, 20)]
    sizes = re.findall(r'"train_bsz": "([\d.]+)', "".join(logs))
    assert [epoch for epoch, size in enumerate(sizes, 1) if size == "24"] == [10, 19, 20]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--swap-phrases", 1], "--swap-phrases must be at least 0 and less than 1"),
        (["--add-phrases", "nan"], "--add-phrases must be at least 0 and at most 10"),
        (["--add-phrases", 1], "--add-phrases needs --max-epoch or --max-update"),
    ],
)
def test_invalid_flags_are_errors(tiny_data, tmp_path, flags, expected):
    assert expected in get_training_error(tiny_data, tmp_path, *flags)


def test_several_data_directories_are_an_error(tiny_data, tmp_path):
    shards = f"{tiny_data}:{tiny_data}"
    message = get_training_error(shards, tmp_path, *PHRASE_FLAGS, "--max-epoch", 1)
    assert "need one data directory" in message


def test_a_corpus_of_paragraphs_trains_unchanged_with_a_warning(tmp_path):
    lines = [f"{index} " + "a " * 150 for index in range(5)]
    data = prepare_lines(tmp_path, lines, map(encipher, lines))
    flags = [*TINY_TRANSFORMER, *PHRASE_FLAGS, "--max-epoch", 1, "--max-tokens", 9999]
    log = train(data, tmp_path, *flags).log
    assert re.search("WARNING.*has no phrase pairs.*at most 150 words", log)
    assert '"train_bsz": "5"' in log
