"""The input that tells a labelling decoder which word to label at each step."""

from __future__ import annotations

import re
import zlib
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from interleave_plugin.models.batch import PackedSide
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS

WORD_INPUTS = ("spelling", "states", "none")

# Checkpoints depend on the features and on their hash. Bucket 0 is padding.
_BUCKET_COUNT = 1 << 15
_PREFIX_LENGTHS, _SUFFIX_LENGTHS = (1, 2, 3, 4), (1, 2, 3, 4, 5)
_FEATURE_COUNT = 3 + len(_PREFIX_LENGTHS) + len(_SUFFIX_LENGTHS)
_CONVOLUTION_COUNT = 2
_LONG_RUN = re.compile(r"(.)\1{2,}")


def pool_words(hidden_states: Tensor, source: PackedSide) -> Tensor:
    """Sum the rows (rows, dim) of each word, to (batch, max_length, dim). EOS counts as a word."""
    layout = source.layout
    assert source.word_indices is not None
    indices = layout.sentence_indices * layout.max_length + source.word_indices
    sums = hidden_states.new_zeros(layout.batch_size * layout.max_length, hidden_states.size(1))
    sums = sums.index_add(0, indices, hidden_states * layout.is_token[:, None])
    return sums.view(layout.batch_size, layout.max_length, -1)


def normalize_word_states(word_states: Tensor, embed_dim: int) -> Tensor:
    """Map (batch, max_length, dim) to (batch, max_length, embed_dim), with no parameters."""
    if embed_dim != word_states.size(2):
        word_states = functional.adaptive_avg_pool1d(word_states, embed_dim)
    return functional.layer_norm(word_states, (embed_dim,))


@lru_cache(maxsize=1 << 17)
def hash_spelling(word: str) -> tuple[int, ...]:
    """Return the buckets of the word's form, lowercased form, shape, prefixes and suffixes."""
    lowercased = word.lower()
    classes = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    features = [word, lowercased, _LONG_RUN.sub(r"\1\1", "".join(classes))]
    features += [lowercased[:length] for length in _PREFIX_LENGTHS]
    features += [lowercased[-length:] for length in _SUFFIX_LENGTHS]
    hashes = (zlib.crc32(f"{index} {text}".encode()) for index, text in enumerate(features))
    return tuple(1 + value % (_BUCKET_COUNT - 1) for value in hashes)


class SpellingEncoder(nn.Module):
    """Adds hashed spelling features to each word's encoder state, and mixes in its neighbours.

    Subword pieces hide a word's suffix and capitalisation, and a small treebank is too little
    data for attention to learn which word is adjacent.
    """

    def __init__(self, vocabulary: Vocabulary, embed_dim: int, dropout_p: float) -> None:
        super().__init__()
        self.vocabulary, self.dropout_p = vocabulary, dropout_p
        self.embed_features = nn.Embedding(_BUCKET_COUNT, embed_dim // 2, padding_idx=0)
        self.embed_features.weight.data.mul_(0.05)
        self.feature_projection = nn.Linear(embed_dim // 2, embed_dim)
        self.convolutions = nn.ModuleList(
            nn.Linear(3 * embed_dim, embed_dim) for _ in range(_CONVOLUTION_COUNT)
        )

    def extract_features(self, tokens: np.ndarray, word_indices: np.ndarray) -> np.ndarray:
        """For concatenated sentences, return (tokens, features): zeros but at a word's start."""
        # The last term separates two empty sentences, whose only word index is 0.
        is_start = (np.diff(word_indices, prepend=-1) != 0) | (np.roll(tokens, 1) == EOS)
        starts, token_list = np.flatnonzero(is_start).tolist(), tokens.tolist()
        features = np.zeros((len(tokens), _FEATURE_COUNT), dtype=np.int64)
        features[starts] = [
            hash_spelling(self.vocabulary.decode_text(token_list[start:end]))
            for start, end in zip(starts, [*starts[1:], None])
        ]
        return features

    def forward(self, word_states: Tensor, source: PackedSide, context: ForwardContext) -> Tensor:
        """Map normalised word states (batch, max_length, embed_dim) to the same shape."""
        assert source.spelling is not None
        embeddings = self.embed_features(source.spelling)
        feature_mask = context.apply_dropout(torch.ones_like(embeddings[:, :, :1]), self.dropout_p)
        spelling = pool_words((embeddings * feature_mask).sum(1), source)
        spelling = functional.layer_norm(spelling, spelling.shape[2:])
        # Without this mask, the last word would see padding and depend on the batch.
        is_word = pool_words(embeddings.new_ones(len(embeddings), 1), source) > 0
        states = word_states + self.feature_projection(spelling)
        for convolution in self.convolutions:
            padded = functional.pad(states * is_word, (0, 0, 1, 1))
            windows = torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], 2)
            states = states + convolution(context.apply_dropout(windows, self.dropout_p)).relu()
        return functional.layer_norm(states, states.shape[2:])
