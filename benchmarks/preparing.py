"""`interleave prepare` from CoNLL-U, beside the stock tools on the raw text."""

from __future__ import annotations

import gzip
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import Measurement, run_command
from workspace import Workspace

_PAIR_COUNT = 300_000
_SENTENCEPIECE = """
import sys, sentencepiece
prefix = sys.argv[1]
texts = [f"{prefix}.{lang}" for lang in ("en", "de")]
sentencepiece.SentencePieceTrainer.train(
    input=texts, model_prefix=prefix, vocab_size=8000, model_type="bpe", minloglevel=2
)
model = sentencepiece.SentencePieceProcessor(prefix + ".model")
for text in texts:
    pieces = model.encode(open(text, encoding="utf-8").read().splitlines(), out_type=str)
    with open(text.replace(prefix, prefix + ".pieces"), "w", encoding="utf-8") as file:
        file.writelines(" ".join(line) + "\\n" for line in pieces)
"""


def _repeat_corpus(source: Path, target: Path, separator: bytes) -> None:
    entries = gzip.decompress(source.read_bytes()).strip().split(separator)
    with target.open("wb") as file:
        file.writelines(entries[index % len(entries)] + separator for index in range(_PAIR_COUNT))


def measure_prepare(workspace: Workspace) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory(dir=workspace.directory) as name:
        directory, langs = Path(name), ["-s", "en", "-t", "de"]
        for lang, text, words in zip(
            ("en", "de"),
            workspace.get_corpus_pair("train", ".gz"),
            workspace.get_corpus_pair("train"),
        ):
            _repeat_corpus(text, directory / f"big.{lang}", b"\n")
            _repeat_corpus(words, directory / f"big.{lang}.conllu", b"\n\n")
        stock = run_command("python", "-c", _SENTENCEPIECE, directory / "big").seconds
        flags = ["--trainpref", directory / "big.pieces", "--destdir", directory / "stock"]
        flags += ["--joined-dictionary", "--workers", os.cpu_count()]
        stock += run_command("fairseq-preprocess", *langs, *flags).seconds
        flags = [
            "--train",
            directory / "big.en.conllu",
            directory / "big.de.conllu",
            "--target-tags",
            "pos",
        ]
        flags += ["--valid", *workspace.get_corpus_pair("valid"), "--destdir", directory / "ours"]
        ours = run_command("interleave", "prepare", *langs, *flags)
    name = "`interleave prepare`, 300,000 pairs"
    yield Measurement(name, "s", "sentencepiece and `fairseq-preprocess`", stock, ours.seconds)
