"""From a stock subword-nmt model to a tagged one, with hyphens in both language codes."""

import io
from pathlib import Path

import pytest
import torch
from fairseq.data import Dictionary
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe
from support.commands import generate, run
from support.evaluation_files import random_lines
from support.model_builders import load_weights
from support.prepared_files import DataBin, format_treebank, write_file
from support.trained_models import OPTIMIZER, train

SIZES = (
    "--encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-layers 1 --decoder-layers 1 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2 --max-update 1"
).split()
SOURCES, TARGETS = random_lines(6, seed=1), random_lines(6, seed=2)


def train_stock_model(directory):
    with open(directory / "codes", "w+", encoding="utf-8") as codes:
        learn_bpe(io.StringIO("\n".join(SOURCES + TARGETS)), codes, 20)
        bpe = BPE(codes)
    for lang, lines in ("a", SOURCES), ("b", TARGETS):
        write_file(directory / f"text.{lang}", "".join(f"{bpe.segment(s)}\n" for s in lines))
    prefixes = ["--trainpref", directory / "text", "--validpref", directory / "text"]
    run("fairseq-preprocess", "-s", "a", "-t", "b", *prefixes, "--destdir", directory / "stock")
    flags = ["--arch", "transformer", *SIZES, *OPTIMIZER, "--save-dir", directory]
    run("fairseq-train", directory / "stock", *flags)
    return directory / "checkpoint_last.pt"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("subword_nmt")


@pytest.fixture(scope="module")
def system(directory):
    """A warm-started model whose one update is too small to change its weights."""
    checkpoint = train_stock_model(directory)
    source = write_file(directory / "source", "".join(f"{line}\n" for line in SOURCES))
    target = write_file(directory / "target.conllu", format_treebank(*TARGETS))
    flags = [item for flag in ("--train", "--valid", "--test") for item in (flag, source, target)]
    flags += ["--bpe-codes", directory / "codes", "--target-tags", "pos"]
    data = directory / "tagged"
    run("interleave", "prepare", "-s", "pt-BR", "-t", "zh-hant", *flags, "--destdir", data)
    flags = ["--arch", "interleave_transformer", *SIZES, "--warm-start", checkpoint, "--lr", 1e-12]
    return train(data, directory / "warm", *flags)


def test_every_embedding_row_is_kept(directory, system):
    old, new = load_weights(directory / "checkpoint_last.pt"), load_weights(system.checkpoint)
    index = DataBin(system.data).manifest.index
    for lang, module in ("a", "encoder.embed_tokens"), ("b", "decoder.output_projection"):
        symbols = Dictionary.load(str(directory / "stock" / f"dict.{lang}.txt")).symbols
        rows = [index[symbol] for symbol in symbols if not symbol.startswith("madeupword")]
        assert len(rows) > 30
        name = f"{module}.weight"
        torch.testing.assert_close(new[name][rows], old[name][: len(rows)])


def test_generate_and_translate_read_and_write_tokenised_text(directory, system):
    generated = generate(system.data, system.checkpoint, "--force", "words", "--beam", 2)
    assert (generated.lines("S"), generated.lines("D")) == (SOURCES, TARGETS)
    expected = generate(system.data, system.checkpoint, "--beam", 1).lines("D")
    translated = run(
        "interleave", "translate", system.checkpoint, directory / "source", "--beam", 1
    )
    assert translated.out.splitlines() == expected
    assert all(line and "@@" not in line and "<X>" not in line for line in expected)


def test_an_exported_model_encodes_with_the_codes(directory, system):
    pytest.importorskip("ctranslate2")
    from interleave_plugin import ExportedTranslator

    run("interleave", "export", system.checkpoint, "-o", directory / "exported")
    assert (
        Path(directory, "exported", "bpe.codes").read_bytes() == (directory / "codes").read_bytes()
    )
    translations = ExportedTranslator(directory / "exported").translate(SOURCES, beam=1)
    assert len(translations) == len(SOURCES)
    assert all(line and "@@" not in line and "<X>" not in line for line in translations)
