"""One side of a split in memory, with an id for each distinct word."""

from __future__ import annotations

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Optional, TypeVar

import numpy as np

from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.vocabulary.lemma_coding import (
    LemmaCoding,
    LemmaContext,
    get_lemma_contexts,
)
from interleave_plugin.vocabulary.manifest import Manifest, flatten_words
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS
from interleave_plugin.vocabulary.tags import LemmaScheme, Tag, TaggedTokens, TagScheme, TagSet
from interleave_plugin.vocabulary.word_finder import WordFinder

TaggedToken = tuple[str, Optional[Tag]]
_Entry = tuple[str, Optional[Tag], Optional[LemmaContext]]
T = TypeVar("T")


class InternedCorpus:
    """A word costs four bytes, and each distinct one is segmented once.

    The tokens are the words' forms, until `replace_forms_by_lemmas`.
    """

    def __init__(self, scheme: TagScheme) -> None:
        self.scheme = scheme
        self._ids: dict[_Entry, int] = defaultdict(itertools.count().__next__)
        self.line_numbers = array("I")
        self._token_ids = array("I")
        self._sentence_ends = array("Q")
        self._lemma_tokens: list[str] | None = None
        self.surface_word_count = 0
        """The words that `replace_forms_by_lemmas` could not write as their lemma."""

    def __len__(self) -> int:
        return len(self._sentence_ends)

    def append(self, sentence: Sentence) -> TaggedTokens:
        """Add `sentence`, and return its forms and tags."""
        tagged = self.scheme.tag_sentence(sentence.text, sentence.words)
        absent = itertools.repeat(None)
        has_lemmas = isinstance(self.scheme, LemmaScheme)
        contexts = get_lemma_contexts(sentence.words or ()) if has_lemmas else absent
        entries = zip(tagged.tokens, tagged.tags or absent, contexts)
        self._token_ids.extend(map(self._ids.__getitem__, entries))
        self._sentence_ends.append(len(self._token_ids))
        self.line_numbers.append(sentence.line)
        return tagged

    @cached_property
    def _entry_counts(self) -> dict[_Entry, int]:
        """Read it only after the last `append`."""
        return dict(zip(self._ids, np.bincount(np.asarray(self._token_ids)).tolist()))

    def count_tokens(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for (token, _), count in zip(self._list_tagged_tokens(), self._entry_counts.values()):
            counts[token] += count
        return counts

    def iterate_lemma_counts(self) -> Iterator[tuple[str, int]]:
        """Yield each distinct word's lemma and frequency; nothing, unless the scheme has lemmas."""
        items = self._entry_counts.items()
        return ((context.lemma, count) for (_, _, context), count in items if context is not None)

    def iterate_word_counts(self, manifest: Manifest, tags: TagSet) -> Iterator[tuple[str, int]]:
        """Yield the words that a model finds in each distinct token, with its frequency."""
        tokens = [x for indices in self._encode_ids(manifest, tags) for x in (*indices, EOS)]
        words = WordFinder(Vocabulary.from_manifest(manifest, tags)).find_words(np.array(tokens))
        counts = np.repeat(list(self._entry_counts.values()), words.sentence_sizes)
        return zip(words.forms, counts.tolist())

    def train_lemma_coding(self) -> None:
        """Learn the generator of a `LemmaScheme` from these words."""
        assert isinstance(self.scheme, LemmaScheme)
        counts: Counter[tuple[str, str, LemmaContext]] = Counter()
        for (token, tag, context), count in self._entry_counts.items():
            assert tag is not None and context is not None
            counts[token.lstrip(" "), tag.symbol, context] += count
        self.scheme = replace(self.scheme, coding=LemmaCoding.train(counts))

    def replace_forms_by_lemmas(self, training_tags: TagSet) -> None:
        """Encode each word with the `LemmaScheme` of `training_tags`, and its nearest tag."""
        coding, self._lemma_tokens = training_tags.lemma_coding, []
        assert coding is not None
        for (token, tag, context), count in self._entry_counts.items():
            assert tag is not None and context is not None
            form, symbol = token.lstrip(" "), training_tags.find_nearest(tag).symbol
            text = coding.encode_word(form, symbol, context)
            self._lemma_tokens.append(token.removesuffix(form) + text)
            self.surface_word_count += count * (text.lower() != context.lemma.lower())

    def build_tag_set(self) -> TagSet:
        counts: Counter[Tag] = Counter()
        spaced_tags = set()
        for (token, tag, _), count in self._entry_counts.items():
            if tag is not None:
                counts[tag] += count
                if " " in token[1:]:
                    spaced_tags.add(tag)
        return TagSet(self.scheme, counts, spaced_tags)

    def count_forms(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for (token, _, _), count in self._entry_counts.items():
            counts[token.lstrip(" ")] += count
        return counts

    def count_unseen_tags(self, training_tags: TagSet) -> int:
        """Count the words whose tag is not in `training_tags`."""
        tag_counts = self.build_tag_set().counts
        return sum(count for tag, count in tag_counts.items() if tag not in training_tags)

    def map_tokens(self, function: Callable[[str, Tag | None], T]) -> Iterator[list[T]]:
        """Yield, for each sentence, `function(token, tag)` of its tokens, computed once each."""
        return self._map_ids(list(itertools.starmap(function, self._list_tagged_tokens())))

    def encode_sentences(self, manifest: Manifest, tags: TagSet) -> Iterator[list[int]]:
        """Yield each sentence's indices, with EOS. `tags` is this side's tag set in `manifest`."""
        return map(flatten_words, self._map_ids(self._encode_ids(manifest, tags)))

    def iterate_texts(self) -> Iterator[str]:
        """Yield the text of each sentence."""
        return ("".join(tokens)[1:] for tokens in self._map_ids([entry[0] for entry in self._ids]))

    def compute_lengths(self, manifest: Manifest, tags: TagSet | None) -> np.ndarray:
        """Return each sentence's encoded length without EOS, shape (sentences,).

        `tags` is this side's tag set in `manifest`; None counts only the pieces.
        """
        lengths_by_id = np.array(list(map(len, self._encode_ids(manifest, tags))), dtype=np.uint32)
        offsets = np.zeros(len(self._token_ids) + 1, dtype=np.uint32)
        # If the running sum wraps around, its differences are still exact.
        np.cumsum(lengths_by_id[np.asarray(self._token_ids)], out=offsets[1:])
        return np.diff(offsets[np.asarray(self._sentence_ends)], prepend=offsets[0]).astype(
            np.int64
        )

    def _encode_ids(self, manifest: Manifest, tags: TagSet | None) -> list[list[int]]:
        lemmas = (None if context is None else context.lemma for _, _, context in self._ids)
        return [
            manifest.encode_token(token, tag, tags, lemma)
            if tags
            else manifest.encode_pieces(token)
            for (token, tag), lemma in zip(self._list_tagged_tokens(), lemmas)
        ]

    def _list_tagged_tokens(self) -> list[TaggedToken]:
        """Return, by id, the text to segment and its tag."""
        tokens = self._lemma_tokens or (token for token, _, _ in self._ids)
        return [(token, tag) for token, (_, tag, _) in zip(tokens, self._ids)]

    def _map_ids(self, values: list[T]) -> Iterator[list[T]]:
        for start, end in zip(itertools.chain([0], self._sentence_ends), self._sentence_ends):
            yield [values[token_id] for token_id in self._token_ids[start:end]]
