"""Which piece may follow which within a word, as transitions between a few states.

A piece is reduced to its pattern: a byte string in which each run of ordinary characters is `x`.
Spaces and the bytes of sentencepiece's byte fallback stay as they are.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

from interleave_plugin.vocabulary.side_vocabulary import SENTENCEPIECE, SUBWORD_NMT
from interleave_plugin.vocabulary.subwords import BYTE_OF_PIECE, SPACE_MARK

PLAIN_PATTERN = b"x"
# The two patterns of subword-nmt: a piece that ends in `@@`, and the last piece of a word.
_NON_FINAL_PATTERN, _FINAL_PATTERN = b"@", b"$"
_SPACE_BYTE = ord(" ")
_NON_SPACE_RUN = re.compile("[^ ]+")

# Control characters, and the white space that detokenisation would turn into a plain space.
_FORBIDDEN_CHARACTERS = {
    chr(code) for code in range(0x3001) if code < 0x20 or 0x7F <= code < 0xA0 or chr(code).isspace()
} - {" "}
# UTF-8 prefixes that not every continuation byte may follow.
_RESTRICTED_PREFIXES = {b"\xe0", b"\xed", b"\xf0", b"\xf4"} | {
    encoded[:length]
    for encoded in map(str.encode, _FORBIDDEN_CHARACTERS)
    for length in range(1, len(encoded))
}
# All other prefixes that lack the same number of bytes are equivalent, and share one state.
_CANONICAL_PREFIX_BY_MISSING_BYTES = {1: b"\xc3", 2: b"\xe4", 3: b"\xf1"}


class WordPosition(Enum):
    BETWEEN_WORDS = auto()
    AFTER_TAG = auto()
    AFTER_SPACE = auto()
    IN_WORD = auto()
    UNTAGGED = auto()


class WordState(NamedTuple):
    position: WordPosition
    allows_spaces: bool = False
    """Whether the current word may contain a space, as `10 000` does."""
    pending_bytes: bytes = b""
    """The UTF-8 prefix of a character whose remaining bytes must come next."""

    @property
    def is_complete(self) -> bool:
        """Whether a tag or EOS may come next."""
        needs_piece = self.position in (WordPosition.AFTER_TAG, WordPosition.AFTER_SPACE)
        return not needs_piece and not self.pending_bytes


def classify_subword(piece: str, subword_format: str | None) -> bytes | None:
    """Return the pattern of `piece`, or None if the search must never emit it."""
    if subword_format == SUBWORD_NMT:
        return _NON_FINAL_PATTERN if piece.endswith("@@") else _FINAL_PATTERN
    if subword_format != SENTENCEPIECE:
        return PLAIN_PATTERN
    if (byte := BYTE_OF_PIECE.get(piece)) is not None and byte >= 0x80:
        return bytes([byte])
    text = piece.replace(SPACE_MARK, " ") if byte is None else chr(byte)
    if not _FORBIDDEN_CHARACTERS.isdisjoint(text):
        return None
    return _NON_SPACE_RUN.sub(PLAIN_PATTERN.decode(), text).encode()


def get_next_state(state: WordState, pattern: bytes | None) -> WordState | None:
    """Return the state after a piece with `pattern`, or None if `state` does not allow it."""
    if pattern is None or state.position is WordPosition.BETWEEN_WORDS:
        return None
    position, pending_bytes = state.position, state.pending_bytes
    if pattern in (_NON_FINAL_PATTERN, _FINAL_PATTERN):
        if position is WordPosition.UNTAGGED:
            return state
        is_final = pattern == _FINAL_PATTERN
        return WordState(WordPosition.BETWEEN_WORDS if is_final else WordPosition.AFTER_TAG)
    for byte in pattern:
        if (extended := _append_byte(pending_bytes, byte)) is None:
            return None
        pending_bytes = extended
        if position is WordPosition.UNTAGGED:
            continue
        is_inner_space = position is WordPosition.IN_WORD and state.allows_spaces
        if byte != _SPACE_BYTE:
            position = WordPosition.IN_WORD
        elif position is WordPosition.AFTER_TAG or is_inner_space:
            position = WordPosition.AFTER_SPACE
        else:
            return None
    return WordState(position, state.allows_spaces, pending_bytes)


def _append_byte(pending_bytes: bytes, byte: int) -> bytes | None:
    """Return the pending bytes after `byte`; None for invalid UTF-8 or a forbidden character."""
    prefix = pending_bytes + bytes([byte])
    character_length = 1 + sum(prefix[0] >= lead_byte for lead_byte in (0xC0, 0xE0, 0xF0))
    missing_count = character_length - len(prefix)
    # The continuation bytes that a lead byte allows always include 0x80 or 0xBF.
    if not any(_is_valid_utf8(prefix + fill * missing_count) for fill in (b"\x80", b"\xbf")):
        return None
    if not missing_count:
        return None if prefix.decode() in _FORBIDDEN_CHARACTERS else b""
    if prefix in _RESTRICTED_PREFIXES:
        return prefix
    return _CANONICAL_PREFIX_BY_MISSING_BYTES[missing_count]


def _is_valid_utf8(encoded: bytes) -> bool:
    return encoded.decode(errors="ignore").encode() == encoded
