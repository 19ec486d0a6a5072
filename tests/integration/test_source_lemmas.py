"""`--source-tags lemma-msd`: a symbol for each frequent lemma, as a factor or as a token."""

import re

import pytest
import torch
from support.commands import generate, get_error_message, run, run_unchecked
from support.model_builders import build_model, make_batch
from support.model_variants import FACTORED
from support.prepared_files import LANGUAGES, PrepareCommand, format_row, write_file
from support.trained_models import ARCHITECTURES, TRANSFORMER, train
from torch.testing import assert_close

from interleave_plugin.models.batch import pack_side
from interleave_plugin.vocabulary import source_factors
from interleave_plugin.vocabulary.special_symbols import EOS, PAD


@pytest.mark.parametrize(("limit", "expected"), [(9, ["gehen", "new_york"]), (1, ["gehen"])])
def test_frequent_training_lemmas_follow_their_tag(tmp_path, monkeypatch, capsys, limit, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(source_factors, "_MAX_LEMMAS", limit)

    def write_pair(name, words):
        rows = (format_row(index, x[0], lemma=x[1]) for index, x in enumerate(words, 1))
        return write_file(f"{name}.conllu", "".join(rows)), write_file(name, "a\n")

    frequent = [("geht", "gehen"), ("Ging", "Gehen")] * 2 + [("New York", "_"), (".", ".")] * 3
    training = write_pair("train", [*frequent, ("rar", "rar"), ("rar", "rar")])
    valid = write_pair("valid", [("gegangen", "gehen"), ("rar", "rar"), ("<lemma=gehen>", "x")])
    flags = [*LANGUAGES, "--train", *training, "--valid", *valid, "--source-tags", "lemma-msd"]
    result = PrepareCommand(capsys)(*flags)

    symbols = result.manifest.symbols
    assert [symbols[i] for i in result.manifest.lemma_indices] == [f"<lemma={x}>" for x in expected]
    [tokens] = result.read_tokens("valid", "source")
    assert [symbols[token] for token in tokens[:2]] == ["<X__>", "<lemma=gehen>"]
    assert sum(token in result.manifest.lemma_indices for token in tokens) == 1
    assert result.read_texts("valid", "source") == ["gegangen rar <lemma=gehen>"]
    assert set(result.get_vocabulary("target").pieces).isdisjoint(result.manifest.lemma_indices)


def test_each_piece_gets_the_lemma_of_its_word(lemma_data):
    task, model = build_model(lemma_data, *TRANSFORMER, *FACTORED)
    tokens, vocabulary = make_batch(task, 40)["net_input"]["src_tokens"], task.src_dict.vocabulary
    expected, lemma = [], PAD
    for token in tokens[tokens != PAD].tolist():
        if token in vocabulary.lemmas:
            lemma = token
        elif token in vocabulary.tags:
            lemma = PAD
        else:
            expected.append((token, PAD if token == EOS else lemma))
    side = pack_side(tokens.numpy(), model.encoder.tag_embedding)
    assert list(zip(side["tokens"].tolist(), side["lemmas"].tolist())) == expected
    assert side["lengths"].sum() == len(expected) > len(set(side["lemmas"])) > 10


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("tag_encoder", ["factored", "interleaved"])
def test_a_lemma_changes_the_encoding_of_its_sentence_alone(lemma_data, architecture, tag_encoder):
    task, model = build_model(
        lemma_data, *ARCHITECTURES[architecture], "--tag-encoder", tag_encoder
    )
    net_input, lemmas = make_batch(task, 2)["net_input"], task.src_dict.vocabulary.lemmas
    changed = net_input["src_tokens"].clone()
    changed[0].masked_fill_(changed[0] >= lemmas.start, lemmas.start)
    with torch.no_grad():
        before, after = (
            model.eval()(**{**net_input, "src_tokens": tokens})[0]
            for tokens in (net_input["src_tokens"], changed)
        )
    assert (before[0] - after[0]).abs().max() > 1e-3
    assert_close(before[1], after[1])


@pytest.fixture(scope="module")
def system(lemma_data, tmp_path_factory):
    flags = [*TRANSFORMER, *FACTORED, "--max-epoch", 5, "--swap-phrases", 0.05]
    return train(lemma_data, tmp_path_factory.mktemp("lemmas"), *flags, "--split-pieces", 0.01)


def test_translate_encodes_its_input_as_prepare_does(system, corpus):
    result = generate(system.data, system.checkpoint)
    assert result.bleu > 60
    assert result.lines("S") == (corpus / "test.en").read_text("utf-8").splitlines()
    translations = run("interleave", "translate", system.checkpoint, corpus / "test.en.conllu").out
    assert translations.splitlines() == result.lines("D")


def test_only_pieces_are_aligned(system):
    task, _ = build_model(system.data, *TRANSFORMER)
    task.load_dataset("test")
    sources, pieces = task.dataset("test").src, set(task.src_dict.vocabulary.pieces)
    alignments = generate(system.data, system.checkpoint, "--print-alignment").lines("A")
    aligned = [
        int(sources[index][int(position)])
        for index, line in enumerate(alignments)
        for position in re.findall(r"(\d+)-", line)
    ]
    assert len(set(aligned)) > 30 and set(aligned) <= pieces


def test_input_without_lemmas_is_an_error(system, tmp_path):
    source = write_file(tmp_path / "bare.conllu", format_row(1, "dog", "NOUN"))
    message = get_error_message(run_unchecked("interleave", "translate", system.checkpoint, source))
    assert "bare.conllu, line 1: has no lemmas, which this model needs" in message
