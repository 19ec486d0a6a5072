"""The input features of the morphological tagger, as a sparse matrix with one row a word."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, groupby

import numpy as np
from scipy import sparse

from interleave_plugin.corpus.tagging.trained.text_statistics import (
    EMBED_DIM,
    TextStatistics,
    list_splits,
)

_OFFSETS = (-2, -1, 0, 1, 2)
_EMBEDDING_OFFSETS = (-1, 0, 1)
_EMBEDDING_SCALE = 2.0
_BOUNDARY = ""
_CACHE_SIZE = 1 << 16


def get_shape(text: str) -> str:
    """Return the Unicode categories in `text`, without repeats: `LuLl` for `Anna`."""
    return "".join(category for category, _ in groupby(map(unicodedata.category, text)))


class FeatureExtractor:
    """Maps words in context to feature rows.

    Args:
        statistics: The statistics of the unannotated text.
        names: The known features, in column order. None adds each feature that is extracted.
    """

    def __init__(self, statistics: TextStatistics, names: Sequence[str] | None = None) -> None:
        self.statistics = statistics
        self.indices = {name: index for index, name in enumerate(names or ())}
        self._is_frozen = names is not None
        self._get_word_features = lru_cache(_CACHE_SIZE)(self._compute_word_features)

    def extract(self, sentences: Sequence[Sequence[str]]) -> sparse.csr_array:
        """Return shape (words, features): the embedding columns, then the indicator features."""
        margin = [_BOUNDARY] * max(_OFFSETS)
        forms = [*margin, *chain.from_iterable([*sentence, *margin] for sentence in sentences)]
        positions = np.flatnonzero([form != _BOUNDARY for form in forms])
        word_features = list(map(self._get_word_features, forms))
        columns: list[int] = []
        row_offsets = [0]
        for position in positions.tolist():
            for index, offset in enumerate(_OFFSETS):
                columns += word_features[position + offset][index]
            columns += self._look_up(_list_context_features(*forms[position - 1 : position + 2]))
            row_offsets.append(len(columns))
        indicators = sparse.csr_array(
            (np.ones(len(columns), np.float32), np.array(columns, np.int32), row_offsets),
            shape=(len(positions), len(self.indices)),
        )
        vectors = _EMBEDDING_SCALE * self.statistics.get_embeddings(forms).astype(np.float32)
        dense = np.hstack([vectors[positions + offset] for offset in _EMBEDDING_OFFSETS])
        return sparse.hstack([sparse.csr_array(dense), indicators], format="csr")

    @property
    def column_count(self) -> int:
        return len(_EMBEDDING_OFFSETS) * EMBED_DIM + len(self.indices)

    def _compute_word_features(self, form: str) -> list[list[int]]:
        """Return the columns that `form` contributes from each of `_OFFSETS`."""
        word, shape = form.lower(), get_shape(form)
        distant = [f"word {word}", f"suffix2 {word[-2:]}"]
        adjacent = [*distant, f"suffix1 {word[-1:]}", f"suffix3 {word[-3:]}", f"shape {shape}"]
        own = [
            "bias",
            *adjacent,
            # A repeated feature has the value 2, so it is regularised less.
            *(f"suffix{length} {word[-length:]}" for length in (1, 2, 3)),
            f"form {form}",
            f"length {min(len(word), 8)}",
            f"casing {shape[:2]} {self.statistics.describe_casing(word)}",
            *(f"suffix{length} {word[-length:]}" for length in (4, 5) if len(word) > length),
            *(f"prefix {word[:length]}" for length in (1, 2, 3, 4) if len(word) > length),
            *(f"stem {stem}" for stem, _ in list_splits(word)),
            *(f"alternation {pair}" for pair in self.statistics.list_alternations(word)),
        ]
        return [
            self._look_up(f"{offset} {name}" for name in (own, adjacent, distant)[abs(offset)])
            for offset in _OFFSETS
        ]

    def _look_up(self, names: Iterable[str]) -> list[int]:
        if self._is_frozen:
            return [index for index in map(self.indices.get, names) if index is not None]
        return [self.indices.setdefault(name, len(self.indices)) for name in names]


def _list_context_features(previous: str, form: str, following: str) -> list[str]:
    previous, word, following = previous.lower(), form.lower(), following.lower()
    return [
        f"capital {form[0].isupper()} {previous[-1:].isalnum()}",
        f"previous+word {previous} {word}",
        f"word+next {word} {following}",
        f"previous+suffix {previous} {word[-1:]}",
        f"left suffixes {previous[-2:]} {word[-1:]}",
        f"right suffixes {word[-1:]} {following[-1:]}",
    ]
