"""Which tagger and model made an annotation. CoNLL-U files, data-bins and checkpoints store it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

_COMMENT = re.compile(r"#\s*tagger\s*=\s*(\{.*\})\s*")


@dataclass(frozen=True)
class TaggerRecord:
    """Identifies a tagger well enough to load it again, or to name it in an error."""

    name: str
    """`stanza`, `spacy`, `trained` (by `train-tagger`), `checkpoint`, or `spaces` for none."""
    model: str | None = None
    """A package name or, for a local model, the last component of `path`."""
    path: str | None = None
    """The location of a local model, as `abbreviate_path` returns it."""
    checksum: str | None = None
    """A digest of a trained tagger or a checkpoint, which detects retraining at the same path."""
    pretokenized: bool = False

    def describe(self) -> str:
        """Return the tagger's name for messages, such as `spacy (de_core_news_sm)`."""
        kind = {"trained": "a trained tagger", "checkpoint": "a checkpoint"}.get(self.name)
        details = [self.path or self.model, "pretokenized" if self.pretokenized else None]
        suffix = f" ({', '.join(filter(None, details))})" if any(details) else ""
        return (kind or self.name) + suffix

    def is_same_tagger(self, other: TaggerRecord) -> bool:
        """Whether `other` gives the same annotation. A local model may have been moved."""
        return self._get_identity() == other._get_identity()

    def _get_identity(self) -> tuple[str, str | None, bool]:
        return self.name, self.checksum or self.model, self.pretokenized

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, as JSON values."""
        return {key: value for key, value in asdict(self).items() if value}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> TaggerRecord:
        """Invert `to_dict`, ignoring unknown keys. Raises `ValueError` for an invalid record."""
        values = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        if "name" not in values or not all(
            isinstance(value, bool if key == "pretokenized" else str)
            for key, value in values.items()
        ):
            raise ValueError(f"invalid tagger record: {stored!r}")
        return cls(**values)

    def to_comment(self) -> str:
        """Return a CoNLL-U comment line, without a line end."""
        return f"# tagger = {json.dumps(self.to_dict())}"

    @staticmethod
    def from_comment(line: str) -> TaggerRecord | None:
        """Invert `to_comment`. Any other `line`, another tool's comment included, gives None."""
        match = _COMMENT.fullmatch(line)
        return _parse_record(match[1]) if match else None


@lru_cache(maxsize=64)
def _parse_record(text: str) -> TaggerRecord | None:
    try:
        return TaggerRecord.from_dict(json.loads(text))
    except (ValueError, RecursionError):
        return None


def abbreviate_path(path: str | os.PathLike[str]) -> str:
    """Return the absolute `path` with `~` for the home directory, which holds the user's name."""
    resolved, home = Path(path).resolve(), Path(os.path.expanduser("~")).resolve()
    if home != home.parent and resolved.is_relative_to(home):
        return str("~" / resolved.relative_to(home))
    return str(resolved)
