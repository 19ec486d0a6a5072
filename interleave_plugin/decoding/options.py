"""The settings of a search, and which of fairseq's generation flags it supports."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from interleave_plugin.errors import InputError

FORCE_MODES = ("none", "tags", "words", "pos")
# fairseq's commands act on these themselves, or they do not change any result.
_HANDLED_BY_FAIRSEQ = {
    "_name",
    "no_beamable_mm",
    "no_seed_provided",
    "prefix_size",
    "sacrebleu",
    "score_reference",
}
_CHOICE_FLAGS = ("constraints", "print_alignment")
# For the unsupported flags, by the start of their names.
_ALTERNATIVES = {
    ("divers", "retain_dropout"): "for varied outputs use --sampling with --nbest",
    ("match_source_len",): "to fix the number of words, give --force-tags one <*> for each",
    ("replace_unk",): "use --print-alignment; data from `interleave prepare` has no <unk>",
    ("lm_",): "rescore the output of --nbest with the language model",
    ("no_early_stop",): "use a larger --beam",
    ("eos_token",): "remove it; every output ends with </s>",
    ("iter_decode", "retain_iter", "print_step", "decoding_format"): (
        "remove it; it is for non-autoregressive models"
    ),
}


def validate_brevity_penalty(weight: float | None) -> None:
    if weight is not None and not 0 <= weight < math.inf:
        raise InputError(f"--brevity-penalty {weight}: expected a finite number of at least 0")


@dataclass(frozen=True)
class SearchOptions:
    """The fields have the names and meanings of `fairseq-generate`'s flags."""

    force: str = "none"
    unconstrained: bool = False
    beam: int = 5
    nbest: int = 1
    lenpen: float = 1.0
    brevity_penalty: float | None = None
    """None uses the checkpoint's weight if `has_default_ranking`."""
    unnormalized: bool = False
    unkpen: float = 0.0
    temperature: float = 1.0
    min_len: int = 1
    max_len_a: float = 0
    max_len_b: int = 200
    sampling: bool = False
    sampling_topk: int = -1
    sampling_topp: float = -1.0
    no_repeat_ngram_size: int = 0
    constraints: str | None = None
    print_alignment: str | None = None
    seed: int | None = None
    """For sampling. None uses torch's global generator, which fairseq's commands seed."""

    def __post_init__(self) -> None:
        positive = {"nbest": self.nbest, "beam": self.beam, "temperature": self.temperature}
        for name, value in positive.items():
            if not 0 < value < math.inf:
                raise InputError(f"--{name} must be more than 0")
        validate_brevity_penalty(self.brevity_penalty)
        is_forced = self.force != "none"
        errors = {
            f"--nbest {self.nbest} needs a --beam at least as large": self.nbest > self.beam,
            "--lenpen must be a finite number": not math.isfinite(self.lenpen),
            "--brevity-penalty cannot be combined with --sampling or --force": (
                self.brevity_penalty and (self.sampling or is_forced)
            ),
            "--max-len-a and --max-len-b cannot be negative": (
                min(self.max_len_a, self.max_len_b) < 0
            ),
            "--no-repeat-ngram-size cannot be negative": self.no_repeat_ngram_size < 0,
            "--sampling-topk and --sampling-topp need --sampling": (
                not self.sampling and max(self.sampling_topk, self.sampling_topp) > 0
            ),
            "--sampling-topp is a probability, and cannot exceed 1": self.sampling_topp > 1,
            "--min-len cannot be combined with --force: the reference decides": (
                is_forced and self.min_len > 1
            ),
            "--no-repeat-ngram-size cannot be combined with --force words": (
                self.force == "words" and self.no_repeat_ngram_size > 0
            ),
            "--constraints needs beam search: it cannot be combined with --sampling or --force": (
                self.constraints is not None and (self.sampling or is_forced)
            ),
        }
        for message, is_violated in errors.items():
            if is_violated:
                raise InputError(message)

    @property
    def has_explicit_limit(self) -> bool:
        """Whether `--max-len-a` or `--max-len-b` differs from its default."""
        defaults = SearchOptions.max_len_a, SearchOptions.max_len_b
        return (self.max_len_a, self.max_len_b) != defaults

    @property
    def has_default_ranking(self) -> bool:
        """Whether this is a free beam search that ranks by the mean log-probability."""
        is_normalized = self.lenpen == 1 and not self.unnormalized
        return is_normalized and self.force == "none" and not self.sampling

    @classmethod
    def from_fairseq(cls, args: Any, force: str, unconstrained: bool) -> SearchOptions:
        """Convert fairseq's generation config `args`. An unsupported flag raises `InputError`."""
        supported = {field.name for field in dataclasses.fields(cls)}
        settings: dict[str, Any] = {}
        for field in dataclasses.fields(GenerationConfig):
            name, value = field.name, getattr(args, field.name, None)
            if value is None or value == field.default or name in _HANDLED_BY_FAIRSEQ:
                continue
            if name not in supported:
                hints = (hint for starts, hint in _ALTERNATIVES.items() if name.startswith(starts))
                raise InputError(
                    f"--{name.replace('_', '-')} is not supported by this task's search; "
                    + next(hints, "remove it")
                )
            settings[name] = (str(value) if value else None) if name in _CHOICE_FLAGS else value
        return cls(force, unconstrained, **settings)
