"""What a study directory derived from its corpora, so that a better recipe retrains nothing."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.study.config.corpus_check import (
    MonolingualSummary,
    count_training_pairs,
    summarize_monolingual_text,
)
from interleave_plugin.study.directory import StudyDirectory
from interleave_plugin.study.planning.data_steps import DataSteps
from interleave_plugin.study.planning.jobs import Argument, hash_arguments
from interleave_plugin.study.recipe import Recipe, get_recipe

_SYNTHETIC_PAIRS_PER_REAL_PAIR = 2
_MAX_DEFAULT_UPSAMPLE = 16


class Mixture(NamedTuple):
    """Real and synthetic pairs. `pair_count` counts each real pair `upsample` times."""

    upsample: int
    pair_count: int


class _Record(Protocol):
    def _asdict(self) -> dict[str, Any]: ...


Record = TypeVar("Record", bound=_Record)


class _RecordFile(Generic[Record]):
    """A JSON file of records, by the hash of what each was computed from."""

    def __init__(self, directory: StudyDirectory, name: str, parse: Callable[..., Record]) -> None:
        self._path = directory.root / name
        try:
            records = json.loads(self._path.read_bytes()) if self._path.exists() else {}
            self._records = {key: parse(**record) for key, record in records.items()}
        except (ValueError, TypeError, AttributeError):
            path = directory.get_display_path(name)
            raise InputError(f"{path}: corrupt; delete it to use the current recipe") from None
        self._saved_count = len(self._records)

    def get_or_compute(self, arguments: list[Argument], compute: Callable[[], Record]) -> Record:
        key = hash_arguments(arguments)
        if key not in self._records:
            self._records[key] = compute()
        return self._records[key]

    def save(self) -> None:
        if len(self._records) > self._saved_count:
            records = {key: record._asdict() for key, record in self._records.items()}
            with open_atomic(self._path) as stream:
                print(json.dumps(records, indent=2), file=stream)
            self._saved_count = len(records)


class RecipeStore:
    """Each getter returns the stored value for its data, or else the current one."""

    def __init__(self, directory: StudyDirectory) -> None:
        self._recipes = _RecordFile(directory, "recipes.json", Recipe)
        self._mixtures = _RecordFile(directory, "mixtures.json", Mixture)
        self._monolingual = _RecordFile(directory, "monolingual.json", MonolingualSummary)

    def get_recipe(self, data: DataSteps, mixture: Mixture | None = None) -> Recipe:
        """Return the recipe for the real pairs of `data`, or for their `mixture`.

        A mixture keeps the vocabulary size of the real pairs, whose subword model it uses, and
        their architecture, so that it compares with a system without synthetic pairs.
        """
        if mixture is None:
            return self._recipes.get_or_compute(
                [*data.train], lambda: get_recipe(_count_real_pairs(data))
            )
        real = self.get_recipe(data)
        return self._recipes.get_or_compute(
            [*data.train, str(mixture.pair_count)],
            lambda: real._replace(flags=get_recipe(mixture.pair_count).flags),
        )

    def get_monolingual_summary(self, data: DataSteps) -> MonolingualSummary:
        corpus = data.corpus
        held_out = [split.files[1] for split in corpus.held_out_splits]
        return self._monolingual.get_or_compute(
            [*data.train, *corpus.monolingual, "--held-out", *held_out],
            lambda: summarize_monolingual_text(data.study, corpus, data.size),
        )

    def get_mixture(self, data: DataSteps, upsample: int | None) -> Mixture:
        """By default, repeat the real pairs until they are about a third of the mixture."""
        synthetic_count = self.get_monolingual_summary(data).sentence_count

        def compute_mixture() -> Mixture:
            real_count = _count_real_pairs(data)
            balanced = round(synthetic_count / (_SYNTHETIC_PAIRS_PER_REAL_PAIR * real_count))
            factor = upsample or max(1, min(_MAX_DEFAULT_UPSAMPLE, balanced))
            return Mixture(factor, factor * real_count + synthetic_count)

        key: list[Argument] = [*data.train, str(synthetic_count), str(upsample)]
        return self._mixtures.get_or_compute(key, compute_mixture)

    def save(self) -> None:
        """Write the files that have a new record. The caller holds the directory's lock."""
        for file in (self._recipes, self._mixtures, self._monolingual):
            file.save()


def _count_real_pairs(data: DataSteps) -> int:
    return data.size or count_training_pairs(data.corpus, data.study.max_words)[0]
