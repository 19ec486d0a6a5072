"""English phrases for counts and lists."""

from __future__ import annotations

from collections.abc import Sequence

_MAX_LISTED_SENTENCES = 20


def format_count(count: int, noun: str) -> str:
    """Return `1 sentence` or `1,200 sentences`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str], conjunction: str = "and") -> str:
    """Return `a`, `a and b` or `a, b and c`."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def quote(name: str) -> str:
    """Return a system's `name` in quotation marks, since it may be a word such as `none`."""
    return f"“{name}”"


def format_run_name(system: str, run: int, run_count: int) -> str:
    """Return the name of `system`, with the 1-based `run` if it has several."""
    return f"run {run} of {quote(system)}" if run_count > 1 else quote(system)


def describe_limits(length_limit: Sequence[int], word_limit: Sequence[int]) -> list[str]:
    """Return a clause for each non-empty list of the numbers of sentences at a limit."""
    clauses = []
    for numbers, limit in (length_limit, "length limit"), (word_limit, "word length limit"):
        items = list(map(str, numbers[:_MAX_LISTED_SENTENCES]))
        if len(numbers) > _MAX_LISTED_SENTENCES:
            items.append(f"{len(numbers) - _MAX_LISTED_SENTENCES:,} more")
        if items:
            clauses.append(
                f"{format_count(len(numbers), 'output')} reached the {limit}: "
                f"sentence{'s' if len(numbers) > 1 else ''} {format_list(items)}"
            )
    return clauses
