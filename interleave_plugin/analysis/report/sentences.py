"""The data of the report's sentence view, in the compact form that `page.js` reads."""

from __future__ import annotations

from typing import Any

from interleave_plugin.analysis.error_counts import classify_sentences
from interleave_plugin.analysis.error_counts.classes import SideErrors
from interleave_plugin.analysis.report.report_data import ReportData
from interleave_plugin.analysis.scores.metrics import METRIC_TITLES
from interleave_plugin.analysis.systems import Document
from interleave_plugin.analysis.typography import ASCII_PUNCTUATION
from interleave_plugin.corpus.sentence import Sentence

# In descending order of preference for scoring a single sentence.
_SENTENCE_METRICS = ("chrf", "beer", "character", "bleu")


def build_sentence_data(data: ReportData) -> dict[str, Any]:
    """Return each system's first run. A word's label is the first letter of its class."""
    scores, reference = data.scores, data.references[0]
    metric = next(name for name in _SENTENCE_METRICS if name in scores.metrics)
    limited_indices = {
        outputs.system: [n - 1 for n in (*outputs.sentences, *outputs.word_limit_sentences)]
        for outputs in data.problems.limited_outputs
        if outputs.run == 1
    }
    systems = []
    for system, system_scores in zip(data.systems, scores.systems):
        entry: dict[str, Any] = {
            "name": system.name,
            "texts": _encode_document(system.runs[0]),
            "scores": scores.get_sentence_scores(system_scores, metric),
            "limitedIndices": limited_indices.get(system.name, []),
        }
        if data.errors:
            errors = list(classify_sentences(reference, system.runs[0]))
            entry["labels"] = [_encode_labels(each.hypothesis) for each in errors]
            entry["referenceLabels"] = [_encode_labels(each.reference) for each in errors]
        systems.append(entry)
    train_overlap = data.problems.train_overlap
    return {
        "metric": METRIC_TITLES[metric],
        "direction": 1 if scores.metrics[metric].higher_is_better else -1,
        "asciiPunctuation": ASCII_PUNCTUATION,
        "source": _encode_document(data.source) if data.source else None,
        "references": [_encode_document(document) for document in data.references],
        "overlapIndices": train_overlap.overlap.indices if train_overlap else [],
        "systems": systems,
    }


def _encode_document(document: Document) -> list[str]:
    return [_encode_sentence(sentence) for sentence in document.sentences]


def _encode_sentence(sentence: Sentence) -> str:
    """Return the text with a space or, where it has none, a tab after each word.

    A space inside a word becomes a no-break space. Clean text has no tabs or no-break spaces, so
    the encoding is lossless.
    """
    if sentence.words is None:
        return sentence.text
    return "".join(
        word.form.replace(" ", "\xa0") + (" " if word.space_after else "\t")
        for word in sentence.words
    )[:-1]


def _encode_labels(side: SideErrors) -> str:
    return "".join([label[0] for label in side.get_labels()])
