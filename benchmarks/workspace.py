"""The data and models that the benchmarks need, made once and kept in a directory."""

from __future__ import annotations

import gzip
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset
from timing import INTERLEAVED, run_command

from interleave_plugin.corpus.paths import get_labelled_prefixes
from interleave_plugin.corpus.prepare.binarize import write_dictionary
from interleave_plugin.vocabulary.manifest import Manifest

COMMON_FLAGS = (
    "--optimizer adam --adam-betas (0.9,0.98) --lr 0.003 --lr-scheduler inverse_sqrt "
    "--warmup-updates 600 --dropout 0.15 --label-smoothing 0.1 --max-tokens 3584"
).split()
MUON = (
    "--optimizer muon --lr 0.008 --weight-decay 0.2 --lr-scheduler linear_decay "
    "--warmup-updates 100 --max-epoch 10"
).split()
TINY = ["--arch", "interleave_transformer_tiny", "--criterion", "interleaved_cross_entropy"]


class Corpus(NamedTuple):
    name: str
    """Its directory in DATA_DIR."""
    langs: tuple[str, str]
    prepare_flags: tuple[object, ...] = ()


MULTI30K = Corpus("multi30k", ("en", "de"))
IWSLT14 = Corpus("iwslt14", ("de", "en"), ("--vocab-size", 2000))
SORBIAN = Corpus("sorbian", ("de", "hsb"), ("--vocab-size", 2000))
LOW_RESOURCE_CORPORA = (IWSLT14, SORBIAN)


@dataclass(frozen=True)
class Workspace:
    data: Path
    directory: Path
    sockeye: Path | None = None
    """The Python of an environment that has Sockeye 3, which needs a torch older than 1.14."""
    corpus: Corpus = MULTI30K

    def select_corpus(self, corpus: Corpus) -> Workspace:
        """Return the workspace of another corpus, which uses a subdirectory."""
        directory = self.directory / corpus.name
        directory.mkdir(exist_ok=True)
        return replace(self, directory=directory, corpus=corpus)

    def get_corpus_pair(self, split: str, suffix: str = ".conllu.gz") -> list[Path]:
        """The source and the target file. A side without annotation is plain text."""
        prefixes = (self.data / self.corpus.name / f"{split}.{lang}" for lang in self.corpus.langs)
        candidates = ((Path(f"{prefix}{suffix}"), Path(f"{prefix}.gz")) for prefix in prefixes)
        return [path if path.exists() else text for path, text in candidates]

    def get_data_bin(self, name: str, *flags: object) -> Path:
        """By default `name` is the target's tag scheme, such as "pos" or "none"."""
        if not (self.directory / name).exists():
            splits = [
                x
                for one in ("train", "valid", "test")
                for x in (f"--{one}", *self.get_corpus_pair(one))
            ]
            flags = flags or ("--target-tags", name)
            source, target = self.corpus.langs
            options = ["-s", source, "-t", target, *self.corpus.prepare_flags, *flags]
            destination = ["--destdir", self.directory / name]
            run_command("interleave", "prepare", *splits, *options, *destination)
        return self.directory / name

    def read_sentence_lengths(self, data: Path) -> list[np.ndarray]:
        """The token counts of the training sources and targets of the data-bin `data`."""
        source_suffix = f".{self.corpus.langs[0]}.idx"
        indices = sorted(data.glob("train.*.idx"), key=lambda x: not x.name.endswith(source_suffix))
        # A dataset's arrays are valid only while it lives.
        sides = [MMapIndexedDataset(str(index.with_suffix(""))) for index in indices]
        return [side.sizes.astype(np.int64) for side in sides]

    def count_target_tokens(self, data: Path) -> int:
        return int(self.read_sentence_lengths(data)[1].sum())

    def get_checkpoint(self, tags: str, decoder: str = "interleaved") -> Path:
        path = self.directory / f"{tags}-{decoder}.pt"
        if not path.exists():
            print(f"Training {path}")
            saving = ["--no-epoch-checkpoints", "--save-dir", path.with_suffix("")]
            flags = [*INTERLEAVED, *TINY, *COMMON_FLAGS, *MUON, "--tag-decoder", decoder]
            run_command("fairseq-train", self.get_data_bin(tags), *flags, *saving)
            (path.with_suffix("") / "checkpoint_last.pt").rename(path)
        return path

    def get_exported_model(self, tags: str) -> Path:
        directory = self.directory / f"{tags}-exported"
        if not directory.exists():
            run_command("interleave", "export", self.get_checkpoint(tags), "-o", directory)
        return directory

    def get_test_sample(self, count: int, tags: str = "pos") -> Path:
        """A data-bin of the first sentences of the test set."""
        if tags == "none":
            pair = [self.write_first_lines(x, count) for x in self.get_corpus_pair("test", ".gz")]
            return self._prepare_test_set(f"sample{count}", tags, *pair)
        pair = [self.directory / f"sample.{lang}.conllu" for lang in self.corpus.langs]
        for source, part in zip(self.get_corpus_pair("test"), pair):
            sentences = gzip.decompress(source.read_bytes()).split(b"\n\n")[:count]
            part.write_bytes(b"\n\n".join(sentences))
        return self._prepare_test_set(f"sample{count}", tags, *pair)

    def write_news(self, count: int) -> Path:
        """The first news sentences in the source language; lowercased if the corpus is."""
        path = self.write_first_lines(self.data / "ntrex" / f"news.{self.corpus.langs[0]}", count)
        if self.corpus == IWSLT14:
            path.write_text(path.read_text(encoding="utf-8").lower(), encoding="utf-8")
        return path

    def get_news_test_set(self, count: int) -> Path:
        """An untagged data-bin of `write_news`, whose references are placeholders."""
        references = self.directory / "placeholders.txt"
        references.write_text("-\n" * count)
        return self._prepare_test_set(f"news{count}", "none", self.write_news(count), references)

    def _prepare_test_set(self, name: str, tags: str, source: Path, target: Path) -> Path:
        directory = self.directory / f"{name}-{tags}"
        if not directory.exists():
            flags = ["--like", self.get_data_bin(tags), "--test", source, target]
            run_command("interleave", "prepare", *flags, "--destdir", directory)
        return directory

    def write_symbols(self, split: str, lang: str) -> Path:
        """One side of the POS data as text, with tags and pieces between spaces."""
        data, path = self.get_data_bin("pos"), self.directory / f"symbols.{split}.{lang}"
        symbols = Manifest.from_directory(data).symbols
        side = MMapIndexedDataset(str(data / f"{split}.en-de.{lang}"))
        rows = (side[index].tolist()[:-1] for index in range(len(side)))
        lines = (" ".join(symbols[token] for token in row) + "\n" for row in rows)
        path.write_text("".join(lines), encoding="utf-8")
        return path

    def write_first_lines(self, source: Path, count: int) -> Path:
        path = self.directory / f"{source.name.removesuffix('.gz')}.{count}.txt"
        with (gzip.open if source.suffix == ".gz" else open)(source, "rb") as file:
            path.write_bytes(b"".join(file.readlines()[:count]))
        return path

    @cached_property
    def multitask(self) -> Path:
        treebank = [self.data / "ud" / f"en_ewt-ud-{split}.conllu.gz" for split in ("train", "dev")]
        return self.get_data_bin("multitask", "--aux", "msd", *treebank)

    def get_labelling_data_bin(self) -> Path:
        """The treebank as a stock data-bin, from pieces to labels."""
        directory = self.directory / "labelling"
        if not directory.exists():
            manifest = Manifest.from_directory(self.multitask)
            directory.mkdir()
            write_dictionary(directory / "dict.en.txt", manifest.symbols)
            write_dictionary(directory / "dict.msd.txt", manifest.get_label_symbols("msd"))
            for split in ("train", "valid"):
                pieces, _, labels = get_labelled_prefixes(self.multitask.resolve(), split, "msd")
                for lang, prefix in {"en": pieces, "msd": labels}.items():
                    for suffix in ("bin", "idx"):
                        (directory / f"{split}.en-msd.{lang}.{suffix}").symlink_to(
                            f"{prefix}.{suffix}"
                        )
        return directory
