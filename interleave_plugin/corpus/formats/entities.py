"""Named entities from CoNLL-U, or from column files such as GermEval and CoNLL-2003."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from interleave_plugin.corpus.formats.columns import (
    ENTITY_LABEL,
    Columns,
    LabelType,
    is_majority,
    read_columns,
)
from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.readers import is_conllu
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_display_name, make_line_error
from interleave_plugin.vocabulary.word import UNSET, Word

OUTSIDE = "O"
# The phrase types of CoNLL-2000, and of the German part of CoNLL-2003.
_CHUNK_TYPES = frozenset("NP VP PP ADJP ADVP SBAR PRT CONJP INTJ LST UCP NC VC PC".split())


def read_entities(path: PathLike) -> Iterator[Sentence]:
    """Yield sentences whose words have IOB2 labels. Of nested labels, the outer one is read."""
    return _read_conllu_entities(path) if is_conllu(path) else read_columns(path, _ENTITY_LABELS)


def to_iob2(labels: Sequence[str]) -> list[str]:
    """Convert one sentence's `labels` from IOB1, IOB2, IOBES or BILOU to IOB2."""
    converted, open_type = [], None
    for label in labels:
        prefix, _, entity_type = label.partition("-")
        continues = prefix in ("I", "E", "L") and entity_type == open_type
        converted.append(
            label if label == OUTSIDE else f"{'I' if continues else 'B'}-{entity_type}"
        )
        open_type = entity_type if prefix in ("B", "I") else None
    return converted


def _read_conllu_entities(path: PathLike) -> Iterator[Sentence]:
    has_labels = False
    for sentence in read_conllu(path):
        words = sentence.words or ()
        has_labels = has_labels or any(word.entity != UNSET for word in words)
        labels = [OUTSIDE if word.entity == UNSET else word.entity for word in words]
        for label in labels:
            if not ENTITY_LABEL.fullmatch(label):
                message = f"{label!r} in this sentence is not {_ENTITY_LABELS.examples}"
                raise make_line_error(path, sentence.line, message)
        yield sentence._replace(
            words=[word._replace(entity=label) for word, label in zip(words, to_iob2(labels))]
        )
    if not has_labels:
        raise InputError(
            f"{get_display_name(path)}: has no entity labels: "
            "expected NER=B-PER or the like in MISC, or a column NER in global.columns"
        )


def _find_entity_columns(columns: Columns) -> list[int]:
    """Return the label columns that are not chunks, and not nested in another column."""
    entity_rows = {}
    for index, values in columns.items():
        types = [value[2:] for value in values if value != OUTSIDE]
        is_chunks = is_majority((name in _CHUNK_TYPES for name in types), 0.9)
        if is_majority(map(ENTITY_LABEL.fullmatch, values), 0.4) and not is_chunks:
            entity_rows[index] = {row for row, value in enumerate(values) if value != OUTSIDE}

    def is_redundant(inner: int, outer: int) -> bool:
        if columns[inner] == columns[outer]:
            return outer < inner
        inner_rows, outer_rows = entity_rows[inner], entity_rows[outer]
        # Real corpora have a few inner labels outside any outer one.
        uncovered_count = len(inner_rows - outer_rows)
        return len(inner_rows) < len(outer_rows) and uncovered_count <= 0.05 * len(inner_rows)

    return [
        index
        for index in entity_rows
        if not any(is_redundant(index, other) for other in entity_rows)
    ]


def _make_words(forms: list[str], labels: list[str]) -> list[Word]:
    return [Word(form, entity=label) for form, label in zip(forms, to_iob2(labels))]


_ENTITY_LABELS = LabelType(
    column_name="NER",
    description="entity label",
    examples="an entity label such as O, B-PER or I-PER",
    pattern=ENTITY_LABEL,
    find_columns=_find_entity_columns,
    make_words=_make_words,
)
