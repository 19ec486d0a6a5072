"""Encode a user's sentences as the token indices that a trained model reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from interleave_plugin.corpus.sentence import Sentence, clean_text
from interleave_plugin.corpus.tagging import (
    Tagger,
    TaggerOptions,
    load_tagger,
    load_tokenizer,
    resolve_options,
)
from interleave_plugin.io.lines import PathLike, make_line_error
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.word import UNSET


class SourceEncoder:
    """Tokenizes and tags the input where the model needs it, and encodes it.

    Args:
        manifest: The model's vocabulary, with the tagger of its training data.
        labelling: Whether the input is for a labelling task, as opposed to translation.
        options: The user's choice of tagger, which overrides the one in `manifest`.
    """

    def __init__(self, manifest: Manifest, labelling: bool, options: TaggerOptions) -> None:
        self.manifest, self.labelling, self.options = manifest, labelling, options
        self.needs_words = labelling or bool(manifest.source_tags)
        self.needs_pos = not labelling and manifest.source_tags.scheme.needs_pos
        self.needs_lemmas = not labelling and manifest.lemma_count > 0
        self.unseen_tag_count = 0

    @cached_property
    def tagger(self) -> Tagger:
        """The tagger, or only its tokenizer if the model reads no POS tags."""
        options = resolve_options(self.options, self.manifest.source_tagger)
        if self.manifest.subwords.is_pretokenized:
            options = replace(options, pretokenized=True)
        load = load_tagger if self.needs_pos else load_tokenizer
        return load(self.manifest.source_lang, options)

    def add_words(self, sentences: Iterable[Sentence], path: PathLike) -> Iterator[Sentence]:
        """Yield the plain-text `sentences` of `path`, annotated if the model needs words."""
        return self.tagger.annotate(sentences, path) if self.needs_words else iter(sentences)

    def parse_lines(self, lines: Iterable[str]) -> Iterator[Sentence]:
        """Yield one sentence for each raw line, annotated if the model needs words."""
        sentences = (Sentence(clean_text(line), None, n) for n, line in enumerate(lines, 1))
        return self.add_words(sentences, "input")

    def encode(
        self, sentence: Sentence, path: PathLike = "input"
    ) -> tuple[list[int], list[int] | None]:
        """Return the token indices and, for labelling, the word index of each token."""
        if missing := self._find_missing_annotation(sentence):
            raise make_line_error(path, sentence.line, f"has no {missing}, which this model needs")
        if self.labelling:
            return self.manifest.encode_words(sentence.words)
        tags = self.manifest.source_tags
        tagged_tokens = tags.scheme.tag_sentence(sentence.text, sentence.words)
        self.unseen_tag_count += sum(tag not in tags for tag in tagged_tokens.tags or ())
        return self.manifest.encode_source(tagged_tokens, sentence.words), None

    def encode_symbols(self, sentence: Sentence) -> list[str]:
        """Return the dictionary symbols of `sentence`, without EOS."""
        return [self.manifest.symbols[token] for token in self.encode(sentence)[0][:-1]]

    def _find_missing_annotation(self, sentence: Sentence) -> str | None:
        """Return the name of an annotation that the model needs and no word of `sentence` has."""
        words = sentence.words or ()
        if self.needs_pos and {word.upos for word in words} == {UNSET}:
            return "POS tags"
        if self.needs_lemmas and {word.lemma for word in words if word.form != UNSET} == {UNSET}:
            return "lemmas"
        return None
