"""The search over any number of sentences, with the interface of fairseq's `SequenceGenerator`."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
import torch
from fairseq.token_generation_constraints import unpack_constraints
from torch import Tensor

from interleave_plugin.decoding.alignment import compute_attention, extract_alignment
from interleave_plugin.decoding.batching import map_batches
from interleave_plugin.decoding.beam_search import run_beam_search
from interleave_plugin.decoding.blocked_vocabulary import BlockedVocabulary
from interleave_plugin.decoding.constraints.automaton import TokenAutomaton
from interleave_plugin.decoding.constraints.builder import ConstraintBuilder
from interleave_plugin.decoding.hypotheses import Hypothesis
from interleave_plugin.decoding.inputs import (
    DecodingInput,
    DecodingSpec,
    collate_sources,
    unpack_sample,
)
from interleave_plugin.decoding.length_limit import RETRY_SETTINGS
from interleave_plugin.decoding.lexical_constraints import LexicalConstraintStrategy
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.decoding.step_decoders import (
    SourceBatch,
    create_decoder_factory,
    is_factored,
)
from interleave_plugin.decoding.strategies import (
    BeamSearchStrategy,
    SamplingStrategy,
    SearchStrategy,
    UnknownPenaltyStrategy,
)
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.special_symbols import EOS

logger = logging.getLogger(__name__)
_MAX_LOGGED_IDS = 100


class Generator:
    """Decodes with `models`, an ensemble on one device.

    It copies the weights, so create a new one after they change.
    """

    eos = EOS

    @torch.no_grad()
    def __init__(self, models: Sequence[Any], spec: DecodingSpec, options: SearchOptions) -> None:
        factored = {is_factored(model, spec.task) for model in models}
        if len(factored) > 1:
            raise InputError("an ensemble cannot mix factored and interleaved tag decoders")
        self.spec, self.vocabulary, self.options = spec, spec.target, options
        self.device = next(models[0].parameters()).device
        positions = min(spec.max_target_positions, *(m.max_decoder_positions() for m in models))
        self.builder = ConstraintBuilder(spec, options, factored.pop(), int(positions) - 1)
        self._blocks = BlockedVocabulary(self.builder.automaton, self.device)
        for model in models:
            model.eval()
        self._create_decoder = create_decoder_factory(
            models, spec.task, self._blocks, options.temperature
        )
        # Samples are independent searches with a beam of 1.
        self._beam_size = 1 if options.sampling else options.beam
        self._rng = None
        if options.seed is not None:
            self._rng = torch.Generator(self.device).manual_seed(options.seed)
        # A limit that the user has set truncates as in fairseq. The default one detects loops.
        self._detects_loops = not (options.unconstrained or options.has_explicit_limit)
        self._output_count = self._malformed_count = 0

    def search(self, inputs: Sequence[DecodingInput]) -> list[list[Hypothesis]]:
        """Return up to `options.nbest` hypotheses for each of `inputs`, the best first."""
        options = self.options
        if options.sampling:
            repeated = [item for item in inputs for _ in range(options.beam)]
            samples = self._search_all(repeated, options.no_repeat_ngram_size)
            results = [
                self._rank_hypotheses(chain(*samples[start : start + options.beam]))
                for start in range(0, len(samples), options.beam)
            ]
        else:
            results = self._search_all(inputs, options.no_repeat_ngram_size)
        if not all(results):
            cause = "the model's weights may be damaged"
            if options.constraints:
                cause = "the phrases may exceed the length limit, or contain control characters"
            raise InputError(f"no output fits the constraints; {cause}")
        if self._detects_loops and not options.sampling and options.force == "none":
            self._retry_loops(inputs, results)
        return [hypotheses[: options.nbest] for hypotheses in results]

    def generate(
        self,
        models: Sequence[Any],
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Any]]]:
        """As `SequenceGenerator.generate`, which also ignores `models`.

        `sample` may hold a `TagPattern` or None for each sentence, under "tag_patterns".
        """
        inputs = unpack_sample(sample, prefix_tokens)
        if (constraints is None) != (self.options.constraints is None):
            raise InputError(
                "--constraints reads tab-separated phrases after each sentence: "
                "use it with fairseq-interactive"
            )
        if constraints is not None:
            phrases = map(self._unpack_phrases, constraints.cpu())
            inputs = [item._replace(phrases=each) for item, each in zip(inputs, phrases)]
        results = self.search(inputs)
        self._log_problems([hypotheses[0] for hypotheses in results], sample.get("id"))
        outputs = [list(map(_convert_to_fairseq, hypotheses)) for hypotheses in results]
        if self.options.print_alignment:
            pairs = [(item, each) for item, ranked in zip(inputs, results) for each in ranked]
            for output, alignment in zip(chain(*outputs), self._compute_alignments(pairs)):
                output["alignment"] = alignment
        return outputs

    def _retry_loops(
        self, inputs: Sequence[DecodingInput], results: list[list[Hypothesis]]
    ) -> None:
        """Where every hypothesis reached a limit, search again without repeated n-grams.

        `results` is updated in place if that yields a hypothesis that ends by itself.
        """
        for size, beam_factor in RETRY_SETTINGS:
            size = min(size, self.options.no_repeat_ngram_size or size)
            indices = [index for index, ranked in enumerate(results) if ranked[0].at_any_limit]
            retries = self._search_all([inputs[index] for index in indices], size, beam_factor)
            for index, ranked in zip(indices, retries):
                if ranked and not ranked[0].at_any_limit:
                    results[index] = [each._replace(is_retry=True) for each in ranked]

    def _search_all(
        self, inputs: Sequence[DecodingInput], no_repeat_ngram_size: int, beam_factor: int = 1
    ) -> list[list[Hypothesis]]:
        beam_size = beam_factor * self._beam_size

        @torch.inference_mode()
        def search_batch(indices: list[int]) -> list[list[Hypothesis]]:
            batch = [inputs[index] for index in indices]
            net_input = collate_sources(batch, self.spec.left_pad_source)
            results = run_beam_search(
                self._create_decoder(SourceBatch(net_input, beam_size)),
                self.builder.build_constraint(batch, no_repeat_ngram_size),
                self._create_strategy(batch, beam_size),
                self._blocks,
                beam_size,
                length_penalty=0 if self.options.unnormalized else self.options.lenpen,
            )
            results = list(map(self._apply_brevity_penalty, batch, results))
            return list(map(self._rank_hypotheses, results))

        lengths = [len(item.source) for item in inputs]
        is_parallel = not self.options.sampling
        return map_batches(search_batch, lengths, beam_size, self.device, is_parallel)

    def _apply_brevity_penalty(
        self, item: DecodingInput, hypotheses: list[Hypothesis]
    ) -> list[Hypothesis]:
        # Forced tags fix the number of words, and the penalty would only favour long words.
        if (penalty := self.spec.brevity_penalty) is None or item.tag_pattern is not None:
            return hypotheses
        source_length = self.spec.source.count_characters(item.source)
        return penalty.rescore_hypotheses(hypotheses, source_length, self.vocabulary)

    def _rank_hypotheses(self, hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
        """Sort by score, except that a hypothesis that reached a default limit comes last."""
        if not self.builder.has_free_pieces:
            hypotheses = (each._replace(at_length_limit=False) for each in hypotheses)
        return sorted(
            hypotheses,
            key=lambda each: (
                each.at_length_limit and self._detects_loops,
                each.at_word_limit,
                -each.score,
            ),
        )

    def _create_strategy(self, batch: Sequence[DecodingInput], beam_size: int) -> SearchStrategy:
        options, blocks = self.options, self._blocks
        strategy: SearchStrategy
        if options.sampling:
            top_k, top_p = options.sampling_topk, options.sampling_topp
            strategy = SamplingStrategy(blocks, top_k, top_p, self._rng)
        elif any(phrases := [item.phrases for item in batch]):
            is_tag, is_ordered = self.builder.automaton.is_tag, options.constraints != "unordered"
            strategy = LexicalConstraintStrategy(blocks, is_tag, beam_size, phrases, is_ordered)
        else:
            # Under --force words only the piece's score shows which tag fits, and a factored
            # decoder can score it for more tags without another pass.
            decision_beam_size = beam_size * (2 if options.force == "words" else 1)
            strategy = BeamSearchStrategy(blocks, beam_size, decision_beam_size)
        if options.unkpen:
            strategy = UnknownPenaltyStrategy(strategy, blocks, options.unkpen)
        return strategy

    def _unpack_phrases(self, packed: Tensor) -> list[list[int]]:
        """Convert one row of fairseq's `pack_constraints`, leaving out tags and empty phrases."""
        phrases = (
            [token for token in phrase.tolist() if token not in self.vocabulary.tags]
            for phrase in unpack_constraints(packed)
        )
        return list(filter(None, phrases))

    def _compute_alignments(self, pairs: list[tuple[DecodingInput, Hypothesis]]) -> list[list]:
        @torch.inference_mode()
        def attend_batch(indices: list[int]) -> list[np.ndarray]:
            inputs, hypotheses = zip(*(pairs[index] for index in indices))
            net_input = collate_sources(inputs, self.spec.left_pad_source)
            decoder = self._create_decoder(SourceBatch(net_input, 1, need_attention=True))
            return compute_attention(decoder, net_input["src_tokens"], hypotheses, self.device)

        lengths = [len(item.source) for item, _ in pairs]
        matrices = map_batches(attend_batch, lengths, 1, self.device, parallel=True)
        is_soft = self.options.print_alignment == "soft"
        return [
            extract_alignment(attention, item.source, hypothesis.tokens, self.spec, is_soft)
            for attention, (item, hypothesis) in zip(matrices, pairs)
        ]

    def _log_problems(self, outputs: list[Hypothesis], ids: Tensor | None) -> None:
        reached_limits = {
            "length": [output.at_length_limit for output in outputs],
            "word length": [output.at_word_limit for output in outputs],
        }
        for name, flags in reached_limits.items():
            if any(flags):
                first_ids = (
                    [] if ids is None else sorted(compress(ids.tolist(), flags))[:_MAX_LOGGED_IDS]
                )
                location = f" (ids {first_ids})" if first_ids else ""
                logger.warning("%d output(s) reached the %s limit%s", sum(flags), name, location)
        has_rules = self.vocabulary.tags or self.vocabulary.lossless
        if self.options.unconstrained and has_rules and not self.builder.is_labelling:
            accepts = self._strict_automaton.accepts
            self._output_count += len(outputs)
            self._malformed_count += sum(not accepts(output.tokens) for output in outputs)
            logger.info(
                "malformed: %d of %d outputs so far", self._malformed_count, self._output_count
            )

    @cached_property
    def _strict_automaton(self) -> TokenAutomaton:
        return TokenAutomaton(self.vocabulary)


def _convert_to_fairseq(hypothesis: Hypothesis) -> dict[str, Any]:
    return {
        "tokens": torch.from_numpy(hypothesis.tokens).long(),
        "score": torch.tensor(hypothesis.score, dtype=torch.float32),
        "positional_scores": torch.from_numpy(hypothesis.token_scores),
        "attention": None,
        "alignment": None,
    }
