"""The search against brute force and stock fairseq, and its invariants on untrained models."""

import dataclasses
import itertools
import re
import unicodedata
from itertools import chain

import numpy as np
import pytest
import torch
from fairseq.search import LexicallyConstrainedBeamSearch
from fairseq.sequence_generator import SequenceGenerator, SequenceGeneratorWithAlignment
from fairseq.sequence_scorer import SequenceScorer
from fairseq.token_generation_constraints import pack_constraints
from hypothesis import given, settings
from hypothesis import strategies as st
from support.model_builders import build_model, make_batch
from support.trained_models import ARCHITECTURES, TRANSFORMER

from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.decoding.blocked_vocabulary import BlockedVocabulary, Prediction
from interleave_plugin.decoding.candidates import DeviceMask, get_mask_arrays
from interleave_plugin.decoding.constraints.automaton import TokenAutomaton
from interleave_plugin.decoding.constraints.state import TokenMask
from interleave_plugin.decoding.inputs import DecodingInput, unpack_sample
from interleave_plugin.decoding.options import FORCE_MODES, SearchOptions
from interleave_plugin.decoding.strategies import BeamSearchStrategy, SamplingStrategy
from interleave_plugin.inference.loading import load_models
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS, PAD
from interleave_plugin.vocabulary.subwords import BYTE_OF_PIECE

FP32 = ["--compute-dtype", "fp32"]
TAGS, PIECES, LIMIT = ["N_a=1", "N_a=2", "V_a=1"], ["x@@", "y", "<unk>"], 5
STOCK_LSTM = "--arch lstm --encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16"
MODELS = {
    **ARCHITECTURES,
    **{f"factored {name}": [*f, "--tag-decoder", "factored"] for name, f in ARCHITECTURES.items()},
    "stock": STOCK_LSTM.split(),
}


@pytest.fixture(scope="module", params=[*MODELS, "2 transformer", "2 factored transformer"])
def tiny_system(request, tmp_path_factory):
    """A task with six symbols, and one untrained model or an ensemble of two."""
    directory = tmp_path_factory.mktemp("tiny")
    for lang in "st":
        (directory / f"dict.{lang}.txt").write_text("".join(f"{s} 1\n" for s in TAGS + PIECES[:2]))
    flags = ["-s", "s", "-t", "t", "--tag-pattern", "(?P<pos>[NV])_.*", "--eval-bleu-remove-bpe"]
    flags += MODELS[request.param.removeprefix("2 ")]
    built = [
        build_model(directory, *flags, *FP32, seed=seed)
        for seed in range(1 + ("2" in request.param))
    ]
    return built[0][0], [model.eval() for _, model in built]


@pytest.fixture(scope="module")
def untagged_system(untagged):
    return load_models(untagged.checkpoint, TaskDictionaries(str(untagged.data), None, None))


def compute_reference_scores(task, models, source, targets):
    """By stock fairseq's scorer, from the pass that training uses."""
    dataset = task.build_dataset_for_inference([source], [len(source)])
    items = [{"id": n, "source": source, "target": torch.tensor(t)} for n, t in enumerate(targets)]
    sample = dataset.collater(items)
    scored = SequenceScorer(task.tgt_dict).generate(models, sample)
    return {tuple(one["tokens"].tolist()): one["positional_scores"].numpy() for (one,) in scored}


def satisfies_constraint(symbols, reference, force):
    def project(sequence):
        if force == "words":
            return ["tag" if symbol in TAGS else symbol for symbol in sequence]
        return [symbol if force == "tags" else symbol[0] for symbol in sequence if symbol in TAGS]

    well_formed = re.fullmatch(r"([NV]_a=\d (x@@ )*(y|<unk>) )+", " ".join(symbols) + " ")
    return well_formed and (force == "none" or project(symbols) == project(reference))


@pytest.mark.parametrize("force", FORCE_MODES)
def test_a_wide_beam_equals_brute_force(tiny_system, force):
    task, models = tiny_system
    references = [
        ["N_a=2", "x@@", "y", "V_a=1", "y"],
        ["V_a=1", "y"],
        ["N_a=1", "y", "N_a=1", "<unk>"],
    ]
    sources = [torch.tensor(tokens) for tokens in ([7, 8, 7, EOS], [8, EOS], [4, 7, EOS])]
    all_sequences = [
        s for n in range(1, LIMIT + 1) for s in itertools.product(TAGS + PIECES, repeat=n)
    ]

    def encode_symbols(symbols):
        return [*map(task.tgt_dict.index, symbols), EOS]

    options = SearchOptions(force, beam=160, nbest=160, max_len_b=LIMIT, lenpen=0.7)
    inputs = [
        DecodingInput(s.numpy(), np.array(encode_symbols(r))) for s, r in zip(sources, references)
    ]
    actual = task.create_generator(models, options).search(inputs)
    for source, reference, hypotheses in zip(sources, references, actual):
        expected = [
            encode_symbols(symbols)
            for symbols in all_sequences
            if satisfies_constraint(symbols, reference, force)
        ]
        scores = compute_reference_scores(task, models, source, expected)
        assert sorted(one.tokens.tolist() for one in hypotheses) == sorted(expected)
        for one in hypotheses:
            reference_value = scores[tuple(one.tokens)]
            np.testing.assert_allclose(one.token_scores, reference_value, atol=1e-4)
            assert one.score == pytest.approx(
                reference_value.sum() / len(reference_value) ** 0.7, abs=1e-4
            )
        assert [one.score for one in hypotheses] == sorted(h.score for h in hypotheses)[::-1]


@pytest.mark.parametrize(
    "plugin_options, fairseq_options",
    [
        ({"beam": 1}, {"beam_size": 1}),
        ({"beam": 4, "nbest": 4, "lenpen": 0.6}, {"beam_size": 4, "len_penalty": 0.6}),
        (
            {"beam": 3, "nbest": 3, "min_len": 9, "temperature": 1.5, "unkpen": -9.0},
            {"beam_size": 3, "min_len": 9, "temperature": 1.5, "unk_penalty": -9.0},
        ),
        (
            {"nbest": 5, "no_repeat_ngram_size": 2, "min_len": 14},
            {"beam_size": 5, "no_repeat_ngram_size": 2, "min_len": 14},
        ),
        (
            {"beam": 3, "nbest": 3, "unnormalized": True},
            {"beam_size": 3, "normalize_scores": False},
        ),
    ],
)
def test_it_equals_stock_fairseq_hypothesis_for_hypothesis(
    untagged_system, plugin_options, fairseq_options
):
    task, models = untagged_system
    sample = make_batch(task, 30)
    # The stock generator runs the stock modules that hold our weights.
    stock_generator = SequenceGenerator(models, task.tgt_dict, max_len_b=14, **fairseq_options)
    if blocker := stock_generator.repeat_ngram_blocker:
        # Without its CUDA extension, 0.12.2 reads the padding after the prefix and blocks nothing.
        blocker.register_forward_pre_hook(lambda _, args: (args[0][:, : args[4] + 1], *args[1:]))
    expected = stock_generator.generate(models, sample)
    options = SearchOptions(unconstrained=True, max_len_b=14, **plugin_options)
    for actual, stock in zip(
        task.create_generator(models, options).generate(models, sample), expected
    ):
        assert [h["tokens"].tolist() for h in actual] == [h["tokens"].tolist() for h in stock]
        scores = ([float(h["score"]) for h in hypotheses] for hypotheses in (actual, stock))
        np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize("mode", ["ordered", "unordered"])
def test_lexical_constraints_equal_stock_fairseq(untagged_system, mode):
    task, models = untagged_system
    sample = make_batch(task, 6)
    # Phrases from another sentence's reference, which the model would not produce by itself.
    phrases = [[row[3:5], row[1:2]] for row in sample["target"].roll(1, 0)]
    constraints = pack_constraints([*phrases[:-1], []])
    strategy = LexicallyConstrainedBeamSearch(task.tgt_dict, mode)
    stock = SequenceGenerator(models, task.tgt_dict, 4, max_len_b=30, search_strategy=strategy)
    options = SearchOptions(unconstrained=True, beam=4, nbest=4, max_len_b=30, constraints=mode)
    actual, expected = (
        [
            [each["tokens"].tolist() for each in ranked]
            for ranked in generator.generate(models, sample, constraints=constraints)
        ]
        for generator in (task.create_generator(models, options), stock)
    )
    assert actual == expected


@pytest.mark.parametrize("mode", ["hard", "soft"])
def test_alignments_equal_stock_fairseq(untagged_system, mode):
    task, models = untagged_system
    sample = make_batch(task, 10)
    stock = SequenceGeneratorWithAlignment(models, task.tgt_dict, print_alignment=mode, beam_size=2)
    options = SearchOptions(unconstrained=True, beam=2, nbest=2, print_alignment=mode)
    outputs = task.create_generator(models, options).generate(models, sample)
    for actual, expected in zip(chain(*outputs), chain(*stock.generate(models, sample))):
        matrices = (np.array(each["alignment"], dtype=float) for each in (actual, expected))
        np.testing.assert_allclose(*matrices, atol=1e-4)


def test_only_pieces_are_aligned(tiny_system):
    task, models = tiny_system
    # Tags are 4 to 6. The second source is padded.
    sources = torch.tensor([[4, 7, 8, 5, 8, EOS], [PAD, PAD, PAD, 6, 8, EOS]])
    sample = {"net_input": {"src_tokens": sources}}
    options = SearchOptions(min_len=4, max_len_b=6, print_alignment="hard")
    outputs = task.create_generator(models, options).generate(models, sample)
    for source_pieces, (output,) in zip([{1, 2, 4}, {1}], outputs):
        source_indices, target_indices = zip(*output["alignment"])
        assert set(source_indices) <= source_pieces
        tokens = output["tokens"][:-1].tolist()
        assert list(target_indices) == [
            i for i, token in enumerate(tokens) if token not in (4, 5, 6)
        ]


def list_outputs(task, models, options, **fields):
    item = DecodingInput(np.array([7, 8, EOS]), **fields)
    (hypotheses,) = task.create_generator(models, options).search([item])
    # A banned piece has the smallest representable probability.
    possible = [each for each in hypotheses if each.token_scores.min() > -50]
    return {tuple(task.tgt_dict.string(each.tokens).split()) for each in possible}


def test_ngram_blocking_and_tag_patterns_remove_exactly_the_violations(tiny_system):
    options = SearchOptions(beam=600, nbest=600, max_len_b=6)
    unrestricted = list_outputs(*tiny_system, options)

    def has_repeat(symbols):
        pieces = [symbol for symbol in symbols if symbol in PIECES]
        bigrams = list(zip(pieces, pieces[1:]))
        return len(set(bigrams)) < len(bigrams)

    blocked = list_outputs(*tiny_system, dataclasses.replace(options, no_repeat_ngram_size=2))
    assert blocked == set(itertools.filterfalse(has_repeat, unrestricted)) < unrestricted
    forced = list_outputs(*tiny_system, options, tag_pattern=[frozenset([4, 6]), frozenset([5])])
    assert forced == {
        symbols
        for symbols in unrestricted
        if [s for s in symbols if s in TAGS] in (["N_a=1", "N_a=2"], ["V_a=1", "N_a=2"])
    }


@pytest.mark.parametrize(
    ("top_k", "top_p", "expected"),
    [
        (2, -1, [0, 0.625, 0, 0.375]),
        (-1, 0.45, [0, 1, 0, 0]),
        (-1, 0.85, [0.15 / 0.95, 0.5 / 0.95, 0, 0.3 / 0.95]),
        (-1, -1, [0.15, 0.5, 0.05, 0.3]),
    ],
)
def test_top_k_and_top_p_filter_the_allowed_tokens(top_k, top_p, expected):
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *TAGS, *PIECES[:2]]
    automaton = TokenAutomaton(Vocabulary.from_pattern(symbols, "[NV]_.*", "subword_nmt"))
    blocks, count = BlockedVocabulary(automaton, torch.device("cpu")), 4000
    allowed, no_pieces = np.ones(count, bool), np.zeros((count, automaton.class_count), bool)
    mask = TokenMask(allowed[:, None], no_pieces, np.full(count, PAD), allowed)
    mask = DeviceMask(*map(torch.from_numpy, get_mask_arrays(mask, blocks)))
    # The most probable decision, CONTINUE_WORD, is masked. EOS and the three tags follow.
    decisions = torch.tensor([1.0, 0.15, 0.5, 0.05, 0.3]).expand(count, -1) / 2
    strategy = SamplingStrategy(blocks, top_k, top_p, torch.Generator().manual_seed(1))
    step = strategy.step(Prediction(None, decisions), mask, torch.zeros(count, 1), np.arange(count))
    frequencies = np.bincount(step.tokens[:, 0], minlength=7)[[EOS, 4, 5, 6]] / count
    np.testing.assert_allclose(frequencies, expected, atol=0.025)
    assert (frequencies > 0).tolist() == [probability > 0 for probability in expected]


@pytest.mark.parametrize("shift", [-200, -9, 62, 200])
def test_a_shift_of_all_logits_changes_nothing(tagged_data, shift):
    task, model = build_model(tagged_data, *ARCHITECTURES["rnn"], *FP32)
    inputs, options = unpack_sample(make_batch(task, 5)), SearchOptions("words", beam=1)
    expected = task.create_generator([model], options).search(inputs)
    model.decoder.output_projection.bias.data += shift
    for (actual,), (reference_value,) in zip(
        task.create_generator([model], options).search(inputs), expected
    ):
        assert actual.tokens.tolist() == reference_value.tokens.tolist()
        np.testing.assert_allclose(actual.token_scores, reference_value.token_scores, atol=1e-3)


def encode_as_bytes(vocabulary, pieces):
    symbols = [vocabulary.symbols[piece] for piece in pieces]
    parts = (bytes([BYTE_OF_PIECE[s]]) if s in BYTE_OF_PIECE else s.encode() for s in symbols)
    return b"".join(part.replace("▁".encode(), b" ") for part in parts)


def is_valid_word(spelling, spaced):
    try:
        text = spelling.decode()
    except UnicodeDecodeError:
        return False
    words = text.removeprefix(" ").split(" ")
    has_forbidden = any(
        unicodedata.category(c) == "Cc" or c.isspace() for word in words for c in word
    )
    return all(words) and not has_forbidden and (spaced or len(words) == 1)


@pytest.mark.parametrize("decoder", ["interleaved", "factored"])
@pytest.mark.parametrize("sampling", [False, True])
def test_an_untrained_model_satisfies_the_constraints(tagged_data, decoder, sampling):
    task, model = build_model(tagged_data, *TRANSFORMER, "--tag-decoder", decoder)
    vocabulary, inputs = task.tgt_dict.vocabulary, unpack_sample(make_batch(task, 20))
    for force in FORCE_MODES:
        options = SearchOptions(force, beam=3, nbest=3, max_len_b=21, sampling=sampling)
        for item, actual in zip(inputs, task.create_generator([model], options).search(inputs)):
            reference_value = vocabulary.decode_words(item.reference)
            for hypothesis in actual:
                tokens = hypothesis.tokens[:-1].tolist()
                words = vocabulary.decode_words(tokens)
                assert np.isfinite(hypothesis.score) and tokens[0] in vocabulary.tags
                assert len(tokens) <= max(21, len(item.reference) - 1)
                starts = [index for index, token in enumerate(tokens) if token in vocabulary.tags]
                for start, end in zip(starts, [*starts[1:], None]):
                    assert is_valid_word(
                        encode_as_bytes(vocabulary, tokens[start + 1 : end]), False
                    )
                project = {
                    "tags": lambda word: word[0],
                    "words": lambda word: word[1],
                    "pos": lambda word: vocabulary.tags[word[0]].pos,
                }.get(force)
                assert not project or list(map(project, words)) == list(
                    map(project, reference_value)
                )


def test_the_automaton_accepts_exactly_the_valid_words(tagged_data):
    manifest = Manifest.from_directory(tagged_data)
    plain = Vocabulary.from_manifest(manifest, manifest.target_tags)
    unspaced, spaced = list(plain.tags)[:2]
    vocabulary = Vocabulary(
        plain.symbols, plain.tags, plain.subword_format, {spaced}, lossless=True
    )
    automaton = TokenAutomaton(vocabulary)
    boundary_bytes = [
        0,
        9,
        0x20,
        0x41,
        0x7F,
        0x80,
        0x85,
        0x9A,
        0xA0,
        0xA8,
        0xBF,
        0xC0,
        0xC2,
        0xC3,
        0xE0,
    ]
    boundary_bytes += [0xE1, 0xE2, 0xE3, 0xED, 0xF0, 0xF4, 0xF5, 0x8F, 0x90, 0x9F]
    parts = st.one_of(
        st.sampled_from(boundary_bytes).map(lambda byte: [f"<0x{byte:02X}>"]),
        st.sampled_from(["▁", "a", "▁the"]).map(lambda piece: [piece]),
        (st.characters(codec="utf-8") | st.sampled_from("\x85\xa0\u2028\u3000\u1680\ud7ff")).map(
            lambda character: [f"<0x{byte:02X}>" for byte in character.encode()]
        ),
    )

    @settings(max_examples=600, derandomize=True, deadline=None)
    @given(st.sampled_from([unspaced, spaced]), st.lists(parts, max_size=4))
    def check(tag, word):
        pieces = [manifest.index[piece] for part in word for piece in part]
        # A literal space mark is spelled in bytes, and is a letter like any other.
        spelling = b"".join(encode_as_bytes(vocabulary, [piece]) for piece in pieces)
        assert automaton.accepts([tag, *pieces]) == is_valid_word(spelling, tag == spaced)

    check()


def test_samples_follow_the_models_probabilities(tiny_system):
    task, models = tiny_system
    source = torch.tensor([7, 8, EOS])
    options = SearchOptions("words", beam=3000, nbest=3000, sampling=True)
    torch.manual_seed(1)
    (samples,) = task.create_generator(models, options).search(
        [DecodingInput(source.numpy(), np.array([4, 8, EOS]))]
    )
    scores = compute_reference_scores(task, models, source, [[tag, 8, EOS] for tag in (4, 5, 6)])
    probabilities = np.exp([scores[tag, 8, EOS][0] for tag in (4, 5, 6)])
    frequencies = np.bincount([one.tokens[0] - 4 for one in samples], minlength=3) / len(samples)
    np.testing.assert_allclose(frequencies, probabilities / probabilities.sum(), atol=0.03)


def test_continuations_do_not_displace_new_words_from_a_factored_beam():
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *TAGS, *PIECES[:2]]
    automaton = TokenAutomaton(Vocabulary.from_pattern(symbols, "[NV]_.*", "subword_nmt"))
    blocks = BlockedVocabulary(automaton, torch.device("cpu"))
    piece_classes = np.ones((2, automaton.class_count), bool)
    mask = TokenMask(np.ones((2, 3), bool), piece_classes, np.ones(2, int), np.ones(2, bool))
    mask = DeviceMask(*map(torch.from_numpy, get_mask_arrays(mask, blocks)))
    # CONTINUE_WORD, END_SENTENCE, and each tag.
    decisions = torch.tensor([[0.6, 0.01, 0.05, 0.3, 0.04], [0.95, 0.01, 0.01, 0.01, 0.02]])
    step = BeamSearchStrategy(blocks, 2, 2).step(
        Prediction(None, decisions), mask, torch.zeros(1, 2), np.arange(1)
    )
    assert [symbols[token] for token in step.tokens[0]] == ["N_a=2", "<pad>"]
    assert step.cumulative_scores.exp()[0].tolist() == pytest.approx([0.3, 0.95])


def test_threads_do_not_change_the_result(tagged_data):
    task, model = build_model(tagged_data, *TRANSFORMER, *FP32)
    inputs, generator = (
        unpack_sample(make_batch(task, 40)),
        task.create_generator([model], SearchOptions("pos")),
    )
    single_threaded = [best.tokens.tolist() for (best,) in generator.search(inputs)]
    torch.set_num_threads(2)
    try:
        assert [best.tokens.tolist() for (best,) in generator.search(inputs)] == single_threaded
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
