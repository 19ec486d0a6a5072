"""What unannotated text says about a word: its frequency, its paradigm and its embedding."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

EMBED_DIM = 32
MAX_ENDING_LENGTH = 3
MIN_STEM_LENGTH = 3
_MAX_VOCABULARY_SIZE = 200_000
_CONTEXT_WORD_COUNT = 200
_CONTEXT_SUFFIX_LENGTH = 2
_ENDING_COUNT = 60
_MAX_DENSE_SVD_SIZE = 300


@dataclass(frozen=True)
class TextStatistics:
    counts: dict[str, int]
    """The frequency of each lower-cased word, in the order of the rows of `embeddings`."""
    capitalized_counts: dict[str, int]
    """How often each lower-cased word is capitalised after the start of a sentence."""
    lowercase_counts: dict[str, int]
    """How often each word is written in lower case."""
    embeddings: np.ndarray
    """Shape (words + 1, EMBED_DIM). The last row, for unknown words, is zero."""

    @cached_property
    def _word_indices(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.counts)}

    @cached_property
    def _endings_by_stem(self) -> dict[str, list[str]]:
        splits = [split for word in self.counts for split in list_splits(word)]
        stem_counts = Counter(stem for stem, _ in splits)
        ending_counts = Counter(ending for stem, ending in splits if stem_counts[stem] > 1)
        frequent_endings = dict(ending_counts.most_common(_ENDING_COUNT))
        endings = defaultdict(list)
        for stem, ending in splits:
            if ending in frequent_endings:
                endings[stem].append(ending)
        return dict(endings)

    def get_embeddings(self, forms: Sequence[str]) -> np.ndarray:
        """Return shape (len(forms), EMBED_DIM)."""
        return self.embeddings[[self._word_indices.get(form.lower(), -1) for form in forms]]

    def list_alternations(self, word: str) -> list[str]:
        """Return `a>b` for each ending `a` of `word` whose stem also occurs with the ending `b`."""
        return [
            f"{ending}>{other}"
            for stem, ending in list_splits(word)
            for other in self._endings_by_stem.get(stem, ())
            # A common first letter belongs to the stem, and is covered by a longer one.
            if other[:1] != ending[:1]
        ]

    def list_related_words(self, word: str) -> list[str]:
        """Return the words that differ from `word` only by a frequent ending."""
        splits = list_splits(word)
        return [stem + end for stem, _ in splits for end in self._endings_by_stem.get(stem, ())]

    def describe_casing(self, word: str) -> str:
        """Return whether the lower-cased `word` occurs capitalised, in lower case, or both."""
        upper, lower = self.capitalized_counts.get(word, 0), self.lowercase_counts.get(word, 0)
        return f"{min(upper, 2)}{min(lower, 2)}"


def list_splits(word: str) -> list[tuple[str, str]]:
    """Return the (stem, ending) pairs of `word`, the empty ending included."""
    first = max(MIN_STEM_LENGTH, len(word) - MAX_ENDING_LENGTH)
    return [(word[:index], word[index:]) for index in range(first, len(word) + 1)]


def compute_text_statistics(sentences: Sequence[Sequence[str]]) -> TextStatistics:
    """Return the statistics of tokenized `sentences`."""
    all_counts = Counter(form.lower() for forms in sentences for form in forms)
    counts = dict(all_counts.most_common(_MAX_VOCABULARY_SIZE))
    capitalized = Counter(
        form.lower() for forms in sentences for form in forms[1:] if form[0].isupper()
    )
    lowercase = Counter(form for forms in sentences for form in forms if form.islower())
    return TextStatistics(
        counts,
        {word: count for word, count in capitalized.items() if word in counts},
        {word: count for word, count in lowercase.items() if word in counts},
        _compute_embeddings(_count_contexts(sentences, list(counts))),
    )


def _count_contexts(sentences: Sequence[Sequence[str]], words: list[str]) -> sparse.csr_array:
    """Count each word's left and right neighbours; an infrequent neighbour counts as its suffix.

    Returns shape (len(words) + 1, contexts). The last row is empty.
    """
    word_indices = {word: index for index, word in enumerate(words)}
    contexts = [
        word if index < _CONTEXT_WORD_COUNT else f" {word[-_CONTEXT_SUFFIX_LENGTH:]}"
        for index, word in enumerate(words)
    ]
    # The empty string, at index -1, stands for sentence boundaries and unknown words.
    context_names, context_indices = np.unique([*contexts, ""], return_inverse=True)
    tokens = np.fromiter(
        (word_indices.get(form.lower(), -1) for forms in sentences for form in ("", *forms, "")),
        np.int32,
    )
    positions = np.flatnonzero(tokens >= 0)
    ones, shape = np.ones(len(positions), np.float32), (len(words) + 1, len(context_names))
    sides = [
        sparse.csr_array((ones, (tokens[positions], context_indices[tokens[neighbours]])), shape)
        for neighbours in (positions - 1, positions + 1)
    ]
    return sparse.hstack(sides, format="csr")


def _compute_embeddings(counts: sparse.csr_array) -> np.ndarray:
    """Return the truncated SVD of the Hellinger-transformed `counts`, with unit-length rows."""
    totals = np.maximum(counts.sum(axis=1), 1)[:, None]
    matrix = counts.multiply(1 / totals).sqrt().tocsr()
    if min(matrix.shape) <= _MAX_DENSE_SVD_SIZE:
        # On a small, rank-deficient matrix ARPACK restarts from vectors that cannot be seeded.
        _, singular_values, components = np.linalg.svd(matrix.toarray(), full_matrices=False)
        singular_values, components = singular_values[:EMBED_DIM], components[:EMBED_DIM]
    else:
        _, singular_values, components = svds(matrix, EMBED_DIM, v0=np.ones(min(matrix.shape)))
    vectors = matrix @ components.T / np.sqrt(np.maximum(singular_values, 1e-6))
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    # A word with few occurrences has an unreliable vector.
    vectors *= totals / (totals + 2)
    return np.pad(vectors, ((0, 0), (0, EMBED_DIM - len(components)))).astype(np.float16)
