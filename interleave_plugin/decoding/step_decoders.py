"""Step decoders: the interface between the search and a model or an ensemble."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from interleave_plugin.decoding.blocked_vocabulary import BlockedVocabulary, Prediction
from interleave_plugin.decoding.inference_model import InferenceModel
from interleave_plugin.errors import InputError
from interleave_plugin.models.base import InterleaveModel
from interleave_plugin.models.convolution import IncrementalConvolutions
from interleave_plugin.models.factored.tag_embedding import CONTINUE_WORD, END_SENTENCE, FIRST_TAG
from interleave_plugin.vocabulary.special_symbols import EOS, PAD


class SourceBatch(NamedTuple):
    net_input: dict[str, Tensor]
    """As fairseq's, on the CPU."""
    beam_size: int
    need_attention: bool = False


class StepDecoder(Protocol):
    """Decodes one batch. It starts with one row per sentence; `predict` and `advance` alternate."""

    is_compiled: bool
    """Whether a new batch size costs nothing. Otherwise it costs a kernel lookup or a copy."""

    def predict(self) -> Prediction:
        """Return the probabilities of each row's next token."""

    def advance(self, beam_indices: Tensor, tokens: Tensor) -> None:
        """Make new row i the row `beam_indices[i]` of the same sentence, plus `tokens[i]`."""

    def select_sentences(self, sentence_indices: Tensor, rows: Tensor) -> None:
        """Keep only the sentences `sentence_indices`, whose rows are `rows`."""

    def get_attention(self) -> Tensor:
        """Return the last prediction's attention over `src_tokens`, as (batch, source_length).

        Only with `need_attention`, one row per sentence and no `select_sentences`.
        """


StepDecoderFactory = Callable[[SourceBatch], StepDecoder]


def is_factored(model: Any, task: str) -> bool:
    """Return whether `model`, which may be one of fairseq's, has a factored decoder for `task`."""
    return isinstance(model, InterleaveModel) and model.is_factored(task)


def create_decoder_factory(
    models: Sequence[Any], task: str, vocabulary: BlockedVocabulary, temperature: float
) -> StepDecoderFactory:
    """Prepare the weights of `models`, and return a function that starts decoding a batch."""
    factories: list[StepDecoderFactory] = []
    for model in models:
        if isinstance(model, InterleaveModel):
            prepared = InferenceModel(model, task, vocabulary, temperature)
            decoder = FactoredStepDecoder if model.is_factored(task) else InterleavedStepDecoder
            factories.append(partial(decoder, prepared))
        else:
            factories.append(partial(FairseqStepDecoder, model, vocabulary, temperature))
    if len(factories) == 1:
        return factories[0]
    return lambda batch: EnsembleStepDecoder([factory(batch) for factory in factories])


class InterleavedStepDecoder:
    """One decoder pass per token, with one softmax over tags and pieces."""

    def __init__(self, model: InferenceModel, batch: SourceBatch) -> None:
        self.model, self.position = model, 0
        src_tokens = batch.net_input["src_tokens"]
        self.context = model.select_context(len(src_tokens) * batch.beam_size)
        self.is_compiled = self.context.is_compiled
        encoder_out = model.model.encode(
            model.task, src_tokens, batch.net_input.get("word_indices"), self.context
        )
        self.incremental = model.decoder.create_incremental_decoder(
            encoder_out, self.context, batch.need_attention
        )
        if blocks := model.decoder.convolutions:
            self.incremental = IncrementalConvolutions(
                blocks, self.incremental, len(src_tokens), self.context
            )
        self.src_tokens = src_tokens
        self.word_vectors = encoder_out.word_vectors
        self.tokens = torch.full((len(src_tokens),), EOS, device=model.vocabulary.device)

    def predict(self) -> Prediction:
        embeddings = self.model.decoder.embed_tokens(self.tokens)
        if self.word_vectors is not None:
            by_sentence = embeddings.unflatten(0, (len(self.word_vectors), -1))
            by_sentence.add_(self.word_vectors[:, self.position, None])
        self.position += 1
        return self.model.predict(self.incremental.step(embeddings), self.context)

    def advance(self, beam_indices: Tensor, tokens: Tensor) -> None:
        self.incremental.reorder(beam_indices)
        self.tokens = tokens

    def select_sentences(self, sentence_indices: Tensor, rows: Tensor) -> None:
        self.incremental.select_sentences(sentence_indices)
        self.tokens = self.tokens[rows]
        if self.word_vectors is not None:
            self.word_vectors = self.word_vectors[sentence_indices]

    def get_attention(self) -> Tensor:
        positions, has_position = self._encoder_positions
        return self.incremental.attention_weights.gather(1, positions) * has_position

    @cached_property
    def _encoder_positions(self) -> tuple[Tensor, Tensor]:
        """Each of `src_tokens`' position in the encoder output, and whether it has one."""
        src_tokens = self.src_tokens.to(self.model.vocabulary.device)
        has_position = src_tokens != PAD
        tag_embedding = self.model.model.get_task_model(self.model.task).encoder.tag_embedding
        if tag_embedding is not None:
            has_position &= tag_embedding.token_to_decision[src_tokens] < FIRST_TAG
            has_position &= ~tag_embedding.is_lemma(src_tokens)
        return (has_position.cumsum(1) - 1).clamp_min(0), has_position


class FactoredStepDecoder(InterleavedStepDecoder):
    """Two search steps per decoder pass: the tag decision, then the piece.

    Attributes:
        word_tags: (rows,), the decision that began each row's current word.
        hidden_states: (rows, dim), the decoder's output; None until the next pass.
        origins: (rows,), between the two steps: each row's beam index during the pass.
    """

    def __init__(self, model: InferenceModel, batch: SourceBatch) -> None:
        super().__init__(model, batch)
        self.tag_embedding, self.output = model.decoder.tag_embedding, model.decoder.factored
        self.tag_vectors = self.context.get_cached(self.tag_embedding.compute_table)
        self.word_tags = torch.full_like(self.tokens, END_SENTENCE)
        self.batch_size, self.decoder_beam_size = len(self.tokens), 1
        self.hidden_states: Tensor | None = None
        self.origins: Tensor | None = None

    def predict(self) -> Prediction:
        model, output, context = self.model, self.output, self.context
        if self.hidden_states is not None:
            decisions = self.tag_embedding.token_to_decision[self.tokens]
            piece_states = output.compute_piece_states(self.hidden_states, decisions, context)
            return model.predict(piece_states, context)
        embeddings = model.decoder.embed_tokens(self.tokens)
        embeddings += self.tag_vectors.index_select(0, self.word_tags)
        self.hidden_states = states = self.incremental.step(embeddings)
        log_probs = output.compute_decision_log_probs(states, context, model.temperature)
        return Prediction(None, log_probs.exp())

    def advance(self, beam_indices: Tensor, tokens: Tensor) -> None:
        self.tokens = tokens
        decisions = self.tag_embedding.token_to_decision[tokens]
        continues_word = decisions == CONTINUE_WORD
        self.word_tags = torch.where(continues_word, self.word_tags[beam_indices], decisions)
        if self.origins is None and self.hidden_states is not None:
            self.hidden_states = self.hidden_states.index_select(0, beam_indices)
            self.origins = beam_indices % self.decoder_beam_size
        elif self.origins is not None:
            # Apply the reordering of both steps to the decoder's state at once.
            offsets = torch.arange(self.batch_size, device=tokens.device) * self.decoder_beam_size
            origins = self.origins[beam_indices].view(self.batch_size, -1)
            self.incremental.reorder((origins + offsets[:, None]).flatten())
            self.decoder_beam_size = origins.size(1)
            self.hidden_states = self.origins = None

    def select_sentences(self, sentence_indices: Tensor, rows: Tensor) -> None:
        super().select_sentences(sentence_indices, rows)
        self.batch_size, self.word_tags = len(sentence_indices), self.word_tags[rows]
        if self.hidden_states is not None and self.origins is not None:
            self.hidden_states = self.hidden_states.index_select(0, rows)
            self.origins = self.origins[rows]


class FairseqStepDecoder:
    """Any of fairseq's own encoder-decoder models."""

    is_compiled = False

    def __init__(
        self, model: Any, vocabulary: BlockedVocabulary, temperature: float, batch: SourceBatch
    ) -> None:
        from fairseq.sequence_generator import EnsembleModel

        self.model, self.vocabulary = EnsembleModel([model]), vocabulary
        self.temperature = temperature
        net_input = {name: value.to(vocabulary.device) for name, value in batch.net_input.items()}
        self.encoder_outs = self.model.forward_encoder(net_input)
        self.incremental_states: list[dict] = [{}]
        self.attention: Tensor | None = None
        self.tokens = torch.full_like(net_input["src_tokens"][:, :1], EOS)  # (rows, steps)

    def predict(self) -> Prediction:
        log_probs, self.attention = self.model.forward_decoder(
            self.tokens, self.encoder_outs, self.incremental_states, self.temperature
        )
        vocabulary = self.vocabulary
        probabilities = log_probs.index_select(1, vocabulary.tokens).float().exp()
        return vocabulary.split_columns(probabilities.masked_fill_(vocabulary.is_padding, 0))

    def advance(self, beam_indices: Tensor, tokens: Tensor) -> None:
        self._select_rows(beam_indices)
        self.tokens = torch.cat([self.tokens, tokens[:, None]], 1)

    def select_sentences(self, sentence_indices: Tensor, rows: Tensor) -> None:
        self._select_rows(rows)

    def get_attention(self) -> Tensor:
        if self.attention is None:
            raise InputError("--print-alignment needs a model that returns its attention weights")
        return self.attention

    def _select_rows(self, rows: Tensor) -> None:
        self.model.reorder_incremental_state(self.incremental_states, rows)
        if len(rows) != len(self.tokens):
            self.encoder_outs = self.model.reorder_encoder_out(self.encoder_outs, rows)
        self.tokens = self.tokens[rows]


class EnsembleStepDecoder:
    """Averages the members' probabilities of each token, as fairseq does.

    For factored members, CONTINUE_WORD and the piece after it are one token. So in the piece step
    each member is weighted by the probability that it gave to CONTINUE_WORD.

    Attributes:
        continue_probs, member_weights: (rows, members).
    """

    def __init__(self, members: Sequence[StepDecoder]) -> None:
        self.members = members
        self.is_compiled = all(member.is_compiled for member in members)
        self.continue_probs: Tensor | None = None
        self.member_weights: Tensor | None = None

    def predict(self) -> Prediction:
        pieces, decisions, _ = zip(*(member.predict().normalize() for member in self.members))
        mean_pieces = mean_decisions = None
        if decisions[0] is not None:
            stacked = torch.stack(decisions, 1)
            self.continue_probs, mean_decisions = stacked[:, :, CONTINUE_WORD], stacked.mean(1)
        if pieces[0] is not None:
            stacked = torch.stack(pieces)
            if decisions[0] is None and self.member_weights is not None:
                stacked *= self.member_weights.t()[:, :, None, None]
            mean_pieces = stacked.mean(0)
        return Prediction(mean_pieces, mean_decisions)

    def advance(self, beam_indices: Tensor, tokens: Tensor) -> None:
        for member in self.members:
            member.advance(beam_indices, tokens)
        if self.continue_probs is not None:
            weights = self.continue_probs[beam_indices].clamp_min(torch.finfo(torch.float32).tiny)
            weights /= weights.mean(1, keepdim=True)
            self.member_weights = torch.where(tokens[:, None] == PAD, weights, 1)
            self.continue_probs = None

    def select_sentences(self, sentence_indices: Tensor, rows: Tensor) -> None:
        for member in self.members:
            member.select_sentences(sentence_indices, rows)
        if self.member_weights is not None:
            self.member_weights = self.member_weights[rows]

    def get_attention(self) -> Tensor:
        return torch.stack([member.get_attention() for member in self.members]).mean(0)
