"""Tag embeddings that are sums over the tag's attributes, and are added to the word's pieces."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS, PAD
from interleave_plugin.vocabulary.tags import Tag

Array = TypeVar("Array", np.ndarray, Tensor)

# A tag decision is what follows a piece: the word continues, the sentence ends, or a new word
# begins with tag i, whose decision index is FIRST_TAG + i.
CONTINUE_WORD, END_SENTENCE, FIRST_TAG = range(3)

# The rows of `TagEmbedding.weight` are in the sorted order of such pairs, so checkpoints depend on
# this spelling.
_CONTINUE_WORD_ATTRIBUTE = ("go on", "")


def get_decision_tokens(vocabulary: Vocabulary) -> list[int]:
    """Return the token of each tag decision. `CONTINUE_WORD` emits none, and maps to PAD."""
    return [PAD, EOS, *vocabulary.tags]


def get_tag_attributes(tag: Tag) -> dict[str, str]:
    """Map each attribute of `tag` to its value. The POS is the attribute with the empty name."""
    features = (feature.partition("=") for feature in tag.feature_list)
    return {"": tag.pos, **{name or "=": "=" + value for name, _, value in features}}


def list_attribute_values(vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """Return the attribute and value of each row of `TagEmbedding.weight`."""
    return sorted(set().union(*_list_attribute_sets(vocabulary)))


def _list_attribute_sets(vocabulary: Vocabulary) -> list[set[tuple[str, str]]]:
    """Return the attributes and values of each tag decision."""
    tag_sets = (set(get_tag_attributes(tag).items()) for tag in vocabulary.tags.values())
    return [{_CONTINUE_WORD_ATTRIBUTE}, set(), *tag_sets]


class TagEmbedding(nn.Module):
    """Embeds a tag decision as the scaled sum of the vectors of its POS and features."""

    token_to_decision: Tensor
    """(vocab_size,); pieces map to `CONTINUE_WORD`."""
    attribute_matrix: Tensor
    """(decisions, attribute values), with rows of unit norm."""

    def __init__(self, vocabulary: Vocabulary, embed_dim: int, init_std: float) -> None:
        super().__init__()
        decision_tokens = get_decision_tokens(vocabulary)
        self._host_token_to_decision = np.full(len(vocabulary.symbols), CONTINUE_WORD)
        self._host_token_to_decision[decision_tokens] = np.arange(len(decision_tokens))
        token_to_decision = torch.tensor(self._host_token_to_decision)
        self.has_lemmas = bool(vocabulary.lemmas)
        self._first_lemma = len(vocabulary.symbols) - len(vocabulary.lemmas)
        self.register_buffer("token_to_decision", token_to_decision, persistent=False)

        attribute_sets, columns = (
            _list_attribute_sets(vocabulary),
            list_attribute_values(vocabulary),
        )
        matrix = torch.tensor([[c in row for c in columns] for row in attribute_sets]).float()
        matrix /= matrix.sum(1, keepdim=True).clamp_min(1).sqrt()
        self.register_buffer("attribute_matrix", matrix, persistent=False)
        self.weight = nn.Parameter(torch.randn(len(columns), embed_dim) * init_std)

    def compute_table(self) -> Tensor:
        """Return (decisions, embed_dim). The row of `END_SENTENCE` is zero, and means no tag."""
        return self.attribute_matrix @ self.weight

    def assign_word_tags(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For concatenated sentences, return each token's own decision and that of its word."""
        decisions = self._host_token_to_decision[tokens]
        if ((decisions >= FIRST_TAG) & (np.roll(decisions, -1) != CONTINUE_WORD)).any():
            raise InputError("a factored model needs a piece after every tag; this data lacks one")
        return decisions, np.maximum(decisions[_find_word_starts(decisions)], END_SENTENCE)

    def assign_word_lemmas(self, tokens: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """Return the lemma symbol of each token's word, or PAD if that has none."""
        after_tags = np.roll(tokens, -1)[_find_word_starts(decisions)]
        return np.where(self.is_lemma(after_tags), after_tags, PAD)

    def is_lemma(self, tokens: Array) -> Array:
        """Return a mask of the lemma symbols, which are folded into the pieces like the tags."""
        return tokens >= self._first_lemma


def _find_word_starts(decisions: np.ndarray) -> np.ndarray:
    """Return for each token the index of its word's tag."""
    return np.maximum.accumulate(np.arange(len(decisions)) * (decisions != CONTINUE_WORD))
