"""Reading CoNLL-U and CoNLL-U Plus, and writing CoNLL-U.

The `conllu` package builds a dictionary for every row, which would make reading the slowest part
of `prepare`. Only seven columns matter here, so they are split directly.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from interleave_plugin.corpus.sentence import (
    Sentence,
    apply_text_spacing,
    clean_text,
    merge_parts,
    normalize_features,
)
from interleave_plugin.io.lines import LineCallback, PathLike, make_line_error, read_lines
from interleave_plugin.vocabulary.word import UNSET, Word

MAX_WORDS = 10_000
# Comments, ranges and empty nodes are rows too.
_MAX_ROWS = 2 * MAX_WORDS
_STANDARD_COLUMNS = "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC".split()
_NO_SPACE = "SpaceAfter=No"
TEXT_COMMENT = re.compile(r"#\s*text\s*=(.*)", re.DOTALL)
COLUMNS_COMMENT = re.compile(r"#\s*global\.columns\s*=(.*)")
_ENTITY_ATTRIBUTE = re.compile(r"(?:^|\|)(?:NER?|ner)=([^|\s]+)")
_RANGE = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_EMPTY_NODE = re.compile(r"[0-9]+\.[0-9]+")

Block = tuple[int, list[str]]
"""A run of non-blank lines, after the line number of the first."""


def read_blocks(path: PathLike, on_line: LineCallback | None = None) -> Iterator[Block]:
    """Yield the blocks of a file in which blank lines separate sentences."""
    rows: list[str] = []
    start = 0
    for line_number, line in read_lines(path, on_line):
        if line and not line.isspace():
            if not rows:
                start = line_number
            elif len(rows) == _MAX_ROWS:
                raise make_line_error(path, start, f"the limit is {_MAX_ROWS:,} rows a sentence")
            rows.append(line)
        elif rows:
            yield start, rows
            rows = []
    if rows:
        yield start, rows


def read_conllu(path: PathLike, on_line: LineCallback | None = None) -> Iterator[Sentence]:
    """Yield the sentences of `path`. A block of comments alone is an empty sentence.

    A `# global.columns` comment (CoNLL-U Plus) redefines the columns. `on_line` is called with
    each line as it is read.
    """
    parser = _BlockParser(path)
    for start, rows in read_blocks(path, on_line):
        sentence = parser.parse(start, rows)
        if len(rows) > 1 or not COLUMNS_COMMENT.match(rows[0]):
            yield sentence


def format_conllu(sentence: Sentence, identifier: int, comments: Iterable[str] = ()) -> str:
    """Return the block of `sentence`. `comments` are lines, `#` included, that precede it."""
    rows = [*comments, f"# sent_id = {identifier}", f"# text = {sentence.text}".rstrip()]
    for index, word in enumerate(sentence.words or (), 1):
        misc = [] if word.entity == UNSET else [f"NER={word.entity}"]
        if not word.space_after:
            misc.append(_NO_SPACE)
        labels = (word.form, word.lemma, word.upos, word.xpos, word.features)
        rows.append("\t".join((str(index), *labels, UNSET, UNSET, UNSET, "|".join(misc) or UNSET)))
    return "\n".join(rows) + "\n\n"


def name_column_format(column_count: int) -> str:
    """Return the name of the format whose rows start with an index and have `column_count`."""
    if column_count == len(_STANDARD_COLUMNS):
        return "CoNLL-U"
    if column_count == len(_STANDARD_COLUMNS) + 1:
        return "CoNLL-U Plus (such as .cupt)"
    return "CoNLL-2009" if column_count >= 13 else "a column format"


class _BlockParser:
    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._column_names = _STANDARD_COLUMNS

    def parse(self, start: int, rows: list[str]) -> Sentence:
        words: list[Word] = []
        ranges: list[tuple[int, int, Word, int]] = []
        text = None
        for line_number, row in enumerate(rows, start):
            # Without an ID column, a word may start with "#".
            if row[0] == "#" and (self._column_names[0] == "ID" or "\t" not in row):
                if comment := TEXT_COMMENT.match(row):
                    text = clean_text(comment[1])
                else:
                    self._parse_comment(line_number, row)
                continue
            expected = len(words) + 1
            identifier, word = self._parse_row(line_number, row, expected)
            if identifier == str(expected):
                words.append(word)
            elif (ids := _RANGE.fullmatch(identifier)) and int(ids[1]) == expected <= int(ids[2]):
                ranges.append((expected, int(ids[2]), word, line_number))
            elif not _EMPTY_NODE.fullmatch(identifier):
                message = describe_wrong_index(expected, identifier)
                raise make_line_error(self._path, line_number, message)
        if ranges:
            self._merge_ranges(words, ranges)
        sentence = Sentence.from_words(words, start)
        if text is None or text == sentence.text:
            return sentence
        # Some tools write the text but omit SpaceAfter.
        return Sentence.from_words(apply_text_spacing(text, words), start)

    def _parse_comment(self, line_number: int, row: str) -> None:
        if declaration := COLUMNS_COMMENT.match(row):
            names = declaration[1].upper().split()
            if "FORM" not in names:
                raise make_line_error(self._path, line_number, "global.columns has no FORM")
            self._column_names = _STANDARD_COLUMNS if names == _STANDARD_COLUMNS else names

    def _parse_row(self, line_number: int, row: str, default_id: int) -> tuple[str, Word]:
        cells = row.split("\t")
        if len(cells) != len(self._column_names):
            raise make_line_error(self._path, line_number, self._describe_wrong_count(len(cells)))
        entity = UNSET
        if self._column_names is not _STANDARD_COLUMNS:
            by_name = {"ID": str(default_id), **dict(zip(self._column_names, cells))}
            cells = [by_name.get(name, UNSET) for name in _STANDARD_COLUMNS]
            entity = by_name.get("NER", UNSET).strip()
        identifier, form, lemma, upos, xpos, features, _, _, _, misc = cells
        space_after = True
        if misc != UNSET:
            # CorrectSpaceAfter=No, which marks a typo, must not match.
            space_after = _NO_SPACE not in misc.strip().split("|")
            if attribute := _ENTITY_ATTRIBUTE.search(misc):
                entity = attribute[1]
        word = _make_word(form, lemma, upos, xpos, features, space_after, entity)
        if not word.form:
            raise make_line_error(self._path, line_number, "the word's form is empty")
        return identifier, word

    def _describe_wrong_count(self, count: int) -> str:
        expected = len(self._column_names)
        if self._column_names is not _STANDARD_COLUMNS:
            return f"global.columns names {expected} tab-separated columns, found {count}"
        message = f"CoNLL-U needs {expected} tab-separated columns, found {count}"
        if count > expected:
            message += (
                f"; if this is {name_column_format(count)}, "
                "name its columns in a first line `# global.columns = ID FORM ...`"
            )
        return message

    def _merge_ranges(self, words: list[Word], ranges: list[tuple[int, int, Word, int]]) -> None:
        """Replace the parts of each multi-word token in `words` by one word."""
        unmerged_count = len(words)
        for first, last, token, line_number in reversed(ranges):
            if last > unmerged_count:
                message = f"the range {first}-{last} lacks some of its words"
                raise make_line_error(self._path, line_number, message)
            parts = words[first - 1 : last]
            entity = parts[0].entity if token.entity == UNSET else token.entity
            merged = merge_parts(token.form, parts, token.space_after)
            words[first - 1 : last] = [merged._replace(entity=entity)]
            unmerged_count = first - 1


def describe_wrong_index(expected: int, actual: str) -> str:
    """Return the message for a row whose word index is `actual` instead of `expected`."""
    return f"expected word {expected}, found {actual!r}; is a row or blank line missing?"


@lru_cache(maxsize=1 << 17)
def _make_word(
    form: str, lemma: str, upos: str, xpos: str, features: str, space_after: bool, entity: str
) -> Word:
    lemma, upos, xpos, features = (
        clean_text(cell) or UNSET for cell in (lemma, upos, xpos, features)
    )
    return Word(
        clean_text(form), lemma, upos, xpos, normalize_features(features), space_after, entity
    )
