"""The labels of a multi-task model, as annotations of the input's words."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.decoding.generator import Generator
from interleave_plugin.decoding.inputs import DecodingInput
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.tags import Tag, TagScheme
from interleave_plugin.vocabulary.word import Word


def label_sentences(
    generator: Generator, manifest: Manifest, sentences: Sequence[Sentence]
) -> list[list[Tag]]:
    """Return one label for each word of `sentences`, from the generator of a label set."""
    encoded = (map(np.array, manifest.encode_words(sentence.words)) for sentence in sentences)
    inputs = [DecodingInput(tokens, word_indices=indices) for tokens, indices in encoded]
    labels = generator.vocabulary.tags
    return [
        [labels[token] for token in best.tokens[:-1].tolist()]
        for best, *_ in generator.search(inputs)
    ]


def apply_labels(words: Sequence[Word], tags: Sequence[Tag], scheme: TagScheme) -> list[Word]:
    """Return `words` with `tags` in the columns of the label set `scheme`."""

    def apply_label(word: Word, tag: Tag) -> Word:
        if scheme.column == "NER":
            return word._replace(entity=tag.pos)
        word = (
            word._replace(xpos=tag.pos) if scheme.column == "XPOS" else word._replace(upos=tag.pos)
        )
        return word if tag.features is None else word._replace(features=tag.features)

    return list(map(apply_label, words, tags))
