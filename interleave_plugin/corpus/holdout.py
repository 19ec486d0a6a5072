"""Validation and test sets drawn from a corpus, sharing no sentence with its training set."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from interleave_plugin.corpus.overlap import get_comparison_key
from interleave_plugin.corpus.parallel import get_drop_reason
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError

Pair = TypeVar("Pair", bound=Sequence[Sentence])
# The ids of a pair's source and target. Equal sentences of one side have the same id.
_SentenceIds = tuple[int, int]


@dataclass(frozen=True)
class HoldoutSplit(Generic[Pair]):
    """Each split holds the pair objects that were given, in the corpus's order."""

    train: list[Pair]
    valid: list[Pair]
    test: list[Pair]
    dropped: Counter[str]
    """The number of pairs that are in no split, by reason."""


def split_holdout(pairs: Iterable[Pair], size: int, seed: int = 1) -> HoldoutSplit[Pair]:
    """Remove empty and duplicate `pairs`, and hold out two random sets of `size` pairs.

    No source and no target occurs in two splits. Pairs that share a sentence are held out
    together, so that no training data is lost. Only if such groups cannot fill a set exactly is a
    group divided, and its remaining pairs that overlap are dropped.
    """
    if size < 1:
        raise InputError(f"the holdout must be at least 1 pair, not {size}")
    unique_pairs, dropped = _remove_duplicates(pairs)
    groups = _group_by_shared_sentence(unique_pairs)
    # Python keeps the sequence of `random` across versions, but not that of `shuffle`.
    rng = random.Random(seed)
    groups.sort(key=lambda _: rng.random())
    held_out_ids: set[int] = set()
    held_out = []
    for _ in range(2):
        held_out.append(_draw_pairs(groups, size, held_out_ids))
        held_out_ids.update(*held_out[-1])
    valid, test = (
        [pair for ids, pair in unique_pairs.items() if ids in drawn] for drawn in held_out
    )
    train = [pair for ids, pair in unique_pairs.items() if held_out_ids.isdisjoint(ids)]
    if len(test) < size or not train:
        raise InputError(
            f"cannot hold out 2 x {size:,} pairs that share no sentence with training: the corpus "
            f"has {len(unique_pairs):,} distinct pairs; choose a smaller holdout"
        )
    if overlap_count := len(unique_pairs) - len(train) - 2 * size:
        dropped["overlapping the holdout"] = overlap_count
    return HoldoutSplit(train, valid, test, dropped)


def _remove_duplicates(pairs: Iterable[Pair]) -> tuple[dict[_SentenceIds, Pair], Counter[str]]:
    unique_pairs: dict[_SentenceIds, Pair] = {}
    dropped: Counter[str] = Counter()
    source_ids: dict[str, int] = {}
    target_ids: dict[str, int] = {}
    for pair in pairs:
        # Sources get even ids and targets odd ones.
        ids = (
            source_ids.setdefault(get_comparison_key(pair[0].text), 2 * len(source_ids)),
            target_ids.setdefault(get_comparison_key(pair[1].text), 2 * len(target_ids) + 1),
        )
        if reason := get_drop_reason(pair, None) or (ids in unique_pairs and "duplicate"):
            dropped[reason] += 1
        else:
            unique_pairs[ids] = pair
    return unique_pairs, dropped


def _group_by_shared_sentence(pairs: Iterable[_SentenceIds]) -> list[list[_SentenceIds]]:
    """Return the connected components of the graph whose edges are `pairs` (union-find)."""
    parents: dict[int, int] = {}

    def find_root(node: int) -> int:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parents[node]
        return node

    for source_id, target_id in pairs:
        parents[find_root(target_id)] = find_root(source_id)
    groups = defaultdict(list)
    for ids in pairs:
        groups[find_root(ids[0])].append(ids)
    return list(groups.values())


def _draw_pairs(
    groups: list[list[_SentenceIds]], size: int, excluded_ids: set[int]
) -> set[_SentenceIds]:
    """Return up to `size` pairs from the shuffled `groups`, none with one of `excluded_ids`."""
    drawn: set[_SentenceIds] = set()
    # Small groups come first, so that no sentence and its variants dominate the set.
    for candidates in (
        (group for group in groups if len(group) <= max(1, size // 10)),
        groups,
        ([ids] for group in sorted(groups, key=len) for ids in group),
    ):
        for group in candidates:
            if len(drawn) == size:
                return drawn
            if len(drawn) + len(group) <= size and all(map(excluded_ids.isdisjoint, group)):
                drawn.update(group)
    return drawn
