"""`--bidirectional`: bidirectional pretraining (Ding, Wu and Tao 2021)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from fairseq.data import LanguagePairDataset

from interleave_plugin.data.in_memory_dataset import InMemoryDataset
from interleave_plugin.data.language_pair_dataset import FastLanguagePairDataset
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.special_symbols import PAD
from interleave_plugin.vocabulary.tags import TagSet


def add_reversed_pairs(
    dataset: LanguagePairDataset, manifest: Manifest, max_lengths: Sequence[float]
) -> LanguagePairDataset:
    """Return the pairs of `dataset`, followed by the same pairs with their sides swapped.

    A swapped pair that exceeds `max_lengths` (source, target) is not added.
    """
    source, target = map(InMemoryDataset.from_dataset, (dataset.src, dataset.tgt))
    reversed_source = _convert_tags(target, manifest, manifest.target_tags, manifest.source_tags)
    reversed_target = _convert_tags(source, manifest, manifest.source_tags, manifest.target_tags)
    fits = (reversed_source.sizes <= max_lengths[0]) & (reversed_target.sizes <= max_lengths[1])
    indices = np.flatnonzero(fits)
    return FastLanguagePairDataset.from_dataset(
        dataset,
        source.concatenate(reversed_source.select_sentences(indices)),
        target.concatenate(reversed_target.select_sentences(indices)),
    )


def _convert_tags(
    sentences: InMemoryDataset, manifest: Manifest, old_tags: TagSet, new_tags: TagSet
) -> InMemoryDataset:
    """Replace each tag by the nearest of `new_tags`, since a side can embed only its own tags.

    For an untagged side, the tags are removed. Lemma symbols always are.
    """
    token_map = np.arange(len(manifest.symbols), dtype=np.int32)
    token_map[manifest.lemma_indices] = PAD
    for tag in old_tags:
        replacement = manifest.index[new_tags.find_nearest(tag).symbol] if new_tags else PAD
        token_map[manifest.index[tag.symbol]] = replacement
    tokens = token_map[sentences.tokens]
    is_kept = tokens != PAD
    sizes = np.diff(is_kept.cumsum()[sentences.ends - 1], prepend=0)
    return InMemoryDataset(tokens[is_kept], sizes)
