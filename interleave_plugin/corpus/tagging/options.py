"""The user's choice of tagger, and how it combines with the tagger that a model recorded."""

from __future__ import annotations

import logging
import os
import re
from dataclasses import dataclass, replace

from interleave_plugin.corpus.tagging.backend import is_local_model
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.tagger_record import TaggerRecord

logger = logging.getLogger(__name__)
TAGGERS = ("stanza", "spacy")
"""The values of `--tagger`. The other backends are detected from `--model`."""
TRAINED = "trained"
CHECKPOINT = "checkpoint"
TRAINED_CONFIG_FILE = "tagger.json"
_MARKER_FILES = {TRAINED_CONFIG_FILE: TRAINED, "resources.json": "stanza", "config.cfg": "spacy"}
_SPACY_PIPELINE_NAME = re.compile(r"[a-z]{2,3}_(core|dep|ent|sent)_\w+")


@dataclass(frozen=True)
class TaggerOptions:
    """Selects a tagger. With neither `tagger` nor `model`: the `recorded` one, or else stanza."""

    tagger: str | None = None
    model: str | None = None
    pretokenized: bool = False
    cpu: bool = False
    """Whether to stay off the GPU."""
    recorded: TaggerRecord | None = None
    """The tagger of the training data that the annotation has to match."""

    @property
    def given_flags(self) -> list[str]:
        """The tagger flags that are set, so that a command with nothing to tag can reject them."""
        values = {"tagger": self.tagger, "model": self.model, "pretokenized": self.pretokenized}
        return [f"--{name}" for name, value in values.items() if value not in (None, False)]

    @property
    def splits_at_spaces(self) -> bool:
        """Whether the text is pretokenized, by the user's flag or like the training data."""
        return self.pretokenized or bool(self.recorded and self.recorded.pretokenized)

    @property
    def default_record(self) -> TaggerRecord | None:
        """`recorded`, unless it has no model or `tagger` and `model` select something else."""
        record = self.recorded
        if record is None or self.model is not None or self.tagger not in (None, record.name):
            return None
        return None if record.name == "spaces" else record


def resolve_options(options: TaggerOptions, record: TaggerRecord | None) -> TaggerOptions:
    """Return `options` with `record` as the default tagger. An explicit choice has priority."""
    return replace(options, recorded=record)


def select_backend(options: TaggerOptions) -> tuple[str, str | None]:
    """Return the name of the backend that `options` select, and its model."""
    if record := options.default_record:
        return record.name, _locate_model(record)
    if options.tagger not in (None, *TAGGERS):
        raise InputError(f"unknown tagger {options.tagger!r}; choose {' or '.join(TAGGERS)}")
    if options.model is None:
        return options.tagger or "stanza", None
    model = os.path.expanduser(options.model)
    detected = _detect_backend(model)
    if options.tagger and detected in (TRAINED, CHECKPOINT):
        # In `prepare`, --tagger may be meant for the other language.
        logger.info("%s is not a %s model, so --tagger does not apply to it", model, options.tagger)
        return detected, model
    name = options.tagger or detected
    if name is None and is_local_model(model):
        cause = "it has none of " + ", ".join(_MARKER_FILES)
        raise InputError(
            f"{model}: not a tagger; {cause if os.path.exists(model) else 'no such path'}"
        )
    return name or "stanza", model


def _detect_backend(model: str) -> str | None:
    if os.path.isfile(model):
        return CHECKPOINT
    for file_name, backend_name in _MARKER_FILES.items():
        if os.path.isfile(os.path.join(model, file_name)):
            return backend_name
    return "spacy" if _SPACY_PIPELINE_NAME.fullmatch(model) else None


def _locate_model(record: TaggerRecord) -> str | None:
    """Return the package name or the expanded path in `record`."""
    if record.path is None:
        return record.model
    path = os.path.expanduser(record.path)
    if not os.path.exists(path):
        raise InputError("that path does not exist on this machine")
    return path
