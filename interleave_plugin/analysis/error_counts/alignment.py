"""Levenshtein alignment of words, with Hjerson's choice among equally short alignments.

Edit-distance libraries break ties differently, which changes the error classes. This module uses
the bit-parallel algorithm of Myers (1999): each column of the distance matrix is one integer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Edits(NamedTuple):
    """Word indices. A substitution is a pair (reference index, hypothesis index)."""

    substituted: list[tuple[int, int]]
    deleted: list[int]
    inserted: list[int]


def align_words(reference: Sequence[str], hypothesis: Sequence[str]) -> Edits:
    """Return a shortest edit script from `reference` to `hypothesis`.

    The backtrace prefers the diagonal, then deletion, then insertion.
    """
    columns = _compute_delta_vectors(reference, hypothesis)
    edits = Edits([], [], [])
    row, column = len(reference) - 1, len(hypothesis) - 1
    while row >= 0 and column >= 0:
        diagonal_zero, vertical_plus = columns[column]
        if reference[row] == hypothesis[column]:
            row, column = row - 1, column - 1
        elif not diagonal_zero >> row & 1:
            edits.substituted.append((row, column))
            row, column = row - 1, column - 1
        elif vertical_plus >> row & 1:
            edits.deleted.append(row)
            row -= 1
        else:
            edits.inserted.append(column)
            column -= 1
    edits.deleted.extend(range(row, -1, -1))
    edits.inserted.extend(range(column, -1, -1))
    return edits


def _compute_delta_vectors(
    reference: Sequence[str], hypothesis: Sequence[str]
) -> list[tuple[int, int]]:
    """Return two bit vectors over the reference words for each hypothesis word.

    They mark the cells whose diagonal delta is 0, and those whose vertical delta is +1.
    """
    match_masks: dict[str, int] = {}
    for row, word in enumerate(reference):
        match_masks[word] = match_masks.get(word, 0) | 1 << row
    all_rows = (1 << len(reference)) - 1
    vertical_plus, vertical_minus = all_rows, 0
    columns = []
    for word in hypothesis:
        matches = match_masks.get(word, 0)
        diagonal_zero = (
            (((matches & vertical_plus) + vertical_plus) ^ vertical_plus) | matches | vertical_minus
        )
        horizontal_plus = (vertical_minus | ~(diagonal_zero | vertical_plus)) << 1 | 1
        horizontal_minus = (diagonal_zero & vertical_plus) << 1
        vertical_plus = (horizontal_minus | ~(diagonal_zero | horizontal_plus)) & all_rows
        vertical_minus = diagonal_zero & horizontal_plus & all_rows
        columns.append((diagonal_zero, vertical_plus))
    return columns
