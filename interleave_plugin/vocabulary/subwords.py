"""Lossless subword segmentation, on top of any sentencepiece model."""

from __future__ import annotations

import base64
import io
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any

import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike

SPACE_MARK = "\u2581"
SENTENCEPIECE_FILE = "sentencepiece.model"
BYTE_PIECES = [f"<0x{value:02X}>" for value in range(256)]
BYTE_OF_PIECE = {piece: value for value, piece in enumerate(BYTE_PIECES)}
# Such a piece could be taken for a tag or a special symbol, or would break a dictionary file.
UNSAFE_PIECE = re.compile(r"<.+>|.*\s.*", re.DOTALL)


class SubwordModel(ABC):
    """Splits text into dictionary symbols from which every character can be restored."""

    is_pretokenized = False
    """Whether the model reads and writes tokenised text, in which every word is a token."""
    pieces: list[str]
    """Every symbol that `split` can return."""
    size: int
    split: Callable[[str], tuple[str, ...]]
    """Returns the pieces of one token, which includes its preceding space."""

    @abstractmethod
    def save(self, directory: PathLike) -> None:
        """Write a copy of the model into `directory`, for other tools."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the model's entries in the manifest."""


class SentencePieceModel(SubwordModel):
    """The serialised sentencepiece `model`, without its normalisation and with byte fallback."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        proto = sentencepiece_model_pb2.ModelProto.FromString(model)
        proto.normalizer_spec.Clear()
        proto.normalizer_spec.add_dummy_prefix = False
        proto.normalizer_spec.remove_extra_whitespaces = False
        self._processor = sentencepiece.SentencePieceProcessor(
            model_proto=proto.SerializeToString()
        )
        self.size = len(proto.pieces)
        usable = [p.piece for p in proto.pieces if p.type in (p.NORMAL, p.USER_DEFINED)]
        self.pieces = [piece for piece in usable if not UNSAFE_PIECE.fullmatch(piece)]
        self.pieces += BYTE_PIECES
        self._piece_set = frozenset(self.pieces)
        self.split = lru_cache(maxsize=1 << 17)(self._split)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return SentencePieceModel, (self.model,)

    @classmethod
    def load(cls, path: PathLike) -> SentencePieceModel:
        """Read the sentencepiece model at `path`."""
        try:
            model = cls(Path(path).read_bytes())
        except (DecodeError, RuntimeError, ValueError):
            raise InputError(f"{path}: not a sentencepiece model") from None
        trainer_spec = sentencepiece_model_pb2.ModelProto.FromString(model.model).trainer_spec
        if trainer_spec.treat_whitespace_as_suffix:
            raise InputError(
                f"{path}: was trained with treat_whitespace_as_suffix, and only pieces that start "
                f"with {SPACE_MARK} are supported; train it without, or use --vocab-size"
            )
        return model

    @classmethod
    def train(cls, token_counts: Mapping[str, int], size: int) -> SentencePieceModel:
        """Learn BPE with up to `size` pieces from the counts of space-separated tokens."""
        minimum_size = len(set("".join(token_counts)) | {SPACE_MARK}) + len(BYTE_PIECES) + 3
        if size < minimum_size:
            raise InputError(f"--vocab-size {size} is too small: this corpus needs {minimum_size}")
        model = io.BytesIO()
        with tempfile.TemporaryDirectory() as directory:
            counts_path = Path(directory, "counts.tsv")
            rows = (f"{token}\t{count}\n" for token, count in sorted(token_counts.items()))
            counts_path.write_text("".join(rows), encoding="utf-8")
            sentencepiece.SentencePieceTrainer.train(
                input=[str(counts_path)],
                input_format="tsv",
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                byte_fallback=True,
                normalization_rule_name="identity",
                minloglevel=2,
            )
        proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
        # Without the temporary path, the same corpus always gives the same bytes.
        proto.trainer_spec.ClearField("input")
        return cls(proto.SerializeToString())

    def trim(self, tokens: Iterable[str]) -> SentencePieceModel:
        """Return a model that segments `tokens` as this one does, without the unused pieces.

        Every character of `tokens` stays a piece, so other text is split into smaller pieces.
        """
        proto = sentencepiece_model_pb2.ModelProto.FromString(self.model)
        used_pieces = {
            piece
            for token in tokens
            for part in token.split(SPACE_MARK)
            for piece in self._processor.encode(part, out_type=str)
        }
        kept_pieces = used_pieces.union(SPACE_MARK, *used_pieces)
        if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
            # BPE reaches a piece only through the intermediate merges, which are its substrings.
            kept_pieces.update(
                piece[start:end]
                for piece in used_pieces & self._piece_set
                for start, end in combinations(range(len(piece) + 1), 2)
            )
        trimmed = sentencepiece_model_pb2.ModelProto(
            pieces=[p for p in proto.pieces if p.type != p.NORMAL or p.piece in kept_pieces],
            trainer_spec=proto.trainer_spec,
            normalizer_spec=proto.normalizer_spec,
        )
        trimmed.trainer_spec.vocab_size = len(trimmed.pieces)
        return SentencePieceModel(trimmed.SerializeToString())

    def save(self, directory: PathLike) -> None:
        Path(directory, SENTENCEPIECE_FILE).write_bytes(self.model)

    def to_dict(self) -> dict[str, Any]:
        return {"sentencepiece_model": base64.b64encode(self.model).decode()}

    def _split(self, text: str) -> tuple[str, ...]:
        pieces: list[str] = []
        for index, part in enumerate(text.split(SPACE_MARK)):
            if index:
                pieces += encode_as_bytes(SPACE_MARK)
            for piece in self._processor.encode(part, out_type=str):
                is_known = piece in self._piece_set
                pieces += [piece] if is_known else encode_as_bytes(piece.replace(SPACE_MARK, " "))
        # A user's own model may have pieces that decode to other text.
        return tuple(pieces if _decode_pieces(pieces) == text else encode_as_bytes(text))


def join_pieces(pieces: Iterable[str]) -> str:
    """Return the text of sentencepiece `pieces`, with white space collapsed."""
    return " ".join(_decode_pieces(pieces).split())


def _decode_pieces(pieces: Iterable[str]) -> str:
    return b"".join(map(_decode_piece, pieces)).decode("utf-8", errors="replace")


@lru_cache(maxsize=1 << 17)
def _decode_piece(piece: str) -> bytes:
    if piece in BYTE_OF_PIECE:
        return bytes([BYTE_OF_PIECE[piece]])
    return piece.replace(SPACE_MARK, " ").encode()


def encode_as_bytes(text: str) -> list[str]:
    """Return a byte piece for each UTF-8 byte of `text`."""
    return [BYTE_PIECES[value] for value in text.encode()]
