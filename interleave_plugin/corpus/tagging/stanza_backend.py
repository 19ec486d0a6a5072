"""Tagging with stanza: its tokenizer gives character spans, and its other processors label them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import stanza

from interleave_plugin.corpus.sentence import merge_parts
from interleave_plugin.corpus.tagging.backend import (
    BackendConfig,
    attach_labels,
    create_record,
    describe_files,
)
from interleave_plugin.corpus.tagging.spans import extract_word, repair_spans, split_at_spaces
from interleave_plugin.corpus.tagging.stanza_loading import DEFAULT_PACKAGE, load_pipeline
from interleave_plugin.vocabulary.word import Word

# A batch is padded to its longest word, so the models see only a prefix of a longer one.
_MAX_FORM_LENGTH = 200
# A word, and whether it is a multi-word token.
_Token = tuple[Word, bool]


class StanzaBackend:
    def __init__(self, config: BackendConfig) -> None:
        self._pipeline = load_pipeline(config)
        self._pretokenized = config.pretokenized
        self._with_tags = config.with_tags
        self.record = create_record("stanza", config, DEFAULT_PACKAGE)
        self.on_gpu = str(self._pipeline.device) != "cpu"

    def get_signature(self) -> str:
        paths = [path for key, path in self._pipeline.config.items() if key.endswith("_path")]
        return f"stanza {stanza.__version__} {describe_files(paths)}"

    def annotate_texts(self, texts: Sequence[str]) -> list[list[Word]]:
        documents = [stanza.Document([], text=text) for text in texts]
        # Pretokenized text goes through the tokenizer too: only it detects multi-word tokens.
        documents = self._pipeline.processors["tokenize"].bulk_process(documents)
        sentences = [
            self._extract_tokens(text, document) for text, document in zip(texts, documents)
        ]
        if self._with_tags:
            return self._label_sentences(sentences)
        return [[word for word, _ in tokens] for tokens in sentences]

    def _extract_tokens(self, text: str, document: Any) -> list[_Token]:
        is_multi_word = {
            (token.start_char, token.end_char): "MWT=Yes" in (token.misc or "")
            for token in document.iter_tokens()
        }
        spans = split_at_spaces(text) if self._pretokenized else repair_spans(text, is_multi_word)
        return [(extract_word(text, span), is_multi_word.get(span, False)) for span in spans]

    def _label_sentences(self, sentences: list[list[_Token]]) -> list[list[Word]]:
        expands = "mwt" in self._pipeline.processors
        document = stanza.Document([_build_rows(tokens, expands) for tokens in sentences])
        for name in ("mwt", "pos", "lemma"):
            if name in self._pipeline.processors:
                document = self._pipeline.processors[name].process(document)
        return [
            [_label_word(word, token.words) for (word, _), token in zip(tokens, sentence.tokens)]
            for tokens, sentence in zip(sentences, document.sentences)
        ]


def _build_rows(tokens: list[_Token], expands: bool) -> list[dict[str, Any]]:
    return [
        {
            "id": (index,),
            "text": word.form[:_MAX_FORM_LENGTH],
            "misc": "MWT=Yes" if is_multi_word and expands else None,
        }
        for index, (word, is_multi_word) in enumerate(tokens, 1)
    ]


def _label_word(word: Word, parts: Sequence[Any]) -> Word:
    words = [attach_labels(word, part.lemma, part.upos, part.xpos, part.feats) for part in parts]
    word = words[0] if len(words) == 1 else merge_parts(word.form, words, word.space_after)
    return word._replace(lemma=word.form) if len(word.form) > _MAX_FORM_LENGTH else word
