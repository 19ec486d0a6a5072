"""The options of `prepare`, validated before any work starts."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Union, cast

from interleave_plugin.corpus.tagging import TaggerOptions
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import STANDARD_STREAM, PathLike
from interleave_plugin.vocabulary.tags import LABEL_SETS, TAG_SCHEMES

DEFAULT_VOCAB_SIZE = 8000
MAX_VOCAB_SIZE = 1_000_000
CorpusPaths = Union[PathLike, Sequence[PathLike]]
"""A parallel corpus: one table of pairs, or a source file and a target file."""


@dataclass(frozen=True)
class PrepareOptions:
    """The flags of `interleave prepare`. What is left as None comes from `like`, or the default."""

    destdir: PathLike
    source_lang: str | None = None
    target_lang: str | None = None
    train: CorpusPaths | Sequence[Sequence[PathLike]] | None = None
    """One corpus, or several as a list of lists: `[["a.en", "a.de"], ["b.tsv"]]`."""
    valid: CorpusPaths | None = None
    tests: Sequence[CorpusPaths] = ()
    source_tags: str | None = None
    target_tags: str | None = None
    vocab_size: int | None = None
    spm_model: PathLike | None = None
    like: PathLike | None = None
    max_words: int | None = None
    aux: dict[str, Sequence[PathLike]] = field(default_factory=dict)
    """For each label set: its training, validation and, if there is one, test file."""
    tagger: TaggerOptions = field(default_factory=TaggerOptions)
    source_model: str | None = None
    target_model: str | None = None
    bpe_codes: PathLike | None = None
    trim_spm_model: bool = False
    holdout: int | None = None
    seed: int | None = None
    columns: Sequence[str] | None = None

    @property
    def splits(self) -> dict[str, list[Sequence[PathLike]]]:
        """The corpora of each given split, each as one or two paths."""
        first_index = 0 if self.holdout is None else 1
        tests = {f"test{index or ''}": paths for index, paths in enumerate(self.tests, first_index)}
        splits = {"train": self.train, "valid": self.valid, **tests}
        return {split: _list_corpora(paths) for split, paths in splits.items() if paths}

    @property
    def size_to_learn(self) -> int | None:
        """The size of a new subword model; None if an existing one is used."""
        if any(path is not None for path in (self.like, self.spm_model, self.bpe_codes)):
            return None
        return DEFAULT_VOCAB_SIZE if self.vocab_size is None else self.vocab_size

    def validate(self) -> None:
        """Raise `InputError` for options that are missing, out of range, or without effect."""
        if self.like is None:
            self._validate_new_corpus()
        elif not self.splits and not self.aux:
            raise InputError("nothing to prepare: give --train, --valid, --test or --aux")
        subword_options = (self.vocab_size, self.spm_model, self.bpe_codes, self.like)
        if sum(option is not None for option in subword_options) > 1:
            raise InputError("give only one of --vocab-size, --spm-model, --bpe-codes and --like")
        if self.trim_spm_model and self.spm_model is None:
            raise InputError("--trim-spm-model would have no effect without --spm-model")
        if (self.vocab_size or 0) > MAX_VOCAB_SIZE:
            raise InputError(f"--vocab-size may be at most {MAX_VOCAB_SIZE:,}")
        if self.max_words is not None and self.max_words < 1:
            raise InputError("--max-words must be at least 1")
        if self.max_words is not None and not self.train and not self.aux:
            raise InputError("--max-words filters training data, and none is given")
        for scheme in (self.source_tags, self.target_tags):
            if scheme not in (None, *TAG_SCHEMES):
                raise InputError(f"no tag scheme {scheme!r}: choose from {', '.join(TAG_SCHEMES)}")
        self._validate_holdout()
        self._validate_files()

    def _validate_new_corpus(self) -> None:
        has_valid = self.valid or self.holdout is not None
        if not (self.source_lang and self.target_lang and self.train and has_valid):
            raise InputError(
                "-s, -t, --train and --valid (or --holdout) are needed, unless --like is given"
            )
        validate_language_code(self.source_lang)
        validate_language_code(self.target_lang)
        if self.source_lang == self.target_lang:
            raise InputError("-s and -t must differ, since they name the files")

    def _validate_holdout(self) -> None:
        if self.holdout is None:
            if self.seed is not None:
                raise InputError("--seed would have no effect without --holdout")
        elif self.holdout < 1:
            raise InputError("--holdout must be at least 1")
        elif self.valid or not self.train:
            raise InputError("--holdout draws valid and test from --train: give it, and no --valid")

    def _validate_files(self) -> None:
        corpora = [paths for split in self.splits.values() for paths in split]
        for paths in corpora:
            if len(paths) not in (1, 2):
                raise InputError(
                    f"{' '.join(map(str, paths))}: a corpus is SRC TGT, or one table of pairs; "
                    "repeat the flag for each corpus"
                )
        if self.columns is not None and all(len(paths) == 2 for paths in corpora):
            raise InputError("--columns would have no effect: no corpus is a table of pairs")
        for name, paths in self.aux.items():
            if name not in LABEL_SETS or len(paths) not in (2, 3):
                raise InputError(f"--aux takes {'|'.join(LABEL_SETS)} TRAIN VALID [TEST]")
        models = [path for path in (self.spm_model, self.bpe_codes) if path is not None]
        inputs = [path for paths in (*corpora, *self.aux.values()) for path in paths]
        if inputs.count(STANDARD_STREAM) > 1:
            raise InputError("standard input (-) can be read only once")
        for path in (*(path for path in inputs if path != STANDARD_STREAM), *models):
            if not os.path.exists(path):
                raise InputError(f"{path}: no such file")


def validate_language_code(code: str) -> None:
    """Raise `InputError` unless `code` can be part of a data-bin's file names."""
    if not re.fullmatch(r"\w+(-\w+)*", code):
        raise InputError(f"language {code!r}: use only letters, digits, - and _, as in pt-BR")


def _list_corpora(paths: CorpusPaths | Sequence[Sequence[PathLike]]) -> list[Sequence[PathLike]]:
    if isinstance(paths, (str, os.PathLike)):
        return [[paths]]
    if all(isinstance(path, (str, os.PathLike)) for path in paths):
        return [cast("Sequence[PathLike]", paths)]
    return [corpus for item in paths for corpus in _list_corpora(item)]
