"""One split of a corpus: two parallel files, a table of pairs, or a part of a holdout."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from interleave_plugin.corpus.formats.readers import is_conllu
from interleave_plugin.corpus.parallel import read_parallel
from interleave_plugin.study.planning.inputs import Input
from interleave_plugin.study.planning.jobs import (
    Argument,
    Artifact,
    File,
    Job,
    Output,
    format_option,
)
from interleave_plugin.study.sampling import SentencePair
from interleave_plugin.study.splitting import HOLDOUT_SPLITS, load_splits

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PairSource:
    """The user's files for one split or, with `holdout`, for all three."""

    inputs: Sequence[Input]
    langs: Sequence[str]
    columns: Sequence[str] | None = None
    holdout: int | None = None

    @cached_property
    def job(self) -> Job | None:
        """The job that writes two files per split. None if `inputs` are those files."""
        if len(self.inputs) == 2 and self.holdout is None:
            return None
        suffixes = [".conllu" if is_conllu(self.inputs[index].path) else "" for index in (0, -1)]
        outputs = [
            Output(f"{split}.{lang}{suffix}")
            for split in (HOLDOUT_SPLITS if self.holdout else ["pairs"])
            for lang, suffix in zip(self.langs, suffixes)
        ]
        arguments: list[Argument] = [
            *("python", "-m", "interleave_plugin.study.splitting"),
            *self.inputs,
            *("--langs", *self.langs, "-o"),
            *outputs,
            *(("--columns", *self.columns) if self.columns else ()),
            *format_option("holdout", self.holdout),
        ]
        return Job("split", os.path.basename(self.inputs[0].path), arguments)

    @cached_property
    def loaded_splits(self) -> list[Sequence[SentencePair]]:
        paths = [file.path for file in self.inputs]
        splits, messages = load_splits(paths, self.langs, self.columns, self.holdout)
        for message in messages:
            logger.info("%s", message)
        return splits


@dataclass(frozen=True)
class Split:
    source: PairSource
    index: int = 0
    """Into `HOLDOUT_SPLITS`, if `source` has a holdout."""
    is_reversed: bool = False
    """Whether the source and target of `source` are swapped."""

    @property
    def files(self) -> Sequence[File]:
        """The source file and the target file."""
        files: Sequence[File] = self.source.inputs
        if job := self.source.job:
            names = job.outputs[2 * self.index : 2 * self.index + 2]
            files = [Artifact(job, name) for name in names]
        return files[::-1] if self.is_reversed else files

    def reverse(self) -> Split:
        return replace(self, is_reversed=not self.is_reversed)

    def read_pairs(self) -> Iterable[SentencePair]:
        """Read the pairs from the user's files, without running a job."""
        if self.source.job is None:
            return read_parallel([file.path for file in self.files])
        pairs = self.source.loaded_splits[self.index]
        return (pair[::-1] for pair in pairs) if self.is_reversed else pairs
