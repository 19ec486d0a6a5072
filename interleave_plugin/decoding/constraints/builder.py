"""Builds the constraint of a batch from its inputs and the search options."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from interleave_plugin.decoding.constraints import rules
from interleave_plugin.decoding.constraints.automaton import INFINITE_COST, TokenAutomaton
from interleave_plugin.decoding.constraints.rules import Rule, SearchConstraint, TagPattern
from interleave_plugin.decoding.constraints.tag_patterns import TagPatternParser
from interleave_plugin.decoding.inputs import DecodingInput, DecodingSpec
from interleave_plugin.decoding.length_limit import LengthLimit
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.side_vocabulary import LABELS, Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS

# Under --force: output tokens for each reference token, and a constant term.
_TOKENS_PER_REFERENCE_TOKEN, _REFERENCE_MARGIN = 2, 10
# Output tokens reserved for each word of `--force-tags` and for each piece of `--constraints`.
_TOKENS_PER_FORCED_WORD, _TOKENS_PER_PHRASE_PIECE = 4, 2
# For a factored decoder: the estimated cost, in nats, of a forced word that is yet to be produced.
# On validation data 2 to 4 were best; from 7 on, words are cut short.
_FORCED_WORD_BONUS = 3.0


class ConstraintBuilder:
    """Holds what the constraints of all batches share.

    Args:
        spec: the model's input and output.
        options: validated against `spec`.
        is_factored: whether the decoder predicts a tag and a piece in one pass.
        max_length: the most tokens that the model's positions allow, without EOS.
    """

    def __init__(
        self, spec: DecodingSpec, options: SearchOptions, is_factored: bool, max_length: int
    ) -> None:
        vocabulary = spec.target
        self.spec, self.options, self.max_length = spec, options, max_length
        self.is_labelling = vocabulary.subword_format == LABELS
        self._validate_options(vocabulary)
        is_strict = not options.unconstrained
        self._length_limit = spec.length_limit if is_strict else LengthLimit()
        # A factored decoder always follows a tag with a piece.
        check_words = (is_strict or is_factored) and not self.is_labelling
        self.automaton = TokenAutomaton(vocabulary, is_strict, check_words)
        self.has_free_pieces = not self.is_labelling and options.force != "words"
        self._limits_words = self.has_free_pieces and is_strict and bool(vocabulary.tags)
        self._word_bonus = _FORCED_WORD_BONUS if is_factored and not options.sampling else 0
        self._shared_rules: list[Rule] = []
        if self.is_labelling and is_strict and _has_entity_labels(vocabulary):
            self._shared_rules.append(rules.require_valid_entities(vocabulary.tags))
        self._all_tags = frozenset(vocabulary.tags)
        self._equivalent_tags = _group_tags(vocabulary, by_pos=options.force == "pos")

    def build_constraint(
        self, inputs: Sequence[DecodingInput], no_repeat_ngram_size: int
    ) -> SearchConstraint:
        """Return the constraint of the batch `inputs`. A `no_repeat_ngram_size` of 0 is off."""
        force, automaton = self.options.force, self.automaton
        references = [item.reference for item in inputs if item.reference is not None]
        if force != "none" and len(references) < len(inputs):
            raise InputError(
                f"--force {force} needs references, and this input has none; see --force-tags"
            )
        batch_rules = list(self._shared_rules)
        patterns = list(map(self._get_tag_pattern, inputs))
        if any(pattern is not None for pattern in patterns):
            batch_rules.append(rules.force_tags(patterns, automaton))
        if force == "words":
            batch_rules.append(rules.force_tokens(references, automaton, any_tag=True))
        elif force == "none" and not self.is_labelling:
            batch_rules.append(rules.require_min_length(self.options.min_len))
        if prefixes := [item.prefix for item in inputs if item.prefix is not None]:
            batch_rules.append(rules.force_tokens(prefixes, automaton))
        if no_repeat_ngram_size:
            batch_rules.append(rules.block_repeated_ngrams(no_repeat_ngram_size, automaton))
        word_counts = np.array([len(pattern or ()) for pattern in patterns])
        return SearchConstraint(
            automaton,
            batch_rules,
            max_lengths=np.array(list(map(self.compute_max_length, inputs))),
            forced_word_counts=word_counts,
            max_word_pieces=np.array(list(map(self._compute_max_word_pieces, inputs))),
            word_bonuses=np.where(word_counts > 0, self._word_bonus, 0).astype(np.float32),
        )

    def create_tag_parser(self) -> TagPatternParser:
        """Return the parser of `--force-tags` for this model."""
        options = self.options
        if options.force != "none" or options.constraints or options.unconstrained:
            raise InputError(
                "--force-tags cannot be combined with --force, --constraints or --unconstrained"
            )
        return TagPatternParser(self.spec.target, self.max_length // self.automaton.min_word_length)

    def compute_max_length(self, item: DecodingInput) -> int:
        """Return the most tags and pieces that the output for `item` may have."""
        options, word_count = self.options, len(item.tag_pattern or ())
        if self.is_labelling:
            return _count_source_words(item)
        reference = item.reference if options.force != "none" else None
        if options.has_explicit_limit:
            limit = int(options.max_len_a * len(item.source) + options.max_len_b)
        elif reference is not None:
            limit = _TOKENS_PER_REFERENCE_TOKEN * len(reference) + _REFERENCE_MARGIN
        else:
            limit = self._compute_default_limit(item)
        if reference is not None:
            return max(min(limit, self.max_length), len(reference) - 1)
        if item.source[0] == EOS and not item.phrases:
            limit = 0
        if item.prefix is not None:
            limit = max(limit, len(item.prefix) + self.automaton.max_completion_cost)
        return min(max(limit, word_count * self.automaton.min_word_length), self.max_length)

    def _compute_default_limit(self, item: DecodingInput) -> int:
        """Apply the length limit to the source, and add the tokens that the user requires."""
        length_limit = self._length_limit
        limit = length_limit.compute_max_length(len(item.source) - 1)
        prefix_length = 0 if item.prefix is None else len(item.prefix)
        forced_length = _TOKENS_PER_FORCED_WORD * len(item.tag_pattern or ())
        required_length = max(self.options.min_len, prefix_length, forced_length)
        limit = max(limit, required_length + length_limit.margin)
        return limit + _TOKENS_PER_PHRASE_PIECE * sum(map(len, item.phrases))

    def _compute_max_word_pieces(self, item: DecodingInput) -> int:
        if not self._limits_words:
            return INFINITE_COST
        longest_word = max([self.spec.count_longest_word(item.source), *map(len, item.phrases)])
        return self._length_limit.compute_max_word_pieces(longest_word)

    def _get_tag_pattern(self, item: DecodingInput) -> TagPattern | None:
        if self.is_labelling:
            return [self._all_tags] * _count_source_words(item)
        if self.options.force in ("tags", "pos") and item.reference is not None:
            tags = item.reference[self.automaton.is_tag[item.reference]]
            return [self._equivalent_tags[tag] for tag in tags.tolist()]
        return item.tag_pattern

    def _validate_options(self, vocabulary: Vocabulary) -> None:
        options, force = self.options, self.options.force
        if force != "none" and (self.is_labelling or not vocabulary.tags):
            cause = "a labelling task has no words" if self.is_labelling else "this target has none"
            raise InputError(f"--force {force} needs a model with target tags, and {cause}")
        if force == "pos" and not vocabulary.has_pos:
            raise InputError("--force pos needs a group (?P<pos>...) in --tag-pattern")
        if self.is_labelling and (options.has_explicit_limit or options.min_len > 1):
            raise InputError("--min-len and --max-len-a/b do not apply: each word gets one label")
        if self.is_labelling and (options.no_repeat_ngram_size or options.constraints):
            raise InputError("--no-repeat-ngram-size and --constraints do not apply to labels")


def _count_source_words(item: DecodingInput) -> int:
    """EOS has the last word index, which equals the number of words."""
    return int(np.asarray(item.word_indices).max())


def _group_tags(vocabulary: Vocabulary, by_pos: bool) -> dict[int, frozenset[int]]:
    """Map each tag to the tags with its POS or, without `by_pos`, to itself alone."""
    groups: dict[str | int, list[int]] = defaultdict(list)
    for token, tag in vocabulary.tags.items():
        groups[tag.pos if by_pos else token].append(token)
    return {token: group for group in map(frozenset, groups.values()) for token in group}


def _has_entity_labels(vocabulary: Vocabulary) -> bool:
    return all(tag.pos == "O" or tag.pos[:2] in ("B-", "I-") for tag in vocabulary.tags.values())
