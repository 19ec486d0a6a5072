"""Equivalence of strings that differ only in case or typography."""

from __future__ import annotations

# Each replacement is one character, because the report's search maps match offsets back to text.
ASCII_PUNCTUATION = {
    **dict.fromkeys("‘’‚‛‹›′´`ʼ", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("‐‑‒–—―−", "-"),
}
_TRANSLATION_TABLE = str.maketrans({**ASCII_PUNCTUATION, "…": "..."})


def normalize_typography(text: str) -> str:
    """Return `text` in lower case, with ASCII quotation marks, dashes and ellipses."""
    return text.translate(_TRANSLATION_TABLE).lower()
