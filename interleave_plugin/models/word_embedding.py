"""`--word-embeddings`: a vector for each frequent source word, added to each of its pieces.

A small subword vocabulary splits most words, and little data is too little to learn to join them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.word_finder import WordFinder

NO_WORD = 0
"""The id of EOS and of the words that have no vector. Its row stays zero."""


class WordEmbedding(nn.Module):
    """`words` are in lower case. The vectors begin at zero, so a new module changes no output."""

    def __init__(self, vocabulary: Vocabulary, words: Sequence[str], embed_dim: int) -> None:
        super().__init__()
        self.ids = {word: index for index, word in enumerate(words, NO_WORD + 1)}
        self._finder = WordFinder(vocabulary)
        self.weight = nn.Parameter(torch.zeros(len(words) + 1, embed_dim))

    def assign_word_ids(self, tokens: np.ndarray) -> np.ndarray:
        """Return the id of each token's word, however that is segmented.

        `tokens` (length,) are concatenated sentences that each end in EOS.
        """
        words = self._finder.find_words(tokens)
        ids = np.array([self.ids.get(form.lower(), NO_WORD) for form in words.forms], np.int64)
        changes = np.zeros(len(tokens), np.int64)
        changes[words.starts] = ids
        changes[words.ends] -= ids
        return changes.cumsum()

    def forward(self, word_ids: Tensor) -> Tensor:
        return functional.embedding(word_ids, self.weight, padding_idx=NO_WORD)
