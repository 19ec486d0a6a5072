"""The error class of every word, as JSON Lines."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from interleave_plugin.analysis.error_counts import classify_sentences
from interleave_plugin.analysis.error_counts.classes import SideErrors
from interleave_plugin.analysis.systems import Document, System


def format_label_lines(reference: Document, systems: Sequence[System]) -> Iterator[str]:
    """Yield one JSON line for each sentence of each run. Both are numbered from 1."""
    for system in systems:
        for run_number, run in enumerate(system.runs, 1):
            for sentence_number, errors in enumerate(classify_sentences(reference, run), 1):
                record = {
                    "system": system.name,
                    "run": run_number,
                    "sentence": sentence_number,
                    "reference": _label_words(errors.reference),
                    "hypothesis": _label_words(errors.hypothesis),
                }
                yield json.dumps(record, ensure_ascii=False) + "\n"


def _label_words(side: SideErrors) -> list[tuple[str, str]]:
    return [(word.form, label) for word, label in zip(side.words, side.get_labels())]
