"""A task's dictionaries: from a data-bin, or from a checkpoint when the data-bin is gone."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.data.data_utils import infer_language_pair

from interleave_plugin.corpus.paths import get_dictionary_path
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.manifest import TASK_STATE_KEY, Manifest
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import BOS, EOS, SPECIAL_SYMBOLS

_EXTERNAL_STATE_KEY = "interleave_foreign"  # For a data-bin from another tool.


class Symbols(str):
    """Space-separated symbols. `text` is their plain text, without tags and with pieces joined."""

    text: str


class SideDictionary(Dictionary):
    """The fairseq dictionary of a source, a target or a label set."""

    vocabulary: Vocabulary
    keeps_symbols = True

    def load_vocabulary(self, vocabulary: Vocabulary) -> SideDictionary:
        """Append the missing symbols of `vocabulary`, and return `self`."""
        self.vocabulary = vocabulary
        for symbol in vocabulary.symbols[len(self) :]:
            self.add_symbol(symbol, overwrite=True)
        return self

    def string(self, tensor: Any, bpe_symbol: str | None = None, *args: Any, **kwargs: Any) -> str:
        """Return `Symbols` with tags and pieces, regardless of `bpe_symbol`."""
        if not self.keeps_symbols:
            return super().string(tensor, bpe_symbol, *args, **kwargs)
        tokens = tensor.tolist() if torch.is_tensor(tensor) else list(tensor)
        if tokens and isinstance(tokens[0], list):
            return "\n".join(self.string(row) for row in tokens)
        symbols = [self.symbols[token] for token in tokens if token not in (BOS, EOS)]
        # An unknown word of the reference must not match an unknown word of the output.
        unknown = kwargs.get("unk_string") or self.unk_string(kwargs.get("escape_unk", False))
        symbols = [unknown if symbol == self.unk_word else symbol for symbol in symbols]
        result = Symbols(" ".join(symbols))
        result.text = self.vocabulary.join(symbols)
        return result


class TaskDictionaries:
    """`source` and `target` are filled in place, as fairseq takes them before it loads a model."""

    def __init__(self, directory: str, pattern: str | None, subword_format: str | None) -> None:
        self.directory, self.pattern, self.subword_format = directory, pattern, subword_format
        self.manifest: Manifest | None = None
        self.langs: tuple[str | None, str | None] = (None, None)
        self.source, self.target = SideDictionary(), SideDictionary()
        self.labels: dict[str, SideDictionary] = {}
        self.source_words: Sequence[str] | None = None
        """For `--word-embeddings`: those of the latest checkpoint, or else of the data-bin."""

    @property
    def is_empty(self) -> bool:
        return len(self.target) == len(SPECIAL_SYMBOLS)

    @property
    def is_untagged(self) -> bool:
        """Whether there is neither a manifest nor a tag pattern, so the task is `translation`."""
        return self.manifest is None and self.pattern is None

    def load_from_directory(self, source_lang: str | None, target_lang: str | None) -> None:
        """Load the manifest or dictionary files, if any. A language of None is inferred."""
        if (manifest := Manifest.from_directory(self.directory)) is not None:
            self._use_manifest(manifest)
            for requested, prepared in zip((source_lang, target_lang), self.langs):
                if requested not in (None, prepared):
                    raise InputError(f"{self.directory}: was prepared for {'-'.join(self.langs)}")  # type: ignore[arg-type]
            return
        if Path(self.directory).is_dir() and not (source_lang and target_lang):
            source_lang, target_lang = infer_language_pair(self.directory)
        self.langs = source_lang, target_lang
        if (symbols := _read_dictionaries(self.directory, self.langs)) is not None:
            self.load_symbols(*symbols)

    def get_state(self) -> dict[str, Any]:
        """Return the entries for a checkpoint's `task_state`."""
        if self.manifest is not None:
            return {TASK_STATE_KEY: self.manifest.to_json()}
        return {_EXTERNAL_STATE_KEY: {"digest": self.compute_digest(), "pattern": self.pattern}}

    def load_from_checkpoint(self, state: dict[str, Any] | None, origin: str) -> None:
        """Complete the dictionaries from the task `state` of the checkpoint `origin`.

        Raises:
            InputError: The checkpoint was trained with other dictionaries.
        """
        digest = None
        if (manifest := Manifest.from_task_state(state, origin)) is not None:
            self.source_words = manifest.source_words
            if self.is_empty:
                return self._use_manifest(manifest)
            digest = _hash_symbols(manifest.symbols, manifest.symbols)
            if digest == self.compute_digest() and self.manifest is None:
                self._use_manifest(manifest)
            coding = manifest.target_tags.lemma_coding
            if self.manifest is not None and self.manifest.target_tags.lemma_coding != coding:
                raise InputError(
                    f"{origin} and {self.directory} differ in their morphological generator; "
                    "prepare the data with --like CHECKPOINT"
                )
            for name in self.labels.keys() & manifest.label_sets.keys():
                if manifest.get_label_symbols(name) != self.labels[name].symbols:
                    digest = name
            for name in manifest.label_sets.keys() - self.labels.keys():
                self.labels[name] = SideDictionary().load_vocabulary(
                    Vocabulary.from_label_set(manifest, name)
                )
        elif (external := (state or {}).get(_EXTERNAL_STATE_KEY)) and not self.is_empty:
            digest = external["digest"]
            if self.is_untagged and external["pattern"]:
                self.pattern = external["pattern"]
                self.load_symbols(self.source.symbols, self.target.symbols)
        if digest not in (None, self.compute_digest()):
            raise InputError(
                f"{origin} was trained with another dictionary than that of {self.directory}; "
                "prepare the data with --like CHECKPOINT"
            )

    def compute_digest(self) -> str:
        return _hash_symbols(self.source.vocabulary.symbols, self.target.vocabulary.symbols)

    def _use_manifest(self, manifest: Manifest) -> None:
        if self.pattern is not None:
            raise InputError(
                "--tag-pattern is for other data-bins; a prepared one records its tags"
            )
        self.manifest, self.langs = manifest, (manifest.source_lang, manifest.target_lang)
        self.source_words = manifest.source_words
        self.source.load_vocabulary(Vocabulary.from_manifest(manifest, manifest.source_tags))
        self.target.load_vocabulary(Vocabulary.from_manifest(manifest, manifest.target_tags))
        for name in manifest.label_sets:
            self.labels.setdefault(name, SideDictionary()).load_vocabulary(
                Vocabulary.from_label_set(manifest, name)
            )

    def load_symbols(self, source: list[str], target: list[str]) -> None:
        """Use the symbols of another tool's dictionary files."""
        self.source.load_vocabulary(
            Vocabulary.from_pattern(source, self.pattern, self.subword_format)
        )
        self.target.load_vocabulary(
            Vocabulary.from_pattern(target, self.pattern, self.subword_format)
        )
        if self.pattern is not None and not (
            self.source.vocabulary.tags or self.target.vocabulary.tags
        ):
            raise InputError(
                f"--tag-pattern {self.pattern} matches no whole symbol in {self.directory}"
            )


def _read_dictionaries(directory: str, langs: Iterable[str | None]) -> list[list[str]] | None:
    """Return each language's symbols, or None if a dictionary file is missing."""
    paths = [get_dictionary_path(directory, str(lang)) for lang in langs]
    if not all(path.is_file() for path in paths):
        return None
    return list(map(read_symbols, paths))


def read_symbols(path: Path) -> list[str]:
    """Return the symbols of the fairseq dictionary file at `path`, the special ones first."""
    try:
        return Dictionary.load(str(path)).symbols
    except Exception as error:
        raise InputError(f"{path}: the dictionary is damaged ({error})") from None


def _hash_symbols(source: Iterable[str], target: Iterable[str]) -> str:
    return hashlib.sha256("\n".join([*source, "", *target]).encode()).hexdigest()
