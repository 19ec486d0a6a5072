"""One side's dictionary, with the symbols that are tags and the rule for joining pieces."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.special_symbols import BOS, EOS, PAD, SPECIAL_SYMBOLS
from interleave_plugin.vocabulary.subword_nmt import (
    CONTINUATION_MARK,
    SubwordNmtModel,
    join_bpe_pieces,
)
from interleave_plugin.vocabulary.subwords import BYTE_OF_PIECE, join_pieces
from interleave_plugin.vocabulary.tags import POS_SCHEME, Tag, TagScheme, TagSet

SENTENCEPIECE = "sentencepiece"
SUBWORD_NMT = "subword_nmt"
LABELS = "labels"
_PADDING_SYMBOL = re.compile(r"madeupword\d{4}")


@dataclass(frozen=True)
class Vocabulary:
    symbols: Sequence[str]
    tags: dict[int, Tag]
    """This side's tags, by their index in the dictionary."""
    subword_format: str | None
    """`LABELS` for a label set; otherwise a value of fairseq's `--post-process`."""
    spaced_tags: Collection[int] = ()
    """Tags whose word may contain a space."""
    other_tags: Collection[int] = field(default=())
    """Tags and lemmas that only the other side of a joint dictionary has."""
    lossless: bool = False
    """Whether `prepare` made the data, so that `<unk>` never occurs."""
    has_pos: bool = True
    scheme: TagScheme = POS_SCHEME
    """Decodes the symbols. A data-bin from another tool has a tag before each word."""
    lemmas: range = range(0)
    """The indices of a source's lemma symbols, which stand between a tag and its pieces."""

    @classmethod
    def from_manifest(cls, manifest: Manifest, tags: TagSet) -> Vocabulary:
        """Return the vocabulary of the side of `manifest` whose tag set is `tags`."""
        side_tags = {manifest.index[tag.symbol]: tag for tag in tags}
        all_tag_indices = {
            manifest.index[tag.symbol] for tag in (*manifest.source_tags, *manifest.target_tags)
        }
        lemmas = manifest.lemma_indices if tags is manifest.source_tags else range(0)
        spaced = {index for index, tag in side_tags.items() if tag in tags.spaced}
        return cls(
            manifest.symbols,
            side_tags,
            SUBWORD_NMT if isinstance(manifest.subwords, SubwordNmtModel) else SENTENCEPIECE,
            spaced,
            all_tag_indices.union(manifest.lemma_indices).difference(side_tags, lemmas),
            lossless=True,
            scheme=tags.scheme,
            lemmas=lemmas,
        )

    @classmethod
    def from_label_set(cls, manifest: Manifest, name: str) -> Vocabulary:
        """Return the vocabulary of the label set `name`."""
        labels = dict(enumerate(manifest.label_sets[name], len(SPECIAL_SYMBOLS)))
        return cls(manifest.get_label_symbols(name), labels, LABELS, lossless=True)

    @classmethod
    def from_pattern(
        cls, symbols: Sequence[str], pattern: str | None, subword_format: str | None
    ) -> Vocabulary:
        """Return the vocabulary of another tool's data-bin. `pattern` matches whole tag symbols."""
        try:
            matcher = re.compile(pattern or "(?!)")
        except re.error as error:
            raise InputError(f"--tag-pattern is not a regular expression: {error}") from None
        tags = {}
        for index, symbol in list(enumerate(symbols))[len(SPECIAL_SYMBOLS) :]:
            if match := matcher.fullmatch(symbol):
                pos = match.groupdict().get("pos")
                features = symbol[match.end("pos") :].strip("_>") if pos else None
                tags[index] = Tag(pos or symbol, features or None)
        subword_format = SUBWORD_NMT if subword_format in ("@@", "@@ ") else subword_format
        return cls(list(symbols), tags, subword_format, has_pos="pos" in matcher.groupindex)

    @cached_property
    def pieces(self) -> list[int]:
        """The indices of the symbols that can be part of a word."""
        first = len(SPECIAL_SYMBOLS) - (not self.lossless)
        return [
            index
            for index in range(first, len(self.symbols))
            if self.symbols[index] not in self._tag_symbols
            and (self.lossless or not _PADDING_SYMBOL.fullmatch(self.symbols[index]))
        ]

    @cached_property
    def _tag_symbols(self) -> frozenset[str]:
        return frozenset(
            self.symbols[index] for index in chain(self.tags, self.lemmas, self.other_tags)
        )

    def count_characters(self, tokens: np.ndarray) -> int:
        """Return the characters of the pieces among `tokens`, with one space for each word.

        A byte piece counts as one character.
        """
        return int(self._character_counts[tokens].sum())

    @cached_property
    def _character_counts(self) -> np.ndarray:
        counts = np.zeros(len(self.symbols), dtype=np.int64)
        for index in self.pieces:
            piece = self.symbols[index]
            if self.subword_format != SENTENCEPIECE:
                piece = f"{piece} ".removesuffix(f"{CONTINUATION_MARK} ")
            counts[index] = 1 if piece in BYTE_OF_PIECE else len(piece)
        return counts

    def get_symbols(self, tokens: Iterable[int]) -> list[str]:
        """Return the symbols of the indices `tokens`, without BOS, padding and EOS."""
        return [self.symbols[token] for token in tokens if token not in (BOS, PAD, EOS)]

    def join(self, symbols: Iterable[str]) -> str:
        """Return the plain text of `symbols` or, for a label set, the labels."""
        if self.subword_format == LABELS:
            return " ".join(symbols)
        return self.scheme.decode_text(symbols, self._tag_symbols, self._join_pieces)

    def decode_text(self, tokens: Iterable[int]) -> str:
        """Return the plain text of the indices `tokens`."""
        return self.join(self.get_symbols(tokens))

    def decode_words(self, tokens: Iterable[int]) -> list[tuple[int, str]]:
        """Return the tag index and form of each word in `tokens`. Only tags delimit words."""
        return self.scheme.decode_words(tokens, self.tags, self.decode_text)

    def list_piece_splits(self, piece: str) -> list[tuple[str, str]]:
        """Return each pair of symbols that spells `piece`, in the dictionary or not."""
        marker = CONTINUATION_MARK if self.subword_format == SUBWORD_NMT else ""
        text = piece.removesuffix(marker)
        if text in BYTE_OF_PIECE:
            return []
        return [(piece[:cut] + marker, piece[cut:]) for cut in range(1, len(text))]

    def _join_pieces(self, pieces: list[str]) -> str:
        if self.subword_format == SENTENCEPIECE:
            return join_pieces(pieces)
        if self.lossless:
            return join_bpe_pieces(pieces)
        from fairseq.data.data_utils import post_process

        return post_process(" ".join(pieces), self.subword_format)
