"""Tagging with spaCy."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from interleave_plugin.corpus.tagging.backend import (
    BackendConfig,
    attach_labels,
    create_record,
    describe_files,
    summarize_error,
)
from interleave_plugin.corpus.tagging.languages import get_primary_language, validate_model_language
from interleave_plugin.corpus.tagging.spans import extract_word, repair_spans
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.word import Word

try:
    import spacy
    from spacy.tokens import Doc
except ImportError as error:
    raise InputError(f"tagging with spaCy needs `pip install spacy` ({error})") from error

# The parser is kept: the English pipelines need it to distinguish AUX from VERB, ADP from SCONJ.
_UNUSED_COMPONENTS = ["ner", "entity_ruler", "senter"]
_WEB_LANGUAGES = ("en", "zh")


class SpacyBackend:
    def __init__(self, config: BackendConfig) -> None:
        self.on_gpu = config.with_tags and not config.cpu and spacy.prefer_gpu()
        language = get_primary_language(config.lang)
        genre = "web" if language in _WEB_LANGUAGES else "news"
        name = config.model or f"{language}_core_{genre}_sm"
        self._nlp = _load_pipeline(name)
        self._pretokenized = config.pretokenized
        self._with_tags = config.with_tags
        self.record = create_record("spacy", config, name)
        if self._nlp.lang != "xx":
            validate_model_language(name, self._nlp.lang, config.lang)
        if config.with_tags and not self._nlp("a").has_annotation("POS"):
            raise InputError(f"{name}: this spaCy pipeline gives no POS tags")

    def get_signature(self) -> str:
        return f"spacy {spacy.__version__} {describe_files(self._nlp.path.rglob('*'))}"

    def annotate_texts(self, texts: Sequence[str]) -> list[list[Word]]:
        documents: Any = map(self._tokenize, texts)
        if self._with_tags:
            documents = self._nlp.pipe(documents)
        return [self._extract_words(text, document) for text, document in zip(texts, documents)]

    def _tokenize(self, text: str) -> Doc:
        if self._pretokenized:
            return Doc(self._nlp.vocab, words=text.split(" "))
        return self._nlp.make_doc(text)

    def _extract_words(self, text: str, document: Doc) -> list[Word]:
        tokens = {(token.idx, token.idx + len(token)): token for token in document}
        words = {span: extract_word(text, span) for span in repair_spans(text, tokens)}
        if not self._with_tags:
            return list(words.values())
        return [_label_word(word, tokens.get(span)) for span, word in words.items()]


def _label_word(word: Word, token: Any) -> Word:
    if token is None:
        return word._replace(upos="X")
    # The German pipelines give all punctuation one lemma, which would make "," a form of ".".
    lemma = word.form if token.lemma_ == "--" else token.lemma_
    return attach_labels(word, lemma, token.pos_ or "X", token.tag_, str(token.morph))


def _load_pipeline(name: str) -> Any:
    # spaCy imports any installed package that it is given, and `name` may come from a checkpoint.
    if not os.path.exists(name) and name not in spacy.util.get_installed_models():
        advice = "" if os.sep in name else f"; try `python -m spacy download {name}`"
        raise InputError(f"{name}: neither a directory nor an installed spaCy pipeline{advice}")
    try:
        return spacy.load(name, exclude=_UNUSED_COMPONENTS)
    except Exception as error:
        raise InputError(
            f"{name}: could not load this spaCy pipeline ({summarize_error(error)})"
        ) from error
