"""Detection of tags and subword pieces that remain in text.

Real text may contain `<NOUN>` or `▁`, so a single marker proves nothing. A line is flagged if it
has the structure of a model's output and the same sentence of the reference has no such marker.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from interleave_plugin.analysis.systems import Document
from interleave_plugin.corpus.sentence import Sentence, clean_text
from interleave_plugin.io.lines import make_line_error

logger = logging.getLogger(__name__)

_POS = "(?:ADJ|ADP|ADV|AUX|CCONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SCONJ|SYM|VERB|X|DUM)"
_TAG = rf"<{_POS}(?:\+{_POS})*(?:_[^\s<>]+)?>"


class _Markup(NamedTuple):
    """`marker_pattern` matches one marker, and `line_pattern` a line that is encoded with them."""

    name: str
    marker_pattern: re.Pattern[str]
    line_pattern: re.Pattern[str]
    remove: Callable[[str], str]


def _join_sentencepiece(text: str) -> str:
    # That module imports sentencepiece and protobuf, which scoring does not otherwise need.
    from interleave_plugin.vocabulary.subwords import join_pieces

    return join_pieces(text.split())


_MARKUP_TYPES = [
    _Markup(
        "tags",
        re.compile(_TAG),
        re.compile(rf"^{_TAG}(?:.*{_TAG}| ▁?\S+$)"),
        lambda text: re.sub(_TAG, "", text),
    ),
    _Markup(
        "subword pieces",
        re.compile(r"▁\w*"),
        re.compile(r"^▁(?:.* ▁|\w+(?: \S+)?$)"),
        _join_sentencepiece,
    ),
    _Markup(
        "subword pieces",
        re.compile(r"@@(?= |$)"),
        re.compile(r"\w@@ \w"),
        lambda text: re.sub(r"@@(?: |$)", "", text),
    ),
]


def reject_residual_markup(references: Sequence[Document], hypotheses: Sequence[Document]) -> None:
    """Raise `InputError` for the first file that still holds tags or pieces."""
    for markup in _MARKUP_TYPES:
        allowed_indices = {
            index for reference in references for index in _find_marked_sentences(reference, markup)
        }
        for document in (*hypotheses, *references):
            _check_document(document, markup, allowed_indices)


def remove_markup(document: Document) -> Document:
    """Return `document` without each type of markup that a third or more of its lines have."""
    for markup in _MARKUP_TYPES:
        marked_count = len(_find_marked_sentences(document, markup))
        is_encoded = any(map(markup.line_pattern.search, document.texts))
        if is_encoded and 3 * marked_count >= sum(map(bool, document.texts)):
            sentences = [
                sentence._replace(text=clean_text(markup.remove(sentence.text)))
                for sentence in document.sentences
            ]
            document = document._replace(sentences=sentences)
    return document


def _find_marked_sentences(document: Document, markup: _Markup) -> dict[int, Sentence]:
    return {
        index: sentence
        for index, sentence in enumerate(document.sentences)
        if markup.marker_pattern.search(sentence.text)
    }


def _check_document(document: Document, markup: _Markup, allowed_indices: set[int]) -> None:
    marked = _find_marked_sentences(document, markup)
    unexpected_indices = [index for index in marked if index not in allowed_indices]
    flagged_indices = [index for index in marked if markup.line_pattern.search(marked[index].text)]
    half_count = sum(map(bool, document.texts)) / 2
    # Tags on both sides inflate a score, so the reference exempts only a minority of the lines.
    if len(flagged_indices) <= half_count:
        flagged_indices = [index for index in flagged_indices if index not in allowed_indices]
    if not flagged_indices and len(unexpected_indices) > max(half_count, 1):
        flagged_indices = unexpected_indices
    if flagged_indices:
        sentence = marked[flagged_indices[0]]
        marker = markup.marker_pattern.findall(sentence.text)[0]
        message = (
            f"still holds {markup.name}, such as {marker!r}; give plain text, "
            "or pass --as-is if this is the real text"
        )
        raise make_line_error(document.origin, sentence.line, message)
    if unexpected_indices:
        logger.warning(
            "%s, line %d: what looks like %s is taken as text (sentences like this: %d)",
            document.origin,
            marked[unexpected_indices[0]].line,
            markup.name,
            len(unexpected_indices),
        )
