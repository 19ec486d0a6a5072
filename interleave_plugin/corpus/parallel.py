"""Sentence-aligned files, and the filter for training pairs."""

from __future__ import annotations

import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest

from interleave_plugin.corpus.formats.readers import is_conllu, read_sentences
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_format_suffix, read_lines

_SAMPLE_LINE_COUNT = 200


def read_parallel(paths: Sequence[PathLike]) -> Iterator[tuple[Sentence, ...]]:
    """Yield the aligned sentences of `paths`: one or two files, plain text or CoNLL-U."""
    reject_pair_tables(paths)
    return align_sentences(paths, list(map(read_sentences, paths)))


def reject_pair_tables(paths: Sequence[PathLike]) -> None:
    """Raise `InputError` if one of the two `paths` is a table, whose rows would become sentences.

    A tab can also be white space, so a file counts as a table only if its name or the other side
    confirms it.
    """
    text_paths = [path for path in paths if os.path.isfile(path) and not is_conllu(path)]
    is_same_file = len(text_paths) == 2 and os.path.samefile(*text_paths)
    tables = [
        path for path in text_paths if has_tab_separated_columns(path, 1 if is_same_file else 2)
    ]
    for path in text_paths:
        suffix = get_format_suffix(path)
        if (
            len(tables) == 2
            or (path in tables and suffix == ".tsv")
            or (is_same_file and suffix == ".csv")
        ):
            raise InputError(
                f"{path}: has several columns, but is given as one side of a corpus; "
                "give a table of sentence pairs once, as in `--train pairs.tsv`"
            )


def has_tab_separated_columns(path: PathLike, min_line_count: int) -> bool:
    """Whether `path` has `min_line_count` lines, and most of its first ones equally many tabs."""
    lines = [line.strip() for _, line in islice(read_lines(path), _SAMPLE_LINE_COUNT)]
    tab_counts = [line.count("\t") for line in lines if line]
    if len(tab_counts) < min_line_count:
        return False
    usual_count = statistics.mode(tab_counts)
    return usual_count > 0 and tab_counts.count(usual_count) >= 0.8 * len(tab_counts)


def align_sentences(
    paths: Sequence[PathLike], sides: Sequence[Iterable[Sentence]]
) -> Iterator[tuple[Sentence, ...]]:
    """Zip `sides`. If their lengths differ, raise `InputError` with `paths` and both counts."""
    pairs = zip_longest(*sides)
    for count, pair in enumerate(pairs):
        if None in pair:
            longer_count = count + 1 + sum(1 for _ in pairs)
            first, second = (count if sentence is None else longer_count for sentence in pair)
            raise InputError(
                f"{paths[0]} has {first:,} sentences and {paths[1]} has {second:,}; they must match"
            )
        yield pair


def get_drop_reason(sentences: Sequence[Sentence], max_words: int | None) -> str | None:
    """Return why a training pair is dropped (empty, or over `max_words`); None if it is kept."""
    for sentence in sentences:
        if not sentence.text:
            return "empty"
        if max_words and len(sentence.words or sentence.text.split()) > max_words:
            return f"over {max_words} words"
    return None
