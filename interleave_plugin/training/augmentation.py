"""Derives each epoch's sentence pairs from the training corpus."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from interleave_plugin.data.bidirectional import add_reversed_pairs
from interleave_plugin.data.bpe_dropout import BpeDropout, apply_bpe_dropout, build_splitters
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.data.in_memory_dataset import MAX_IN_MEMORY_PAIRS, InMemoryDataset
from interleave_plugin.data.language_pair_dataset import FastLanguagePairDataset
from interleave_plugin.data.phrases.sampling import sample_phrase_pairs, swap_phrases
from interleave_plugin.data.phrases.table import (
    MAX_SENTENCE_WORDS,
    PhraseTable,
    build_phrase_table,
)
from interleave_plugin.errors import InputError
from interleave_plugin.training.hooks import TrainerHooks
from interleave_plugin.training.initial_phase import InitialPhase

logger = logging.getLogger(__name__)

AUGMENTATION_FIELDS = ("swap_phrases", "add_phrases", "bidirectional", "split_pieces")
"""The task's fields that change the training pairs, in the order in which they apply."""
_PHRASE_FLAGS = "--swap-phrases and --add-phrases"
_PHRASE_FRACTION = 0.9
"""The rest of the training has only real sentences."""


class Augmentation:
    """Applies the `AUGMENTATION_FIELDS` of the task config `cfg`."""

    def __init__(self, hooks: TrainerHooks, cfg: Any, dictionaries: TaskDictionaries) -> None:
        self._hooks, self._cfg, self._dictionaries = hooks, cfg, dictionaries
        self._table: PhraseTable | None = None
        fractions = {
            "swap_phrases": _PHRASE_FRACTION,
            "add_phrases": _PHRASE_FRACTION,
            "bidirectional": cfg.bidirectional,
        }
        self._phases = {
            field: InitialPhase(hooks.trainer, field, fraction)
            for field, fraction in fractions.items()
            if getattr(cfg, field)
        }
        hooks.callbacks += self._phases.values()

    def apply(self, pairs: Any, epoch: int, max_lengths: Sequence[float]) -> Any:
        """Return the dataset of `epoch`, which begins with one pair for each of `pairs`.

        No pair that is changed or added exceeds `max_lengths` (source, target).
        """
        cfg, seed = self._cfg, [self._hooks.cfg.common.seed, epoch]
        active = {field for field, phase in self._phases.items() if phase.includes_epoch(epoch)}
        if active & {"swap_phrases", "add_phrases"}:
            rng = np.random.default_rng([*seed, 1])
            pairs = self._apply_phrases(pairs, max_lengths, rng)
        if "bidirectional" in active:
            assert self._dictionaries.manifest is not None
            pairs = add_reversed_pairs(pairs, self._dictionaries.manifest, max_lengths)
        if cfg.split_pieces:
            pairs = apply_bpe_dropout(pairs, cfg.split_pieces, max_lengths, seed, self._splitters)
        return pairs

    @cached_property
    def _splitters(self) -> list[BpeDropout]:
        return build_splitters(self._dictionaries.source, self._dictionaries.target)

    def _apply_phrases(
        self, pairs: Any, max_lengths: Sequence[float], rng: np.random.Generator
    ) -> FastLanguagePairDataset:
        table = self._table = self._table or self._build_table(pairs)
        if not table.is_spaced.any():
            return pairs
        sides = corpus = [pairs.src, pairs.tgt]
        if swap_p := self._cfg.swap_phrases:
            sides = swap_phrases(corpus, table, swap_p, max_lengths, rng)
        if ratio := self._cfg.add_phrases:
            added = sample_phrase_pairs(corpus, table, ratio, max_lengths, rng)
            sides = list(map(InMemoryDataset.concatenate, sides, added))
        return FastLanguagePairDataset.from_dataset(pairs, *sides)

    def _build_table(self, pairs: Any) -> PhraseTable:
        if not isinstance(pairs.src, InMemoryDataset):
            raise InputError(
                f"{_PHRASE_FLAGS} need one data directory with 1 to {MAX_IN_MEMORY_PAIRS:,} "
                f"training pairs; {self._cfg.data} has {len(pairs):,}"
            )
        logger.info("aligning the words of %d sentence pairs", len(pairs))
        vocabularies = pairs.src_dict.vocabulary, pairs.tgt_dict.vocabulary
        table = build_phrase_table([pairs.src, pairs.tgt], vocabularies)
        sentence_count = len(np.unique(table.sentence_indices))
        logger.info(
            "found %d phrase pairs in %d sentence pairs", len(table.weights), sentence_count
        )
        if not table.is_spaced.any():
            self._hooks.warn(
                f"{_PHRASE_FLAGS} have no effect: {self._cfg.data} has no phrase pairs, which come "
                f"from sentences of at most {MAX_SENTENCE_WORDS} words whose words can be aligned"
            )
        return table
