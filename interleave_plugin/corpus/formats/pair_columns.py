"""Finds the header row and the source and target columns of a table of sentence pairs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from babel import Locale, UnknownLocaleError
from babel.core import get_global

from interleave_plugin.corpus.formats.columns import is_majority
from interleave_plugin.corpus.formats.tables import Row
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_display_name

_SIDE_NAMES = ({"source", "src", "original"}, {"target", "tgt", "trg", "translation", "reference"})
# Words that may accompany a side's name in a header: "English sentence", "text_en".
_GENERIC_WORDS = {"text", "sentence", "sentences", "segment", "words", "phrase"}
# A region, as in "en-US" or "English (UK)", does not change the language.
_REGION_SUFFIX = re.compile(r"[-_][A-Z]{2}$| \(\w+\)$")
_MAX_TITLE_ROWS = 10
_IDENTIFIED_ROW_COUNT = 200
_MIN_IDENTIFIED_CHARACTERS = 200
_HINT = "choose the source and the target with --columns, as in `--columns 1 2`"


class PairColumns(NamedTuple):
    indices: tuple[int, int]
    """The 0-based source and target columns."""
    header_index: int | None
    """The header's index among the rows. Only titles and blank rows precede it."""


def find_pair_columns(
    path: PathLike, rows: list[Row], languages: Sequence[str], columns: Sequence[str] | None
) -> PairColumns:
    """Choose the two columns of `rows`, or raise `InputError` if the table is ambiguous.

    Args:
        path: The table's file, for messages.
        rows: Its rows, all of one length.
        languages: The source and target language codes, which a header may name.
        columns: The user's choice: two 1-based numbers or header names. None infers them.
    """
    first_index = next(
        (index for index, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), None
    )
    if first_index is None:
        raise InputError(
            f"{get_display_name(path)}: no row has two columns; expected a source and a target "
            "separated by a tab (or by a comma or semicolon, in a file named .csv)"
        )
    cells, body = rows[first_index].cells, rows[first_index + 1 :]
    named = [_find_named_columns(cells, languages, side) for side in (0, 1)]
    names_both_sides = all(named) and named[0] != named[1]
    is_header = first_index <= _MAX_TITLE_ROWS and (
        names_both_sides or _labels_numeric_column(cells, body)
    )
    if columns is not None:
        source, target = (_resolve_column(path, cells, column) for column in columns)
        if source == target:
            raise InputError("--columns names the same column twice")
        is_header = is_header or not all(column.isdecimal() for column in columns)
        return PairColumns((source, target), first_index if is_header else None)
    if names_both_sides and is_header:
        candidates = [*named[0], *named[1]]
    else:
        _reject_other_languages(path, cells, named, languages)
        candidates = _find_sentence_columns(body if is_header else rows)
        if is_header and any(named):
            if candidates[:1] == named[1] or candidates[1:] == named[0]:
                candidates.reverse()
        elif len(candidates) == 2:
            candidates = _order_by_language(path, body, candidates, languages)
    if len(candidates) != 2:
        listed = ", ".join(f"{index + 1} ({cells[index][:30]!r})" for index in sorted(candidates))
        raise InputError(
            f"{get_display_name(path)}: expected two columns of sentences, "
            f"found {len(candidates)}: {listed}; {_HINT}"
        )
    return PairColumns((candidates[0], candidates[1]), first_index if is_header else None)


def _resolve_column(path: PathLike, header: list[str], column: str) -> int:
    names = [cell.casefold() for cell in header]
    if column.isdecimal() and 1 <= int(column) <= len(header):
        return int(column) - 1
    if names.count(column.casefold()) == 1:
        return names.index(column.casefold())
    raise InputError(
        f"{get_display_name(path)}: --columns {column} matches no single column; "
        f"the first row has {len(header)}: {', '.join(repr(cell[:30]) for cell in header)}"
    )


def _split_words(text: str) -> frozenset[str]:
    return frozenset(re.split(r"[\s_()\[\]:/-]+", text.casefold())) - {""}


def _find_named_columns(header: list[str], languages: Sequence[str], side: int) -> list[int]:
    """Return the columns named after `languages[side]` or, failing that, after the side."""
    code_words = _split_words(languages[side])
    names = _get_language_names(languages[side], tuple(languages))
    allowed_words = _GENERIC_WORDS.union(*_SIDE_NAMES, *names, code_words)

    def is_code(cell: str) -> bool:
        return _split_words(cell) == code_words

    def is_language_name(cell: str) -> bool:
        variants = map(_split_words, (cell, _REGION_SUFFIX.sub("", cell)))
        return any(name <= words <= allowed_words for words in variants for name in names)

    def is_side_name(cell: str) -> bool:
        words = _split_words(cell) - _GENERIC_WORDS
        return len(words) == 1 and words <= _SIDE_NAMES[side]

    for matches in (is_code, is_language_name, is_side_name):
        if indices := [index for index, cell in enumerate(header) if matches(cell)]:
            return indices
    return []


@cache
def _get_language_names(code: str, display_codes: tuple[str, ...]) -> list[frozenset[str]]:
    """Return the codes of a language, and its name in English and in `display_codes`."""
    language = _get_base_language(code)
    aliases = get_global("language_aliases")
    names = [language, *(alias for alias, target in aliases.items() if target == language)]
    for display_code in ("en", *display_codes):
        try:
            names.append(Locale(_get_base_language(display_code)).languages.get(language, language))
        except (UnknownLocaleError, ValueError):
            continue
    return list(map(_split_words, names))


def _get_base_language(code: str) -> str:
    """Return the shortest code of a language: `pt` for `pt-BR` and for `por`."""
    language = re.split("[-_]", code.lower())[0]
    return get_global("language_aliases").get(language, language)


def _reject_other_languages(
    path: PathLike, cells: list[str], named: list[list[int]], languages: Sequence[str]
) -> None:
    """Raise `InputError` for a header that names one of `languages` and a different language."""
    if bool(named[0]) == bool(named[1]):
        return
    known = {name.casefold() for item in Locale("en").languages.items() for name in item}
    for index, cell in enumerate(cells):
        if index not in named[0] + named[1] and cell.casefold() in known - {"id"}:
            raise InputError(
                f"{get_display_name(path)}: the header names {cell!r}, but no column for "
                f"{languages[bool(named[0])]}; check -s and -t, or {_HINT}"
            )


def _order_by_language(
    path: PathLike, rows: list[Row], indices: list[int], languages: Sequence[str]
) -> list[int]:
    """Return the two column `indices`, reversed if they hold the target and then the source."""
    sample = rows[:: max(1, len(rows) // _IDENTIFIED_ROW_COUNT)]
    texts = [" ".join(row.cells[index][:200] for row in sample) for index in indices]
    if min(map(len, texts)) < _MIN_IDENTIFIED_CHARACTERS:
        return indices
    # Loading the model takes about a second.
    import py3langid

    first, second = (py3langid.classify(text)[0] for text in texts)
    source, target = map(_get_base_language, languages)
    # A language that the identifier lacks is classified as a relative, so one match suffices.
    if first == source or second == target or (first != target and second != source):
        return indices
    if (first, second) == (target, source):
        return indices[::-1]
    left, right = (index + 1 for index in indices)
    evidence = (
        f"{left} looks like the target, {target}"
        if first == target
        else f"{right} looks like the source, {source}"
    )
    raise InputError(
        f"{get_display_name(path)}: has no header, and column {evidence}; give `--columns "
        f"{right} {left}` if the source is column {right}, or else `--columns {left} {right}`"
    )


def _has_letter(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def _labels_numeric_column(cells: list[str], body: list[Row]) -> bool:
    """Whether one of `cells` is text, such as "id", above a column of numbers."""
    for index, cell in enumerate(cells):
        values = [row.cells[index] for row in body if row.cells[index]]
        if _has_letter(cell) and values and not any(map(_has_letter, values)):
            return True
    return False


def _find_sentence_columns(rows: list[Row]) -> list[int]:
    """Return the columns that hold sentences, and not ids, scores, labels or attributions."""
    columns = [list(filter(None, values)) for values in zip(*(row.cells for row in rows))]
    candidates = [index for index, values in enumerate(columns) if values]
    pair_count = sorted(map(len, columns))[-2]

    def is_metadata(values: list[str]) -> bool:
        is_identifier = (
            not _has_letter(value) or bool(re.fullmatch(r"[!-~]*[0-9][!-~]*", value))
            for value in values
        )
        return (
            is_majority(is_identifier, 0.9)
            or len(values) < pair_count / 2
            or len(set(values)) <= max(len(values) / 20, len(values) > 1)
            or (len(values) > 5 and len({value[:7] for value in values}) == 1)
        )

    if len(candidates) == 2:
        # An id and a sentence are not a pair.
        return [index for index in candidates if any(map(_has_letter, columns[index]))]
    return [index for index in candidates if not is_metadata(columns[index])] or candidates
