"""The metadata of a data-bin: languages, subword model and tags. Checkpoints hold a copy."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import Any, TypeVar

from interleave_plugin.errors import InputError
from interleave_plugin.io.checkpoint import read_checkpoint
from interleave_plugin.io.lines import PathLike
from interleave_plugin.vocabulary.lemma_coding import LemmaCoding
from interleave_plugin.vocabulary.length_statistics import LengthStatistics
from interleave_plugin.vocabulary.source_factors import get_lemma_symbol
from interleave_plugin.vocabulary.special_symbols import EOS, SPECIAL_SYMBOLS
from interleave_plugin.vocabulary.subword_nmt import SubwordNmtModel
from interleave_plugin.vocabulary.subwords import SentencePieceModel, SubwordModel
from interleave_plugin.vocabulary.tagger_record import TaggerRecord
from interleave_plugin.vocabulary.tags import (
    LABEL_SETS,
    TAG_SCHEMES,
    LemmaScheme,
    Tag,
    TaggedTokens,
    TagSet,
)
from interleave_plugin.vocabulary.word import Word, get_spaced_forms, get_usable_lemma

FORMAT_VERSION = 3
MANIFEST_FILE = "interleave.json"
TASK_STATE_KEY = "interleave_manifest"
T = TypeVar("T")


@dataclass(frozen=True)
class Manifest:
    source_lang: str
    target_lang: str
    subwords: SubwordModel
    symbols: list[str]
    """The joint dictionary, special symbols included."""
    source_tags: TagSet
    target_tags: TagSet
    label_sets: dict[str, TagSet]
    target_word_counts: dict[str, int]
    """The frequency of each word in the training data of a tagged target."""
    length_statistics: LengthStatistics | None = None
    """None in format version 1."""
    source_tagger: TaggerRecord | None = None
    """The tagger of the training data; None if that data names none, as a treebank does."""
    target_tagger: TaggerRecord | None = None
    lemma_count: int = 0
    """The last so many `symbols` are source lemmas."""
    source_words: Sequence[str] | None = None
    """For `--word-embeddings`: in lower case, most frequent first. None before format version 3."""

    @property
    def lemma_indices(self) -> range:
        return range(len(self.symbols) - self.lemma_count, len(self.symbols))

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def tag_sets(self) -> tuple[TagSet, TagSet]:
        return self.source_tags, self.target_tags

    @cached_property
    def index(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    def get_label_symbols(self, name: str) -> list[str]:
        """Return the dictionary of the label set `name`."""
        return SPECIAL_SYMBOLS + [tag.label for tag in self.label_sets[name]]

    def encode_pieces(self, token: str) -> list[int]:
        """Return the piece indices of one `token`, which includes its preceding space."""
        return [self.index[piece] for piece in self.subwords.split(token)]

    def encode_token(
        self, token: str, tag: Tag | None, tags: TagSet, lemma: str | None = None
    ) -> list[int]:
        """Return the indices of `token` and its `tag`, which backs off to one of `tags`.

        On the source side the symbol of `lemma`, if there is one, precedes the pieces.
        """
        tag_index = None if tag is None else self.index[tags.find_nearest(tag).symbol]
        indices = self.encode_pieces(token)
        if lemma and tags is self.source_tags and (symbol := get_lemma_symbol(lemma)) in self.index:
            indices.insert(0, self.index[symbol])
        return tags.scheme.encode_word(tag_index, indices)

    def encode_source(self, sentence: TaggedTokens, words: Sequence[Word] | None) -> list[int]:
        """Return the indices of the source `sentence`, with EOS. `words` have its lemmas."""
        lemmas = map(get_usable_lemma, words or ()) if self.lemma_count else repeat(None)
        return flatten_words(
            self.encode_token(token, tag, self.source_tags, lemma)
            for token, tag, lemma in zip(sentence.tokens, sentence.tags or repeat(None), lemmas)
        )

    def encode_words(self, words: Sequence[Word] | None) -> tuple[list[int], list[int]]:
        """Return the input of a labelling task: piece indices, and the word index of each."""
        encoded_words = list(map(self.encode_pieces, get_spaced_forms(words or ())))
        return flatten_words(encoded_words), get_word_indices(encoded_words)

    def to_json(self) -> str:
        stored = {
            "format_version": FORMAT_VERSION,
            "source_lang": self.source_lang,
            "target_lang": self.target_lang,
            "source_tags": _serialize_tags(self.source_tags),
            "target_tags": _serialize_tags(self.target_tags),
            "label_sets": {name: _serialize_tags(tags) for name, tags in self.label_sets.items()},
            "symbols": self.symbols,
            "lemma_count": self.lemma_count,
            "source_words": self.source_words,
            "target_word_counts": self.target_word_counts,
            "length_statistics": self.length_statistics and self.length_statistics.to_json(),
            "source_tagger": self.source_tagger and self.source_tagger.to_dict(),
            "target_tagger": self.target_tagger and self.target_tagger.to_dict(),
            **self.subwords.to_dict(),
        }
        return json.dumps(stored, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str | bytes, origin: PathLike) -> Manifest:
        """Parse the output of `to_json`. Errors name `origin`, the file that held `text`."""
        try:
            stored = json.loads(text)
            version = stored["format_version"]
            if version <= FORMAT_VERSION:
                return cls(
                    stored["source_lang"],
                    stored["target_lang"],
                    _deserialize_subwords(stored),
                    stored["symbols"],
                    _deserialize_tags(stored["source_tags"]),
                    _deserialize_tags(stored["target_tags"]),
                    {name: _deserialize_tags(tags) for name, tags in stored["label_sets"].items()},
                    stored["target_word_counts"],
                    _parse_optional(LengthStatistics.from_json, stored.get("length_statistics")),
                    _parse_optional(TaggerRecord.from_dict, stored.get("source_tagger")),
                    _parse_optional(TaggerRecord.from_dict, stored.get("target_tagger")),
                    stored.get("lemma_count", 0),
                    stored.get("source_words"),
                )
        except Exception as error:
            raise InputError(f"{origin}: the manifest is damaged ({error!r})") from None
        raise InputError(
            f"{origin}: has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade interleave_plugin"
        )

    @classmethod
    def from_directory(cls, directory: PathLike) -> Manifest | None:
        """Return the manifest of a data-bin; None if `prepare` did not write it."""
        path = Path(directory, MANIFEST_FILE)
        return cls.from_json(path.read_bytes(), path) if path.is_file() else None

    @classmethod
    def from_task_state(cls, state: dict[str, Any] | None, origin: PathLike) -> Manifest | None:
        """Return the manifest in the task `state` of the checkpoint `origin`, if it has one."""
        text = (state or {}).get(TASK_STATE_KEY)
        return None if text is None else cls.from_json(text, origin)


def read_manifest(path: PathLike) -> Manifest:
    """Return the manifest of the data-bin at `path`, or of a checkpoint trained on one."""
    if os.path.isdir(path):
        manifest = Manifest.from_directory(path)
    else:
        manifest = Manifest.from_task_state(read_checkpoint(path).get("task_state"), path)
    if manifest is None:
        raise InputError(f"{path}: does not come from `interleave prepare`")
    return manifest


def flatten_words(words: Iterable[Sequence[int]]) -> list[int]:
    """Concatenate the indices of `words` and append EOS."""
    return [*chain.from_iterable(words), EOS]


def get_word_indices(words: Sequence[Sequence[int]]) -> list[int]:
    """Return the word index of each token of `flatten_words(words)`. EOS is one more word."""
    return [word_index for word_index, word in enumerate([*words, [EOS]]) for _ in word]


def _parse_optional(parse: Callable[[Any], T], stored: Any) -> T | None:
    return None if stored is None else parse(stored)


def _deserialize_subwords(stored: dict[str, Any]) -> SubwordModel:
    if "bpe_codes" in stored:
        return SubwordNmtModel(stored["bpe_codes"], stored["bpe_characters"])
    return SentencePieceModel(base64.b64decode(stored["sentencepiece_model"]))


def _serialize_tags(tags: TagSet) -> dict[str, Any]:
    rows = [[*tag, count, tag in tags.spaced] for tag, count in tags.counts.items()]
    stored: dict[str, Any] = {"scheme": tags.scheme.name, "tags": rows}
    if tags.lemma_coding is not None:
        stored["generator"] = tags.lemma_coding.to_dict()
    return stored


def _deserialize_tags(stored: dict[str, Any]) -> TagSet:
    rows = [(Tag(pos, features), count, spaced) for pos, features, count, spaced in stored["tags"]]
    counts = {tag: count for tag, count, _ in rows}
    scheme = {**TAG_SCHEMES, **LABEL_SETS}[stored["scheme"]]
    if isinstance(scheme, LemmaScheme) and "generator" in stored:
        scheme = replace(scheme, coding=LemmaCoding.from_dict(stored["generator"]))
    return TagSet(scheme, counts, [tag for tag, _, spaced in rows if spaced])
