"""The factored decoder's output layer: from one hidden state, a tag decision and then a piece."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from interleave_plugin.models.batch import PackedSide
from interleave_plugin.models.factored.tag_embedding import (
    CONTINUE_WORD,
    END_SENTENCE,
    FIRST_TAG,
    TagEmbedding,
    get_decision_tokens,
)
from interleave_plugin.models.factored.tag_tree import TagTree
from interleave_plugin.ops.cross_entropy import (
    IGNORE_INDEX,
    BatchLosses,
    compute_label_smoothed_loss,
    compute_linear_cross_entropy,
    get_output_weights,
)
from interleave_plugin.ops.forward_context import ForwardContext
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import PAD

_FFN_EXPANSION = 2
# Label smoothing gives no tag decision more than 1 / this of its mass. Spread over the three
# decisions of a dummy tag, it would give EOS 5% at every position, and outputs would end early.
_MIN_SMOOTHING_CLASSES = 100


class FactoredOutput(nn.Module):
    """Models p(tag decision | state) * p(piece | state, tag decision)."""

    piece_tokens: Tensor
    """(pieces,), the dictionary index of each class of the piece softmax."""
    token_to_piece: Tensor
    """(vocab_size,), the inverse; PAD maps to `IGNORE_INDEX`."""
    decision_tokens: Tensor
    """(decisions,), the dictionary index of each tag decision."""

    def __init__(self, vocabulary: Vocabulary, dim: int, dropout_p: float) -> None:
        super().__init__()
        self.tree = TagTree(vocabulary, dim)
        self.tag_embedding = TagEmbedding(vocabulary, dim, init_std=0.5)
        # The names of submodules are keys in checkpoints.
        self.for_tag = _FeedForward(dim, dropout_p)
        self.for_piece = _FeedForward(dim, dropout_p)
        piece_tokens = torch.tensor(vocabulary.pieces)
        token_to_piece = torch.zeros(len(vocabulary.symbols), dtype=torch.long)
        token_to_piece[piece_tokens] = torch.arange(len(piece_tokens))
        token_to_piece[PAD] = IGNORE_INDEX
        decision_tokens = torch.tensor(get_decision_tokens(vocabulary))
        self.register_buffer("piece_tokens", piece_tokens, persistent=False)
        self.register_buffer("token_to_piece", token_to_piece, persistent=False)
        self.register_buffer("decision_tokens", decision_tokens, persistent=False)

    def compute_decision_log_probs(
        self, hidden_states: Tensor, context: ForwardContext, temperature: float = 1
    ) -> Tensor:
        """Map (rows, dim) to fp32 log-probabilities (rows, decisions)."""
        features = self.for_tag(hidden_states, context)
        logits = context.apply_linear(features, self.tree.compute_edge_weights)
        return self.tree.compute_log_probs(logits if temperature == 1 else logits / temperature)

    def compute_piece_states(
        self, hidden_states: Tensor, decisions: Tensor, context: ForwardContext
    ) -> Tensor:
        """Condition (rows, dim) on `decisions` (rows,), giving the piece softmax's input."""
        tag_vectors = context.get_cached(self.tag_embedding.compute_table)
        return self.for_piece(hidden_states + tag_vectors.index_select(0, decisions), context)

    def compute_losses(
        self,
        hidden_states: Tensor,
        target: PackedSide,
        output_projection: nn.Linear,
        smoothing: float,
        rdrop_weight: float,
        context: ForwardContext,
    ) -> BatchLosses:
        """Sum the losses of the tag decisions and of the pieces, for states (rows, dim)."""
        decisions, piece_rows = target.targets, target.piece_rows
        assert decisions is not None and piece_rows is not None
        log_probs = self.compute_decision_log_probs(hidden_states, context)
        decision_smoothing = smoothing * min(1, (log_probs.size(1) - 1) / _MIN_SMOOTHING_CLASSES)
        decision_losses = compute_label_smoothed_loss(
            log_probs, decisions, decision_smoothing, rdrop_weight
        )
        piece_states = self.compute_piece_states(
            hidden_states.index_select(0, piece_rows), decisions[piece_rows], context
        )
        weights = get_output_weights(output_projection, self.piece_tokens)
        piece_targets = self.token_to_piece[target.piece_targets]
        piece_losses = compute_linear_cross_entropy(
            piece_states, weights, piece_targets, smoothing, rdrop_weight, context.dtype
        )
        losses = BatchLosses.from_tokens(decision_losses, decisions >= FIRST_TAG)
        return losses._replace(
            loss=losses.loss + piece_losses.loss, nll=losses.nll + piece_losses.nll.sum()
        )

    def compute_token_log_probs(
        self,
        hidden_states: Tensor,
        tokens: Tensor,
        output_projection: nn.Linear,
        context: ForwardContext,
    ) -> Tensor:
        """Express the model as an interleaved one: a distribution after every input token.

        Args:
            hidden_states: (rows, dim), with a row for each of `tokens` that is not a tag.
            tokens: (tokens,), the concatenated decoder inputs with their tags.
            output_projection: the decoder's output layer.
            context: the current forward pass.

        Returns:
            Log-probabilities of shape (tokens, vocab_size).
        """
        decisions = self.tag_embedding.token_to_decision[tokens]
        is_tag = decisions >= FIRST_TAG
        hidden_states = hidden_states.index_select(0, (~is_tag).cumsum(0) - 1)
        decisions = decisions.masked_fill(~is_tag, CONTINUE_WORD)
        piece_states = self.compute_piece_states(hidden_states, decisions, context)
        piece_logits = context.apply_linear(
            piece_states, get_output_weights, output_projection, self.piece_tokens
        )
        decision_log_probs = self.compute_decision_log_probs(hidden_states, context)
        # After a tag the decision is made, and a piece follows with certainty.
        continue_log_prob = decision_log_probs[:, CONTINUE_WORD, None] * ~is_tag[:, None]
        other_log_probs = decision_log_probs[:, END_SENTENCE:].masked_fill(
            is_tag[:, None], -torch.inf
        )
        log_probs = other_log_probs.new_full((len(tokens), len(self.token_to_piece)), -torch.inf)
        log_probs[:, self.piece_tokens] = piece_logits.float().log_softmax(1) + continue_log_prob
        log_probs[:, self.decision_tokens[END_SENTENCE:]] = other_log_probs
        return log_probs


class _FeedForward(nn.Module):
    """A post-norm transformer feed-forward block. `widen` and `narrow` are its fc1 and fc2."""

    def __init__(self, dim: int, dropout_p: float) -> None:
        super().__init__()
        self.widen = nn.Linear(dim, _FFN_EXPANSION * dim)
        self.narrow = nn.Linear(_FFN_EXPANSION * dim, dim)
        self.norm = nn.LayerNorm(dim)
        self.dropout_p = dropout_p

    def forward(self, inputs: Tensor, context: ForwardContext) -> Tensor:
        activations = context.apply_layers(inputs, self.widen).relu()
        output = context.apply_layers(activations, self.narrow)
        return self.norm(context.apply_dropout_add(inputs, output, self.dropout_p))
