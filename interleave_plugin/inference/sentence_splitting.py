"""Splits a paragraph into sentences, with the `sentencex` library, and joins their translations."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate

import sentencex

from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.inference import SPLIT_MODES
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.word import Word

# The threshold of `auto` for a manifest without length statistics.
_FALLBACK_SOURCE_PIECES = 50
# The library relies on capital letters. Tokenised text has this instead: a free-standing stop.
_TOKENIZED_BOUNDARY = re.compile(r"(?<=\w [.?!] )(?=\w)")


class SentenceSplitter:
    """Splits the source lines of the model that `manifest` describes.

    `mode` is "always", "never", or "auto" for lines longer than the training sentences.
    """

    def __init__(self, manifest: Manifest, mode: str) -> None:
        if mode not in SPLIT_MODES:
            raise InputError(f"--split-sentences must be one of {', '.join(SPLIT_MODES)}")
        self.manifest, self.mode = manifest, mode
        statistics = manifest.length_statistics
        self.max_pieces = statistics.max_source_pieces if statistics else _FALLBACK_SOURCE_PIECES

    def split_line(self, line: Sentence) -> list[Sentence]:
        """Return the sentences of `line`, at least one. Given words stay with their sentence."""
        if self.mode == "never" or len(texts := self._split_text(line.text)) < 2:
            return [line]
        if self.mode == "auto" and self._count_pieces(line.text) <= self.max_pieces:
            return [line]
        if line.words is None:
            return [Sentence(text, None, line.line) for text in texts]
        return [Sentence.from_words(words, line.line) for words in _group_words(line.words, texts)]

    def _split_text(self, text: str) -> list[str]:
        parts = list(sentencex.segment(self.manifest.source_lang.lower(), text))
        if text.islower():
            parts = [piece for part in parts for piece in _TOKENIZED_BOUNDARY.split(part)]
        # Cut `text` itself, so that no character is lost whatever the library strips.
        starts, position = [0], 0
        for part in map(str.strip, parts):
            if (position := text.find(part, position)) < 0:
                break
            # Punctuation alone is no sentence.
            if _has_word(part) and _has_word(text[starts[-1] : position]):
                starts.append(position)
            position += len(part)
        return [text[start:end].strip() for start, end in zip(starts, [*starts[1:], None])]

    def _count_pieces(self, text: str) -> int:
        return sum(len(self.manifest.subwords.split(" " + token)) for token in text.split())


def join_sentences(texts: Iterable[str]) -> str:
    """Join with spaces, except after a full-width character such as the Chinese full stop."""
    return "".join(
        text if unicodedata.east_asian_width(text[-1]) in "WF" else text + " "
        for text in filter(None, texts)
    ).rstrip(" ")


def _has_word(text: str) -> bool:
    return any(map(str.isalnum, text))


def _group_words(words: Sequence[Word], texts: list[str]) -> list[Sequence[Word]]:
    """Cut `words` wherever one of `texts` ends at the end of a word."""

    def get_offsets(strings: Iterable[str]) -> list[int]:
        return list(accumulate(len(string.replace(" ", "")) for string in strings))

    boundaries = set(get_offsets(texts))
    offsets = get_offsets(word.form for word in words[:-1])
    cuts = [index for index, offset in enumerate(offsets, 1) if offset in boundaries]
    return [words[start:end] for start, end in zip([0, *cuts], [*cuts, None])]
