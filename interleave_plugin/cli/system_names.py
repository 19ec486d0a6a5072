"""Parsing of system arguments: `FILE` or `NAME=FILE`."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from interleave_plugin.analysis.wording import format_count
from interleave_plugin.corpus.sentence import clean_text
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import STANDARD_STREAM, get_display_name, strip_compression_suffix

_CONLLU_SUFFIX = re.compile(r"\.conllu$", re.IGNORECASE)


def group_paths_by_system(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Return each system's files. Only a repeated explicit name has several, as its runs."""
    pairs = [split_name(argument) for argument in arguments]
    file_names = Counter(
        _get_default_name(path) for path in {path for name, path in pairs if not name}
    )
    explicit_names = {name for name, _ in pairs}
    systems: dict[str, list[str]] = {}
    for name, path in pairs:
        if not name:
            name = (
                _get_default_name(path)
                if file_names[_get_default_name(path)] == 1
                else sanitize_name(path)
            )
            name = _make_unique(name, {*explicit_names, *systems})
        systems.setdefault(name, []).append(path)
    return systems


def split_name(argument: str) -> tuple[str, str]:
    """Return the name (or "") and the path. If either contains `=`, existing files decide."""
    if "=" not in argument or os.path.exists(argument):
        return "", argument
    separators = [index for index, character in enumerate(argument) if character == "="]
    separator = next(
        (index for index in separators if os.path.exists(argument[index + 1 :])), separators[-1]
    )
    name, path = sanitize_name(argument[:separator]), argument[separator + 1 :]
    if not name or not path:
        raise InputError(f"{argument}: no such file, and not of the form NAME=FILE")
    # The shell leaves the ~ of `my-name=~/file` as it is.
    return name, os.path.expanduser(path)


def group_values_by_system(
    arguments: Sequence[str], names: Collection[str], option: str
) -> dict[str, list[str]]:
    """Return the values of a repeatable `option NAME=VALUE` by system, in the order of `names`."""
    values: dict[str, list[str]] = {name: [] for name in names}
    for argument in arguments:
        # The value need not be an existing file, so a known name takes precedence.
        prefixes = [name for name in names if argument.startswith(f"{name}=")]
        name, value = split_name(argument)
        if name not in names and prefixes:
            name = max(prefixes, key=len)
            value = argument[len(name) + 1 :]
        values[validate_system_name(name, names, f"{option} {argument}")].append(value)
    return {name: each for name, each in values.items() if each}


def group_values_by_run(
    arguments: Sequence[str], run_counts: Mapping[str, int], option: str
) -> dict[str, dict[int, str]]:
    """Like `group_values_by_system`, by run number (from 1). The value `-` skips a run."""
    values_by_run = {}
    for name, values in group_values_by_system(arguments, run_counts, option).items():
        if len(values) != run_counts[name]:
            raise InputError(
                f"{option}: {name} has {format_count(run_counts[name], 'run')} but "
                f"{format_count(len(values), 'value')}; give one for each run, or {name}=- for none"
            )
        values_by_run[name] = {run: value for run, value in enumerate(values, 1) if value != "-"}
    return values_by_run


def validate_system_name(name: str, names: Collection[str], argument: str) -> str:
    """Return `name` if it is one of `names`; otherwise raise an error that quotes `argument`."""
    if name not in names:
        choices = ", ".join(names)
        raise InputError(f"{argument}: must start with NAME=, where NAME is one of {choices}")
    return name


def sanitize_name(name: str) -> str:
    """Replace control characters and undecodable bytes, which corrupt terminals, SVG and JSON."""
    invalid_categories = ("Cc", "Cs")
    return "".join(
        "\ufffd" if unicodedata.category(c) in invalid_categories else c for c in clean_text(name)
    )


def _get_default_name(path: str) -> str:
    name = get_display_name(path) if path == STANDARD_STREAM else os.path.basename(path)
    return sanitize_name(_CONLLU_SUFFIX.sub("", strip_compression_suffix(name))) or sanitize_name(
        path
    )


def _make_unique(name: str, used_names: set[str]) -> str:
    candidate, number = name, 1
    while candidate in used_names:
        number += 1
        candidate = f"{name} ({number})"
    return candidate
