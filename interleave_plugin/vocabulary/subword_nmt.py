"""Lossless segmentation of tokenised text with a user's subword-nmt or fastBPE codes."""

from __future__ import annotations

import io
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from subword_nmt.apply_bpe import BPE

from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, make_line_error, read_lines
from interleave_plugin.vocabulary.subwords import (
    BYTE_OF_PIECE,
    BYTE_PIECES,
    UNSAFE_PIECE,
    SubwordModel,
    encode_as_bytes,
)

CONTINUATION_MARK = "@@"
_END_OF_WORD = "</w>"
_VERSION_LINES = ("#version: 0.1", "#version: 0.2")


class SubwordNmtModel(SubwordModel):
    """Gives the pieces of `subword-nmt apply-bpe`, and byte pieces for unknown characters.

    Args:
        codes: The text of a codes file, with its version line.
        characters: The characters of the training text, which the codes need not contain.
    """

    is_pretokenized = True

    def __init__(self, codes: str, characters: str = "") -> None:
        self.codes, self.characters = codes, characters
        self._bpe = BPE(io.StringIO(codes))
        self.pieces = list(dict.fromkeys(self._list_pieces()))
        self.size = len(self.pieces)
        self._piece_set = frozenset(self.pieces)
        self.split = lru_cache(maxsize=1 << 17)(self._split)

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return SubwordNmtModel, (self.codes, self.characters)

    @classmethod
    def load(cls, path: PathLike) -> SubwordNmtModel:
        """Read the codes at `path`. fastBPE's third column, a count, is ignored."""
        version_line, merges = None, []
        for line_number, line in read_lines(path):
            units = line.strip(" ").split(" ")
            if line_number == 1 and line.strip() in _VERSION_LINES:
                version_line = line.strip()
            elif len(units) == 2 or (len(units) == 3 and units[2].isdecimal()):
                # fastBPE has no version line, and marks the end of a word as version 0.2 does.
                version_line = version_line or _VERSION_LINES[len(units) == 3]
                merges.append(units[:2])
            elif line.strip():
                message = "not BPE codes: expected two subword units separated by a space"
                raise make_line_error(path, line_number, message)
        if not any(right.endswith(_END_OF_WORD) for _, right in merges):
            raise InputError(f"{path}: not BPE codes: no merge ends in {_END_OF_WORD}")
        # Only version 0.1 merges the end of the word as a unit of its own.
        if all(right != _END_OF_WORD for _, right in merges):
            version_line = _VERSION_LINES[1]
        return cls("\n".join([str(version_line), *map(" ".join, merges)]) + "\n")

    def add_characters(self, tokens: Iterable[str]) -> SubwordNmtModel:
        """Return a model that also has a piece for each character of `tokens`."""
        return SubwordNmtModel(self.codes, "".join(sorted(set(chain(self.characters, *tokens)))))

    def save(self, directory: PathLike) -> None:
        Path(directory, "bpe.codes").write_bytes(self.codes.encode())

    def to_dict(self) -> dict[str, Any]:
        return {"bpe_codes": self.codes, "bpe_characters": self.characters}

    def _list_pieces(self) -> Iterable[str]:
        """Yield every piece that the codes can give: characters, merges in order, then bytes."""
        merged = [
            "".join(pair) for pair in sorted(self._bpe.bpe_codes, key=self._bpe.bpe_codes.get)
        ]
        texts = [unit.removesuffix(_END_OF_WORD) for unit in merged]
        for character in sorted(set(chain(self.characters, *texts))):
            if not character.isspace():
                yield from (character + CONTINUATION_MARK, character)
        # In version 0.1, the end of the word is a unit of its own, which may stay unmerged.
        may_end_unmarked = self._bpe.version == (0, 1)
        for unit, text in zip(merged, texts):
            if text and not UNSAFE_PIECE.fullmatch(text):
                if unit == text:
                    yield text + CONTINUATION_MARK
                if (unit != text or may_end_unmarked) and not text.endswith(CONTINUATION_MARK):
                    yield text
        for piece in BYTE_PIECES:
            yield from (piece + CONTINUATION_MARK, piece)

    def _split(self, text: str) -> tuple[str, ...]:
        pieces: list[str] = []
        for token in text.split():
            token_pieces = self._bpe.segment_tokens([token])
            if join_bpe_pieces(token_pieces) != token or not self._piece_set.issuperset(
                token_pieces
            ):
                token_pieces = self._split_unknown_pieces(token, token_pieces)
            pieces += token_pieces
        # subword-nmt's own cache is unbounded.
        self._bpe.cache.clear()
        return tuple(pieces)

    def _split_unknown_pieces(self, token: str, pieces: list[str]) -> list[str]:
        """Replace the pieces of `token` that are not in the dictionary by characters or bytes."""
        texts = [piece.removesuffix(CONTINUATION_MARK) for piece in pieces[:-1]] + pieces[-1:]
        if "".join(texts) != token:
            pieces = texts = list(token)
        units: list[str] = []
        for piece, text in zip(pieces, texts):
            is_ambiguous = UNSAFE_PIECE.fullmatch(text) or text.endswith(CONTINUATION_MARK)
            if piece in self._piece_set and not is_ambiguous:
                units.append(text)
                continue
            for character in text:
                units += [character] if character in self._piece_set else encode_as_bytes(character)
        return [unit + CONTINUATION_MARK for unit in units[:-1]] + units[-1:]


def join_bpe_pieces(pieces: Iterable[str]) -> str:
    """Return the tokenised text of subword-nmt `pieces`, byte pieces included."""
    encoded = bytearray()
    for piece in pieces:
        text = piece.removesuffix(CONTINUATION_MARK)
        encoded += bytes([BYTE_OF_PIECE[text]]) if text in BYTE_OF_PIECE else text.encode()
        if text == piece:
            encoded += b" "
    return " ".join(encoded.decode("utf-8", errors="replace").split())
