"""The interface of a tagging library, and the functions that its implementations share."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from interleave_plugin.corpus.sentence import clean_text, normalize_features
from interleave_plugin.io.lines import PathLike
from interleave_plugin.vocabulary.tagger_record import TaggerRecord, abbreviate_path
from interleave_plugin.vocabulary.word import UNSET, Word

_MAX_ERROR_LENGTH = 300


class BackendConfig(NamedTuple):
    """The arguments of every backend's constructor."""

    lang: str
    model: str | None
    pretokenized: bool
    with_tags: bool
    """False if only the tokenizer is needed."""
    cpu: bool


class Backend(Protocol):
    on_gpu: bool
    record: TaggerRecord

    def annotate_texts(self, texts: Sequence[str]) -> list[list[Word]]:
        """Return the words of each normalised, non-empty text. Their forms reproduce the text."""

    def get_signature(self) -> str:
        """Return a string that changes whenever the library or its model files do."""


class WhitespaceTokenizer:
    """The backend for pretokenized text that needs no tags."""

    on_gpu = False
    record = TaggerRecord("spaces", pretokenized=True)

    def annotate_texts(self, texts: Sequence[str]) -> list[list[Word]]:
        return [[Word(form) for form in text.split(" ")] for text in texts]

    def get_signature(self) -> str:
        return self.record.name


def is_local_model(model: str) -> bool:
    """Whether the value of `--model` is a path, as opposed to a package name."""
    return os.path.exists(model) or os.sep in model


def create_record(
    name: str, config: BackendConfig, default_model: str | None = None, checksum: str | None = None
) -> TaggerRecord:
    """Return the record of the backend `name`. `default_model` applies if `config` has none."""
    if config.model is None or not is_local_model(config.model):
        return TaggerRecord(name, config.model or default_model, pretokenized=config.pretokenized)
    path = abbreviate_path(config.model)
    return TaggerRecord(name, Path(path).name, path, checksum, config.pretokenized)


def compute_checksum(paths: Iterable[PathLike]) -> str:
    """Return a short SHA-256 digest of the contents of `paths`."""
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()[:12]


def attach_labels(word: Word, *labels: str | None) -> Word:
    """Return `word` with `labels` (lemma, UPOS, XPOS, features), normalised for CoNLL-U."""
    lemma, upos, xpos, features = (clean_text(label or "") or UNSET for label in labels)
    return Word(word.form, lemma, upos, xpos, normalize_features(features), word.space_after)


def describe_files(paths: Iterable[PathLike]) -> str:
    """Return the absolute path, size and modification time of each file among `paths`."""
    stats = {os.path.abspath(path): os.stat(path) for path in paths if os.path.isfile(path)}
    return repr(sorted((path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()))


def summarize_error(error: BaseException) -> str:
    """Return the message of a library's `error` on one line, truncated for quoting."""
    text = clean_text(str(error)) or type(error).__name__
    return text if len(text) <= _MAX_ERROR_LENGTH else text[:_MAX_ERROR_LENGTH] + "..."
