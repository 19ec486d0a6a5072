"""Holdout splitting and overlap detection, against brute force."""

import random
from itertools import combinations

import pytest

from interleave_plugin.corpus.holdout import split_holdout
from interleave_plugin.corpus.overlap import find_overlap
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError


def make_random_pairs(count, sentence_count, seed):
    rng = random.Random(seed)
    return [
        tuple(Sentence(f"s{rng.randrange(sentence_count)}", None, line) for _ in range(2))
        for line in range(count)
    ]


def get_texts(pairs):
    return [(source.text, target.text) for source, target in pairs]


@pytest.mark.parametrize("sentence_count", [60, 150, 400, 100_000])
@pytest.mark.parametrize("seed", range(5))
def test_splits_share_no_side_and_every_pair_is_counted(sentence_count, seed):
    pairs = make_random_pairs(300, sentence_count, seed)
    holdout = split_holdout(pairs, 11, seed)
    splits = [holdout.train, holdout.valid, holdout.test]
    assert (len(holdout.valid), len(holdout.test)) == (11, 11)
    for first, second in combinations(map(get_texts, splits), 2):
        assert not [(a, b) for a in first for b in second if a[0] == b[0] or a[1] == b[1]]
    assert holdout.dropped["duplicate"] == len(pairs) - len(set(get_texts(pairs)))
    assert sum(map(len, splits)) + sum(holdout.dropped.values()) == len(pairs)
    assert all(split == sorted(split, key=lambda pair: pair[0].line) for split in splits)
    if sentence_count >= 400:
        assert "overlapping the holdout" not in holdout.dropped


def test_the_seed_alone_decides_the_split():
    pairs = make_random_pairs(100, 1_000, 0)
    assert split_holdout(pairs, 10, 1) == split_holdout(iter(pairs), 10, 1)
    assert split_holdout(pairs, 10, 1).test != split_holdout(pairs, 10, 2).test


def test_a_sorted_corpus_is_sampled_throughout():
    pairs = make_random_pairs(2_000, 10**9, 0)
    lines = [source.line for source, _ in split_holdout(pairs, 200).test]
    assert {line // 200 for line in lines} == set(range(10))


@pytest.mark.parametrize(("count", "sentence_count"), [(20, 10**9), (15, 10**9), (500, 2)])
def test_too_few_distinct_pairs(count, sentence_count):
    with pytest.raises(InputError, match="cannot hold out 2 x 10 pairs"):
        split_holdout(make_random_pairs(count, sentence_count, 0), 10)


def test_overlap_equals_brute_force():
    train, test = (get_texts(make_random_pairs(100, 300, seed)) for seed in (1, 2))
    expected = [
        [index for index, pair in enumerate(test) if any(pair[side] == t[side] for t in train)]
        for side in (0, 1)
    ]
    overlap = find_overlap(iter(train), test)
    assert list(overlap) == expected
    assert overlap.indices == sorted({*expected[0], *expected[1]})


def test_overlap_ignores_tokenisation_and_empty_text():
    test = [("Ba\u0308r .", "x"), ("", ""), ("y", "Bär.")]
    assert find_overlap([("Bär.", ""), ("", "z")], test) == ([0], [])
