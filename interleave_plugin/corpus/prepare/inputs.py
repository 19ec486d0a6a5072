"""The inputs of each split: files, columns of a table, or the parts of a holdout."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.entities import read_entities
from interleave_plugin.corpus.formats.pairs import read_pairs
from interleave_plugin.corpus.formats.pos_columns import is_column_file, read_pos_columns
from interleave_plugin.corpus.formats.readers import is_conllu, read_text
from interleave_plugin.corpus.holdout import split_holdout
from interleave_plugin.corpus.parallel import align_sentences, reject_pair_tables
from interleave_plugin.corpus.prepare_options import PrepareOptions
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike
from interleave_plugin.vocabulary.tagger_record import TaggerRecord
from interleave_plugin.vocabulary.tags import TagScheme


@dataclass(frozen=True)
class InputSide:
    """The sentences of one language that one file contributes to a split."""

    path: PathLike
    read: Callable[[], Iterable[Sentence]]
    has_words: bool
    """False for plain text."""
    is_rereadable: bool
    """False for a pipe."""
    tagger_counts: Counter[TaggerRecord] = field(default_factory=Counter)
    """How many of the sentences that were last read each tagger has annotated."""

    @classmethod
    def from_path(cls, path: PathLike) -> InputSide:
        """Return the input of a plain-text or CoNLL-U file."""
        if not is_conllu(path):
            return cls(path, partial(read_text, path), False, os.path.isfile(path))
        tagger_counts: Counter[TaggerRecord] = Counter()

        def count_tagger(line: str) -> None:
            if line[:1] == "#" and (record := TaggerRecord.from_comment(line)):
                tagger_counts[record] += 1

        def read() -> Iterable[Sentence]:
            tagger_counts.clear()
            return read_conllu(path, count_tagger)

        return cls(path, read, True, os.path.isfile(path), tagger_counts)

    @classmethod
    def from_labelled_path(cls, path: PathLike, scheme: TagScheme) -> InputSide:
        """Return the input of a labelled corpus, which may also be a column file."""
        if not scheme.needs_pos:
            return cls(path, partial(read_entities, path), True, os.path.isfile(path))
        if not is_column_file(path):
            return cls.from_path(path)
        if scheme.has_features:
            raise InputError(
                f"{path}: this is a column file of POS tags, and --aux {scheme.name} needs "
                "features too; give CoNLL-U, or use --aux pos"
            )
        return cls(path, partial(read_pos_columns, path, str(scheme.column)), True, True)

    def with_sentences(self, sentences: list[Sentence]) -> InputSide:
        """Return an input that yields `sentences`, which were read from this one."""
        return InputSide(
            self.path, sentences.__iter__, self.has_words, True, self.tagger_counts.copy()
        )


Corpus = Sequence[InputSide]
"""A source and a target, or the single side of a labelled corpus."""


@dataclass
class ParallelInputs:
    splits: dict[str, list[Corpus]] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    """The number of pairs that the holdout removed from `train`, by reason."""
    notes: list[str] = field(default_factory=list)


def open_parallel_inputs(options: PrepareOptions) -> ParallelInputs:
    """Return the corpora of each split. Tables and a holdout's pairs are read into memory."""
    inputs = ParallelInputs()
    for split, corpora in options.splits.items():
        inputs.splits[split] = [_open_corpus(paths, options, inputs.notes) for paths in corpora]
    if options.holdout is not None:
        seed = 1 if options.seed is None else options.seed
        splits, inputs.dropped = _hold_out(inputs.splits.pop("train"), options.holdout, seed)
        inputs.splits = {**splits, **inputs.splits}
    return inputs


def _open_corpus(paths: Sequence[PathLike], options: PrepareOptions, notes: list[str]) -> Corpus:
    if len(paths) == 2:
        reject_pair_tables(paths)
        return list(map(InputSide.from_path, paths))
    languages = (str(options.source_lang), str(options.target_lang))
    table = read_pairs(paths[0], languages, options.columns)
    notes.append(table.description)
    return [InputSide(paths[0], side.__iter__, False, True) for side in zip(*table.pairs)]


def _hold_out(
    corpora: list[Corpus], size: int, seed: int
) -> tuple[dict[str, list[Corpus]], Counter[str]]:
    pairs_by_corpus = [
        list(align_sentences([side.path for side in corpus], [side.read() for side in corpus]))
        for corpus in corpora
    ]
    holdout = split_holdout((pair for pairs in pairs_by_corpus for pair in pairs), size, seed)

    def select(split_pairs: Iterable[Sequence[Sentence]]) -> list[Corpus]:
        """Group pairs by their corpus, so that messages name the right file."""
        pair_ids = set(map(id, split_pairs))
        return [
            [
                side.with_sentences([pair[side_index] for pair in pairs if id(pair) in pair_ids])
                for side_index, side in enumerate(corpus)
            ]
            for corpus, pairs in zip(corpora, pairs_by_corpus)
        ]

    splits = {"train": holdout.train, "valid": holdout.valid, "test": holdout.test}
    return {split: select(pairs) for split, pairs in splits.items()}, holdout.dropped
