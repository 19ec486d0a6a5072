"""Word alignment and phrase extraction, against known answers and brute force."""

from itertools import combinations

import numpy as np
import pytest

from interleave_plugin.data.in_memory_dataset import InMemoryDataset
from interleave_plugin.data.phrases.alignment import align_words
from interleave_plugin.data.phrases.table import extract_phrases

VOCAB_SIZE = 400


def build_dataset(sentences):
    return InMemoryDataset(np.concatenate(sentences), np.array(list(map(len, sentences))))


@pytest.mark.parametrize("seed", range(3))
def test_the_links_of_a_cipher_with_reordering_and_insertions_are_recovered(seed):
    rng = np.random.default_rng(seed)
    zipf = 1 / np.arange(1, VOCAB_SIZE + 1)
    sources, targets, expected = [], [], set()
    source_offset = target_offset = 0
    for length in rng.integers(1, 25, 400):
        source = rng.choice(VOCAB_SIZE, length, p=zipf / zipf.sum())
        order = np.argsort(np.arange(length) + 3 * (rng.random(length) < 0.1), kind="stable")
        order = np.insert(order, rng.integers(length), -1) if rng.random() < 0.5 else order
        sources.append(source)
        targets.append(np.where(order < 0, 2 * VOCAB_SIZE, source[order] + VOCAB_SIZE))
        expected |= {(source_offset + i, target_offset + j) for j, i in enumerate(order) if i >= 0}
        source_offset, target_offset = source_offset + length, target_offset + len(order)
    actual = set(zip(*align_words(build_dataset(sources), build_dataset(targets))))
    assert len(actual & expected) > 0.95 * max(len(actual), len(expected))


def list_phrases_by_brute_force(links, source_range, target_range):
    linked_sources, linked_targets = map(set, links)
    for start, end in combinations(source_range, 2):
        for target_start, target_end in combinations(target_range, 2):
            length = end - start
            if (
                length <= 7
                and abs(target_end - target_start - length) <= 2 + (length - 1) // 3
                and {start, end - 1} <= linked_sources
                and {target_start, target_end - 1} <= linked_targets
                and all((start <= i < end) == (target_start <= j < target_end) for i, j in links.T)
            ):
                yield start, end, target_start, target_end


@pytest.mark.parametrize("seed", range(10))
def test_extracted_phrases_equal_those_of_brute_force(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, 11, (2, 8))
    ends = sizes.cumsum(1)
    all_links, expected = [], []
    for size, end in zip(sizes.T, ends.T):
        distances = abs(np.subtract.outer(*map(np.arange, size)))
        links = (np.argwhere(rng.random(size) < 0.6 / (1 + distances) ** 3) + end - size).T
        all_links.append(links)
        expected += list_phrases_by_brute_force(links, *map(range, end - size, end + 1))
    spans = extract_phrases(np.concatenate(all_links, axis=1), sizes[0], ends[1, -1])
    assert expected
    assert sorted(map(tuple, spans.reshape(4, -1).T)) == sorted(expected)
