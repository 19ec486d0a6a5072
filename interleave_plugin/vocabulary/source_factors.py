"""Chooses the source lemmas and the whole source words that get an embedding of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

# A rarer word's embedding would only memorise its sentences.
_MIN_COUNT = 3
# With tied embeddings, each lemma is also a class of an interleaved decoder's output layer.
_MAX_LEMMAS = 4_000
MAX_WORDS = 16_000


def get_lemma_symbol(lemma: str) -> str:
    """Return the dictionary symbol of `lemma`, regardless of its case: `<lemma=haus>`."""
    return f"<lemma={lemma.lower().replace(' ', '_')}>"


def select_lemma_symbols(lemma_counts: Iterable[tuple[str, int]]) -> list[str]:
    """Return the symbols of the frequent lemmas, most frequent first."""
    lemmas = select_frequent_words(lemma_counts, _MAX_LEMMAS)
    return list(dict.fromkeys(map(get_lemma_symbol, lemmas)))


def select_frequent_words(
    word_counts: Iterable[tuple[str, int]], limit: int = MAX_WORDS
) -> list[str]:
    """Return up to `limit` words that have a letter, in lower case and most frequent first."""
    counts: Counter[str] = Counter()
    for word, count in word_counts:
        if any(map(str.isalpha, word)):
            counts[word.lower()] += count
    return [word for word, count in counts.most_common(limit) if count >= _MIN_COUNT]
