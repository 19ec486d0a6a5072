"""The study file's `corpora`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from interleave_plugin.corpus.prepare_options import validate_language_code
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_format_suffix
from interleave_plugin.study.config.splits import PairSource, Split
from interleave_plugin.study.config.yaml_nodes import YamlNode
from interleave_plugin.study.monolingual import validate_file_names
from interleave_plugin.study.planning.inputs import Input
from interleave_plugin.vocabulary.tags import LABEL_SETS

PARALLEL_SOURCE = "source"
PathResolver = Callable[[YamlNode], Input]
_KEYS = (
    *("languages", "train", "valid", "test", "holdout", "columns"),
    *("treebank", "aux", "monolingual"),
)
# The script, region and variant subtags of BCP 47. A lowercase region may be a language.
_SUBTAG = re.compile(r"[A-Za-z]{4,8}|[A-Z]{2}|\d\w{2,7}")


@dataclass(frozen=True)
class Corpus:
    node: YamlNode
    langs: list[str]
    train: Split
    valid: Split
    tests: dict[str, Split]
    aux: dict[str, list[Input] | None]
    """None stands for the source side of the parallel text."""
    treebanks: dict[str, list[Input]]
    """By language. The study trains that language's tagger on them."""
    monolingual: list[Input]
    """Text in the target language, for back-translation."""

    @property
    def name(self) -> str:
        return self.node.key

    @property
    def held_out_splits(self) -> list[Split]:
        return [self.valid, *self.tests.values()]

    def reverse(self) -> Corpus:
        """Return the training and validation pairs in the other direction."""
        train, valid = self.train.reverse(), self.valid.reverse()
        return replace(
            self, langs=self.langs[::-1], train=train, valid=valid, tests={}, aux={}, monolingual=[]
        )


def create_path_resolver(base: PathLike) -> PathResolver:
    """Return a function that resolves a node's path against `base` and hashes each path once."""
    create_input = cache(Input.from_path)
    return lambda node: create_input(node.as_path(base))


def parse_language_pair(name: str) -> list[str] | None:
    """Split `en-de` or `zh-hant-pt-BR` into two language codes. None if that is ambiguous."""
    parts = name.split("-")
    boundaries = [
        index
        for index in range(1, len(parts))
        if len(parts) == 2 or not _SUBTAG.fullmatch(parts[index])
    ]
    if len(boundaries) != 1:
        return None
    return ["-".join(parts[: boundaries[0]]), "-".join(parts[boundaries[0] :])]


def read_corpus(
    node: YamlNode, resolve_path: PathResolver, used_aux: Collection[str], uses_monolingual: bool
) -> Corpus:
    """Parse one entry of `corpora`.

    `used_aux` are the label sets that the systems train on, and `uses_monolingual` says whether
    one of them has `back_translation`.
    """
    entries = node.as_mapping(_KEYS, required=["train"])
    langs = _read_languages(node, entries.get("languages"))
    aux = entries["aux"].as_mapping(LABEL_SETS) if "aux" in entries else {}
    for name in aux:
        if name not in used_aux:
            raise aux[name].make_error("no system has this in its aux")
    for name in used_aux:
        if name not in aux:
            raise node.make_error(f"a system needs the labelled corpus {name}; add it under aux")
    if uses_monolingual and "monolingual" not in entries:
        raise node.make_error(f"back_translation needs text in {langs[1]}; add `monolingual: FILE`")
    if "monolingual" in entries and not uses_monolingual:
        raise entries["monolingual"].make_error(
            "has no effect; give a system, or the whole study, `back_translation: true`"
        )
    treebanks = entries["treebank"].as_mapping(langs) if "treebank" in entries else {}
    return Corpus(
        node,
        langs,
        *_read_splits(node, entries, langs, resolve_path),
        {name: _read_labelled_files(files, resolve_path) for name, files in aux.items()},
        {
            lang: [_read_file(item, resolve_path) for item in files.as_distinct_list()]
            for lang, files in treebanks.items()
        },
        _read_monolingual(entries["monolingual"], langs, resolve_path) if uses_monolingual else [],
    )


def _read_languages(corpus: YamlNode, explicit: YamlNode | None) -> list[str]:
    node = explicit or corpus
    langs = [n.as_text() for n in node.as_list()] if explicit else parse_language_pair(node.key)
    if not langs or len(langs) != 2 or langs[0] == langs[1]:
        raise node.make_error(
            "name a corpus by its two languages, as in en-de or zh-hant-pt-BR, "
            "or give it `languages: [SOURCE, TARGET]`"
        )
    try:
        for lang in langs:
            validate_language_code(lang)
    except InputError as error:
        raise node.make_error(str(error)) from None
    return langs


def _read_splits(
    corpus: YamlNode,
    entries: Mapping[str, YamlNode],
    langs: Sequence[str],
    resolve_path: PathResolver,
) -> tuple[Split, Split, dict[str, Split]]:
    """Return the training split, the validation split, and the test splits by name."""
    columns = None
    if "columns" in entries:
        columns = [item.as_text() for item in entries["columns"].as_distinct_list()]
        if len(columns) != 2:
            raise entries["columns"].make_error("needs [SOURCE_COLUMN, TARGET_COLUMN]")

    def read_split(node: YamlNode, holdout: int | None = None) -> Split:
        files = [_read_file(item, resolve_path) for item in node.as_list()]
        is_one_side = len(files) == 1 and get_format_suffix(files[0].path)[1:] in langs
        if len(files) not in (1, 2) or is_one_side:
            raise node.make_error("needs [SOURCE_FILE, TARGET_FILE], or one TSV or CSV file")
        return Split(PairSource(files, langs, columns if len(files) == 1 else None, holdout))

    tests = {}
    if test := entries.get("test"):
        nodes = test.as_named_mapping() if test.is_mapping else {"test": test}
        tests = {name: read_split(node) for name, node in nodes.items()}
    if "holdout" in entries:
        if "valid" in entries or "test" in tests:
            message = "creates valid and test; remove them, or give further test sets other names"
            raise entries["holdout"].make_error(message)
        train = read_split(entries["train"], entries["holdout"].as_integer())
        valid, tests = Split(train.source, 1), {"test": Split(train.source, 2), **tests}
    else:
        for key in ("valid", "test"):
            if key not in entries:
                raise corpus.make_error(f"the key {key} is missing; or set holdout")
        train, valid = read_split(entries["train"]), read_split(entries["valid"])
    if columns and not any(split.source.columns for split in (train, valid, *tests.values())):
        raise entries["columns"].make_error("has no effect, since no split is a TSV or CSV file")
    return train, valid, tests


def _read_labelled_files(node: YamlNode, resolve_path: PathResolver) -> list[Input] | None:
    if node.raw.value == PARALLEL_SOURCE:
        if node.key == "ner":
            raise node.make_error("the tagger finds no entities; name column files")
        return None
    if len(node.as_list()) not in (2, 3):
        raise node.make_error(f"needs [TRAIN, VALID], [TRAIN, VALID, TEST] or {PARALLEL_SOURCE}")
    return [_read_file(item, resolve_path) for item in node.as_list()]


def _read_monolingual(
    node: YamlNode, langs: Sequence[str], resolve_path: PathResolver
) -> list[Input]:
    if node.is_mapping:
        raise node.make_error(f"needs a file, or a list of files, in {langs[1]}")
    files = [_read_file(item, resolve_path) for item in node.as_distinct_list()]
    try:
        validate_file_names([file.path for file in files], langs)
    except InputError as error:
        raise node.make_error(str(error)) from None
    return files


def _read_file(node: YamlNode, resolve_path: PathResolver) -> Input:
    file = resolve_path(node)
    if not os.path.isfile(file.path):
        raise node.make_error(f"{file.path}: not a regular file")
    return file
