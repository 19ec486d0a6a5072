"""A language-independent tokenizer, for a tagger that has none of its own."""

from __future__ import annotations

import regex

from interleave_plugin.corpus.tagging.spans import Span, repair_spans

_TOKEN = regex.compile(
    r"""
    (?:https?://|www\.) [^ ]* [\w/]        # URL
    | \w [\w.+-]{0,63} @ \w [\w.-]* \w     # e-mail address
    | (?:\p{L}\.){2,}                      # abbreviation: e.g., U.S.
    | \d+ (?:[.,:/]\d+)+                   # number, time or date
    | \w+ (?:['’]\w+)*                     # word; a contraction is one multi-word token
    | [.!?]+ | -+
    | (?!\ ) \X                            # any other grapheme cluster
    """,
    regex.VERBOSE,
)


def tokenize_by_rules(text: str) -> list[Span]:
    """Return the token spans of the normalised `text`, in a script that uses spaces."""
    return repair_spans(text, (match.span() for match in _TOKEN.finditer(text)))
