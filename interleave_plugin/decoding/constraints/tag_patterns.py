"""The format of `--force-tags`: for each sentence, a line of whole, partial or wildcard tags."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from interleave_plugin.decoding.constraints.rules import TagPattern
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import (
    PathLike,
    get_display_name,
    is_standard_input,
    make_line_error,
)
from interleave_plugin.vocabulary.side_vocabulary import LABELS, Vocabulary
from interleave_plugin.vocabulary.word import UNSET

Item = TypeVar("Item")
_WILDCARD = "*"
_BRACKETED = re.compile(r"<([^<>\s]+)>")
_PADDED_TAG = re.compile(r"<\s*([^<>\s]+)\s*>")
_SUGGESTION_COUNT = 3


class ForcedTags(NamedTuple):
    """A parsed file: a pattern for each sentence, or None where the line is blank."""

    patterns: list[TagPattern | None]
    path: PathLike

    def pair_with(
        self, sentences: Iterable[Item], input_path: PathLike
    ) -> Iterator[tuple[Item, TagPattern | None]]:
        """Yield each of `sentences` with its pattern. Unequal counts raise `InputError`."""
        count = 0
        for count, sentence in enumerate(sentences, 1):
            if count <= len(self.patterns):
                yield sentence, self.patterns[count - 1]
            elif is_standard_input(input_path) and sys.stdin.isatty():
                break
        # Surplus blank lines at the end of the file force nothing, and shift nothing.
        if count > len(self.patterns) or any(self.patterns[count:]):
            raise InputError(
                f"{get_display_name(self.path)} has {len(self.patterns):,} line(s) and "
                f"{get_display_name(input_path)} has {count:,} sentence(s); "
                "--force-tags needs one line for each sentence"
            )


class TagPatternParser:
    """Resolves the items of a line to sets of the tags of `vocabulary`, the output side.

    `max_word_count` is the most words that fit into the model's target positions.
    """

    def __init__(self, vocabulary: Vocabulary, max_word_count: int) -> None:
        if vocabulary.subword_format == LABELS or not vocabulary.tags:
            raise InputError("--force-tags needs a translation model with target tags")
        self.tags, self.max_word_count = vocabulary.tags, max_word_count
        self._symbols = {vocabulary.symbols[token]: token for token in self.tags}
        # Longest first, since a POS may itself contain an underscore.
        self._pos_values = sorted({tag.pos for tag in self.tags.values()}, key=len, reverse=True)
        self._cache: dict[str, frozenset[int]] = {}

    def parse_lines(self, lines: Iterable[tuple[int, str]], path: PathLike) -> ForcedTags:
        """Parse the numbered `lines` of `path`."""
        patterns = []
        for line_number, line in lines:
            try:
                patterns.append(self._parse_line(line))
            except InputError as error:
                raise make_line_error(path, line_number, str(error)) from None
        return ForcedTags(patterns, path)

    def _parse_line(self, line: str) -> TagPattern | None:
        pattern = []
        for field in _PADDED_TAG.sub(r"<\1>", line).split():
            if field in self._symbols:
                pattern.append(frozenset([self._symbols[field]]))
                continue
            pattern += map(self._resolve_item, _BRACKETED.findall(field))
            if self._is_broken_tag(_BRACKETED.sub("", field)):
                raise InputError(f"{field} lacks an angle bracket, or its tag contains a space")
        if line.strip() and not pattern:
            raise InputError("has no tag in angle brackets; an empty line forces nothing")
        if len(pattern) > self.max_word_count:
            raise InputError(
                f"has {len(pattern):,} tags, and this model's limit is {self.max_word_count:,}"
            )
        return pattern or None

    def _is_broken_tag(self, text: str) -> bool:
        """Ignoring such a field as a word would shift all later tags."""
        pos, _ = self._split_label(text.strip("<>"))
        if pos in self._pos_values and "=" in text:
            return True
        is_tag_like = pos in (_WILDCARD, *self._pos_values) or ("=" in text[1:-2])
        return is_tag_like and (text.startswith("<") or text.endswith(">"))

    def _resolve_item(self, label: str) -> frozenset[int]:
        if label not in self._cache:
            self._cache[label] = frozenset(self._find_matches(label))
        if not self._cache[label]:
            nearest = ", ".join(f"<{other}>" for other in self._find_nearest_labels(label))
            raise InputError(f"<{label}> matches no tag seen in training; the nearest: {nearest}")
        return self._cache[label]

    def _find_matches(self, label: str) -> list[int]:
        """A whole tag matches itself alone; anything else, all tags that have its parts."""
        if (token := self._symbols.get(f"<{label}>")) is not None:
            return [token]
        pos, features = self._split_label(label)
        matches = [
            token
            for token, tag in self.tags.items()
            if pos in (_WILDCARD, tag.pos) and features.issubset(tag.feature_list)
        ]
        whole = [token for token in matches if len(self.tags[token].feature_list) == len(features)]
        return whole if whole and features and pos != _WILDCARD else matches

    def _split_label(self, label: str) -> tuple[str, set[str]]:
        known = (pos for pos in self._pos_values if f"{label}_".startswith(f"{pos}_"))
        pos = next(known, label.partition("_")[0])
        return pos, set(label[len(pos) + 1 :].split("|")) - {"", UNSET}

    def _find_nearest_labels(self, label: str) -> list[str]:
        pos, _ = self._split_label(label)
        if pos not in (_WILDCARD, *self._pos_values):
            return difflib.get_close_matches(pos.upper(), self._pos_values, _SUGGESTION_COUNT, 0)
        labels = [tag.label for tag in self.tags.values() if pos in (_WILDCARD, tag.pos)]
        return difflib.get_close_matches(label, labels, _SUGGESTION_COUNT, 0)
