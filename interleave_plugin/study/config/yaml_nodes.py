"""YAML nodes with line numbers. Scalars stay strings until they are converted explicitly.

YAML's implicit typing would turn the language `no` into false and the time `4:00:00` into 14400.
"""

from __future__ import annotations

import difflib
import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import yaml

from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, make_line_error, read_lines

_TAG_PREFIX = "tag:yaml.org,2002:"
# Control characters, unpaired surrogates, and the line and paragraph separators.
_REJECTED_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
_NAME_PATTERN = re.compile(r"\w([\w .+-]{0,78}[\w+])?")


@dataclass(frozen=True)
class YamlNode:
    raw: yaml.Node
    key: str
    file: PathLike
    line: int

    def make_error(self, message: str) -> InputError:
        return make_line_error(
            self.file, self.line, f"{self.key}: {message}" if self.key else message
        )

    def make_null(self, key: str) -> YamlNode:
        """Return a null node for the absent `key`, whose errors point at this node's line."""
        return YamlNode(yaml.ScalarNode(_TAG_PREFIX + "null", ""), key, self.file, self.line)

    @property
    def is_null(self) -> bool:
        return self.raw.tag == _TAG_PREFIX + "null"

    @property
    def is_boolean(self) -> bool:
        return self.raw.tag == _TAG_PREFIX + "bool"

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    def as_text(self) -> str:
        if self.is_list or self.is_mapping or self.is_null or not self.raw.value:
            raise self.make_error("needs one value")
        # JSON writers escape an emoji as two surrogates, which PyYAML does not combine.
        text = self.raw.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if any(unicodedata.category(character) in _REJECTED_CATEGORIES for character in text):
            raise self.make_error("must be one line of text, without control characters")
        return text

    def as_choice(self, choices: Collection[str]) -> str:
        if (text := self.as_text()) not in choices:
            raise self.make_error(f"{text!r} is unknown; {format_suggestion(text, choices)}")
        return text

    def as_boolean(self) -> bool:
        if not self.is_boolean:
            raise self.make_error("needs true or false")
        return self.raw.value.lower() in ("true", "yes", "on")

    def as_integer(self, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
        digits = self.as_text().replace("_", "")
        if not re.fullmatch(r"[0-9]{1,10}", digits) or not minimum <= int(digits) <= maximum:
            raise self.make_error(
                f"needs an integer from {minimum} to {maximum}, not {self.as_text()!r}"
            )
        return int(digits)

    def as_float(self) -> float:
        text = self.as_text()
        try:
            if math.isfinite(number := float(text)):
                return number
        except ValueError:
            pass
        raise self.make_error(f"needs a number, not {text!r}")

    def as_list(self) -> list[YamlNode]:
        """Return the list's items. A scalar is treated as a list of one item."""
        if not self.is_list:
            return [self]
        return [
            YamlNode(node, self.key, self.file, _get_line_number(node)) for node in self.raw.value
        ]

    def as_distinct_list(self) -> list[YamlNode]:
        items = self.as_list()
        if not items:
            raise self.make_error("the list is empty")
        texts = [item.as_text().replace("_", "") for item in items]
        for index, item in enumerate(items):
            if texts[index] in texts[:index]:
                raise item.make_error(f"{item.as_text()} is given twice")
        return items

    def as_mapping(
        self, allowed: Collection[str] | None = None, required: Iterable[str] = ()
    ) -> dict[str, YamlNode]:
        """Return the values by key, with `<<` merged. Null is treated as an empty mapping."""
        if not (self.is_mapping or self.is_null):
            raise self.make_error("needs entries of the form `key: value`")
        explicit: dict[str, YamlNode] = {}
        merged: dict[str, YamlNode] = {}
        for key_node, node in self.raw.value if self.is_mapping else ():
            key = YamlNode(key_node, self.key, self.file, _get_line_number(key_node)).as_text()
            value = YamlNode(node, key, self.file, _get_line_number(key_node))
            if key_node.tag == _TAG_PREFIX + "merge":
                merged = {**value._resolve_merge_key(), **merged}
            elif key in explicit:
                raise value.make_error(f"given twice, first on line {explicit[key].line}")
            else:
                explicit[key] = value
        entries = {**merged, **explicit}
        for key, value in entries.items():
            if allowed is not None and key not in allowed:
                raise value.make_error(f"unknown key; {format_suggestion(key, allowed)}")
        for key in required:
            if key not in entries:
                raise self.make_error(f"the key {key} is missing")
        return entries

    def _resolve_merge_key(self) -> dict[str, YamlNode]:
        try:
            return {k: v for item in reversed(self.as_list()) for k, v in item.as_mapping().items()}
        except RecursionError:
            raise self.make_error("merges a mapping into itself") from None

    def as_named_mapping(self) -> dict[str, YamlNode]:
        """Return a non-empty mapping whose keys are valid directory names."""
        entries = self.as_mapping()
        if not entries:
            raise self.make_error("needs at least one entry")
        for name, value in entries.items():
            if not _NAME_PATTERN.fullmatch(name):
                raise value.make_error(
                    "a name has up to 80 letters, digits and inner spaces or . + -"
                )
        return entries

    def as_path(self, base: PathLike) -> str:
        path = os.path.abspath(os.path.join(base, os.path.expanduser(self.as_text())))
        if not os.path.exists(path):
            raise self.make_error(f"{path}: no such file")
        return path


def read_yaml(path: PathLike) -> YamlNode:
    text = "\n".join(line for _, line in read_lines(path))
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = ", ".join(filter(None, (error.context, error.problem)))
        raise make_line_error(path, line, f"not valid YAML ({message})") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise make_line_error(path, line, f"not valid YAML ({error.reason})") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    if node is None:
        raise InputError(f"{path}: is empty")
    return YamlNode(node, "", path, _get_line_number(node))


def find_close_match(word: str, allowed: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(word.lower(), list(allowed), n=1, cutoff=0.7)
    return f"did you mean {matches[0]}?" if matches else None


def format_suggestion(word: str, allowed: Collection[str]) -> str:
    return find_close_match(word, allowed) or f"choose from {', '.join(allowed)}"


def _get_line_number(node: yaml.Node) -> int:
    return node.start_mark.line + 1
