"""Tokenisation and lemmatisation of plain-text documents."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from interleave_plugin.analysis.systems import Document, System, get_all_runs
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging import TaggerOptions, load_tagger, validate_tagger_input

logger = logging.getLogger(__name__)


def annotate_comparison(
    reference: Document, systems: Sequence[System], lang: str, options: TaggerOptions
) -> tuple[Document, list[System]]:
    """Return `reference` and `systems` with words and lemmas in every sentence.

    Each distinct sentence is tagged once, so that equal sentences get equal lemmas.
    """
    texts = dict.fromkeys(
        sentence.text
        for document in (reference, *get_all_runs(systems))
        for sentence in validate_tagger_input(document.sentences, document.origin)
        if sentence.words is None
    )
    if not texts:
        return reference, list(systems)
    logger.info("Tagging %s distinct sentences.", f"{len(texts):,}")
    tagged = load_tagger(lang, options).annotate(Sentence(text) for text in texts)
    words_by_text = {sentence.text: sentence.words for sentence in tagged}

    def add_words(document: Document) -> Document:
        sentences = [
            s._replace(words=words_by_text[s.text]) if s.words is None else s
            for s in document.sentences
        ]
        return document._replace(sentences=sentences)

    return add_words(reference), [System(s.name, list(map(add_words, s.runs))) for s in systems]
