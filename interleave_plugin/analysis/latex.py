"""Tables as LaTeX that fits the text width of the `article` class.

In a table that is too wide, annotations move below their values. If it is still too wide, or too
long, it is split into several `tabular`s that repeat its labels and header. Scaling it down would
make it illegible.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

from interleave_plugin.analysis.tables import Cell, Table

# Widths are in points, at the size `\small`.
_TEXT_WIDTH = 345
_COLUMN_PADDING = 8
_BOLD_FACTOR = 1.16
# Upper bounds for Computer Modern. Any other character counts as `_WIDEST_CHARACTER`.
_CHARACTER_WIDTHS = {
    **dict.fromkeys("abdghknopquvxy_", 5.2),
    **dict.fromkeys("0123456789cesz/•†↓*", 4.7),
    **dict.fromkeys(" fijlrtI.,:;()[]|-", 3.7),
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZw+±=<>", 7.3),
}
_WIDEST_CHARACTER = 9.5
_MAX_LINES = 40
_BREAK_OPPORTUNITY = re.compile(r"(?<=[_|/+.=])(?=\D)|(?<=[^\W_]{8})(?=[^\W_]{4})")
_ESCAPES = str.maketrans(
    {
        **{special: "\\" + special for special in "&%$#_{}"},
        # After the `\\` that ends a row, these two would be parsed as its options.
        "[": "{[}",
        "*": "{*}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "•": r"$\bullet$",
        "†": r"$\dagger$",
        "↓": r"$\downarrow$",
    }
)


def format_as_latex(table: Table) -> str:
    """Return `table` and its notes for the booktabs package. The title is a comment."""
    lines = [
        f"% {' '.join(table.title.split())}",
        r"% Requires \usepackage{booktabs}.",
        r"\begingroup\centering\small\setlength{\tabcolsep}{4pt}",
    ]
    rows = [list(map(Cell, table.header)), *table.rows]
    is_stacked = sum(_estimate_column_widths(rows, is_stacked=False)) > _TEXT_WIDTH
    widths = _estimate_column_widths(rows, is_stacked)
    groups = [
        range(start, min(start + table.group_size, len(widths)))
        for start in range(table.label_columns, len(widths), table.group_size)
    ]
    group_widths = [sum(widths[column] for column in group) for group in groups]
    label_widths = _shrink_widths(
        widths[: table.label_columns], _TEXT_WIDTH - max(group_widths, default=0)
    )
    header, *body = [_format_row(row, label_widths, is_stacked) for row in rows]
    line_counts = [_estimate_line_count(row, label_widths, is_stacked) for row in table.rows]
    for group_indices in _split_by_size(group_widths, _TEXT_WIDTH - sum(label_widths)):
        value_columns = [column for index in group_indices for column in groups[index]]
        columns = [*range(table.label_columns), *value_columns]
        for row_indices in _split_by_size(line_counts, _MAX_LINES):
            header_line, *body_lines = (
                " & ".join(row[column] for column in columns) + r" \\"
                for row in (header, *(body[index] for index in row_indices))
            )
            lines.append(
                rf"\begin{{tabular}}{{{'l' * table.label_columns}{'r' * len(value_columns)}}}"
            )
            lines += [r"\toprule", header_line, r"\midrule", *body_lines, r"\bottomrule"]
            lines.append(r"\end{tabular}\par\medskip")
    lines.append(r"\footnotesize\raggedright")
    lines += [_escape_breakable(note) + r"\par" for note in table.notes]
    return "\n".join([*lines, r"\endgroup"]) + "\n"


def _escape(text: str) -> str:
    return text.translate(_ESCAPES)


def _escape_breakable(text: str) -> str:
    """Escape `text`, and allow line breaks inside long names, tags and signatures."""
    return " ".join(
        r"\allowbreak{}".join(map(_escape, _BREAK_OPPORTUNITY.split(word)))
        if len(word) > 15
        else _escape(word)
        for word in text.split(" ")
    )


def _estimate_width(cell: Cell) -> float:
    def sum_widths(text: str) -> float:
        return sum(_CHARACTER_WIDTHS.get(character, _WIDEST_CHARACTER) for character in text)

    bold_increase = (_BOLD_FACTOR - 1) * sum_widths(cell.text) if cell.bold else 0
    return sum_widths(cell.format(str, "{}")) + bold_increase


def _estimate_column_widths(rows: Sequence[Sequence[Cell]], is_stacked: bool) -> list[float]:
    def estimate_cell_width(cell: Cell) -> float:
        lines = [cell._replace(annotation=""), Cell(cell.annotation)] if is_stacked else [cell]
        return max(map(_estimate_width, lines))

    return [max(map(estimate_cell_width, column)) + _COLUMN_PADDING for column in zip(*rows)]


def _shrink_widths(widths: Sequence[float], available_width: float) -> list[float]:
    """Cap the largest `widths` at a common value, so that their sum fits `available_width`."""
    for index, width in enumerate(sorted(widths)):
        limit = available_width / (len(widths) - index)
        if width > limit:
            return [min(each, limit) for each in widths]
        available_width -= width
    return list(widths)


def _estimate_line_count(
    row: Sequence[Cell], label_widths: Sequence[float], is_stacked: bool
) -> int:
    ratios = ((_estimate_width(cell) + _COLUMN_PADDING) / w for cell, w in zip(row, label_widths))
    # Wrapped lines are ragged, so they are about three quarters full.
    label_lines = max(math.ceil(ratio / 0.75) if ratio > 1 else 1 for ratio in ratios)
    return max(label_lines, 2 if is_stacked and any(cell.annotation for cell in row) else 1)


def _split_by_size(sizes: Sequence[float], max_size: float) -> Iterator[range]:
    """Yield consecutive index ranges whose `sizes` sum to at most `max_size`, where possible."""
    start, total = 0, 0.0
    for index, size in enumerate(sizes):
        if index > start and total + size > max_size:
            yield range(start, index)
            start, total = index, 0.0
        total += size
    yield range(start, len(sizes))


def _format_cell(cell: Cell, is_stacked: bool) -> str:
    if not (is_stacked and cell.annotation):
        return cell.format(_escape, r"\textbf{{{}}}")
    lines = _format_cell(cell._replace(annotation=""), False), _escape(cell.annotation)
    return r"\begin{tabular}[t]{@{}r@{}}" + r"\\".join(lines) + r"\end{tabular}"


def _format_row(row: Sequence[Cell], label_widths: Sequence[float], is_stacked: bool) -> list[str]:
    """Return each cell's source. A label that is wider than its column is wrapped."""
    sources = [_format_cell(cell, is_stacked) for cell in row]
    for column, (cell, width) in enumerate(zip(row, label_widths)):
        if _estimate_width(cell) + _COLUMN_PADDING > width:
            text = _escape_breakable(cell.text)
            box_width = int(width - _COLUMN_PADDING)
            sources[column] = rf"\parbox[t]{{{box_width}pt}}{{\raggedright {text}\strut}}"
    return sources
