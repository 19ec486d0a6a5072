"""Plain text to symbols and back, as the replacement of fairseq's `--bpe`."""

from __future__ import annotations

from typing import Any

from interleave_plugin.corpus.sentence import clean_text
from interleave_plugin.corpus.source_encoding import SourceEncoder
from interleave_plugin.data.dictionaries import Symbols


class Codec:
    """Has the `encode` and `decode` methods of fairseq's BPE and tokenizer classes.

    Args:
        inner: the user's `--bpe` or detokenizer, which is applied to text without tags.
        encoder: for prepared data; it replaces `inner` in `encode`.
        encodes_phrases: whether `encode` receives the target phrases of `--constraints`, which
            get no tags, and not source sentences.
    """

    def __init__(
        self, inner: Any = None, encoder: SourceEncoder | None = None, encodes_phrases: bool = False
    ) -> None:
        self.inner, self.encoder, self.encodes_phrases = inner, encoder, encodes_phrases

    def encode(self, text: str) -> str:
        """Return the symbols of `text`, separated by spaces."""
        if self.encoder is None:
            return text if self.inner is None else self.inner.encode(text)
        if self.encodes_phrases:
            split = self.encoder.manifest.subwords.split
            tokens = clean_text(text).split()
            return " ".join(piece for token in tokens for piece in split(" " + token))
        return " ".join(self.encoder.encode_symbols(*self.encoder.parse_lines([text])))

    def decode(self, symbols: Symbols) -> str:
        """Return the plain text of the result of `SideDictionary.string`."""
        return symbols.text if self.inner is None else self.inner.decode(symbols.text)
