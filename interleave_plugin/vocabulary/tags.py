"""Tags, the schemes that interleave them with words, and the set of tags seen in training."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from interleave_plugin.vocabulary.lemma_coding import LemmaCoding
from interleave_plugin.vocabulary.word import UNSET, Word, get_spaced_forms

Token = TypeVar("Token", int, str)


class Tag(NamedTuple):
    """A part of speech (or an entity label), with sorted features if the scheme has them."""

    pos: str
    features: str | None = None

    @property
    def label(self) -> str:
        """The tag as a label set spells it: `NOUN_Case=Nom`."""
        label = self.pos if self.features is None else f"{self.pos}_{self.features}"
        # Spaces separate symbols in fairseq's files and output.
        return label.replace(" ", "_")

    @property
    def symbol(self) -> str:
        """The tag as the joint dictionary spells it: `<NOUN_Case=Nom>`."""
        return f"<{self.label}>"

    @property
    def feature_list(self) -> list[str]:
        return [] if self.features in (None, UNSET) else str(self.features).split("|")


class TaggedTokens(NamedTuple):
    """A sentence before subword segmentation. No piece crosses a token boundary."""

    tokens: Sequence[str]
    """Each token includes the space that precedes it; the first always has one."""
    tags: Sequence[Tag] | None = None
    """The reference tag of each token; None on an untagged side."""

    @property
    def forms(self) -> list[str]:
        return [token.lstrip(" ") for token in self.tokens]

    @property
    def text(self) -> str:
        return "".join(self.tokens).lstrip(" ")


DUMMY = Tag("DUM")
NO_TAGS = "none"


@dataclass(frozen=True)
class TagScheme:
    """Encodes annotated words as tags and pieces, and decodes them again.

    This base class puts a POS tag before the pieces of each word's form. A scheme that predicts
    something else overrides `tag_sentence` to choose the text that is segmented, and
    `decode_words` and `decode_text` to generate the forms.
    """

    name: str
    column: str | None = "UPOS"
    """The annotation that the tags are made from: UPOS, XPOS, NER, or None."""
    has_features: bool = False
    has_tags: bool = True
    is_control: bool = False
    """Whether the tags only mark word boundaries, and carry no linguistic information."""

    @property
    def needs_pos(self) -> bool:
        """Whether plain text needs a POS tagger, and not only a tokenizer."""
        return self.column in ("UPOS", "XPOS")

    def get_tag(self, word: Word) -> Tag:
        """Return the tag of an annotated `word`."""
        if self.column is None:
            return DUMMY
        if self.column == "NER":
            return Tag(word.entity)
        pos = word.xpos if self.column == "XPOS" else word.upos
        return Tag(pos, word.features if self.has_features else None)

    def tag_sentence(self, text: str, words: Sequence[Word] | None) -> TaggedTokens:
        """Return the `words` with their tags or, without tags, `text` split at spaces."""
        if not self.has_tags:
            return TaggedTokens([" " + token for token in text.split()])
        return TaggedTokens(get_spaced_forms(words or ()), list(map(self.get_tag, words or ())))

    def encode_word(self, tag_index: int | None, piece_indices: Sequence[int]) -> list[int]:
        """Interleave one word: its tag (None on an untagged side), then its pieces."""
        return [*piece_indices] if tag_index is None else [tag_index, *piece_indices]

    def decode_words(
        self,
        indices: Iterable[int],
        tag_indices: Mapping[int, Tag],
        join_pieces: Callable[[list[int]], str],
    ) -> list[tuple[int, str]]:
        """Invert `encode_word` over a sentence: return each word's tag index and form.

        Args:
            indices: Dictionary indices. Pieces before the first tag belong to no word.
            tag_indices: The tags, by their index.
            join_pieces: Turns one word's piece indices into text.
        """
        _, words = _split_at_tags(indices, tag_indices)
        return [(tag_index, join_pieces(pieces)) for tag_index, pieces in words]

    def decode_text(
        self,
        symbols: Iterable[str],
        tag_symbols: Container[str],
        join_pieces: Callable[[list[str]], str],
    ) -> str:
        """Return the plain text of `symbols`: `tag_symbols` removed, the pieces joined."""
        return join_pieces([symbol for symbol in symbols if symbol not in tag_symbols])


@dataclass(frozen=True)
class LemmaScheme(TagScheme):
    """MSD tags with lemmas.

    A target's pieces spell lemmas, from which a generator restores the forms (Tamchyna et al.
    2017). A source keeps its forms, and the manifest adds a symbol for each frequent lemma.
    """

    coding: LemmaCoding | None = None
    """A target's, as `prepare` learnt it; None for a source."""

    def decode_words(
        self,
        indices: Iterable[int],
        tag_indices: Mapping[int, Tag],
        join_pieces: Callable[[list[int]], str],
    ) -> list[tuple[int, str]]:
        words = super().decode_words(indices, tag_indices, join_pieces)
        if self.coding is None:
            return words
        forms = self.coding.decode_sentence(
            (text, tag_indices[index].symbol) for index, text in words
        )
        return [(index, form) for (index, _), form in zip(words, forms)]

    def decode_text(
        self,
        symbols: Iterable[str],
        tag_symbols: Container[str],
        join_pieces: Callable[[list[str]], str],
    ) -> str:
        """Pieces before the first tag are not inflected."""
        if self.coding is None:
            return super().decode_text(symbols, tag_symbols, join_pieces)
        previous, words = _split_at_tags(symbols, tag_symbols)
        texts = [join_pieces(pieces) for _, pieces in words]
        forms = self.coding.decode_sentence(zip(texts, (tag for tag, _ in words)))
        parts = [previous_text := join_pieces(previous)]
        for (_, pieces), text, form in zip(words, texts, forms):
            # The mark of a space precedes it or follows the word before, by the subword format.
            is_spaced = join_pieces(previous + pieces) != previous_text + text
            parts.append(" " + form if is_spaced else form)
            previous, previous_text = (pieces, text) if text else (previous + pieces, previous_text)
        return "".join(parts)


def _split_at_tags(
    tokens: Iterable[Token], tags: Container[Token]
) -> tuple[list[Token], list[tuple[Token, list[Token]]]]:
    """Return the pieces before the first of `tags`, and each word's tag and pieces."""
    leading_pieces: list[Token] = []
    words: list[tuple[Token, list[Token]]] = []
    for token in tokens:
        if token in tags:
            words.append((token, []))
        else:
            (words[-1][1] if words else leading_pieces).append(token)
    return leading_pieces, words


UNTAGGED_SCHEME = TagScheme(NO_TAGS, column=None, has_tags=False)
DUMMY_SCHEME = TagScheme("dummy", column=None, is_control=True)
POS_SCHEME = TagScheme("pos")
MSD_SCHEME = TagScheme("msd", has_features=True)
LEMMA_SCHEME = LemmaScheme("lemma-msd", has_features=True)
TAG_SCHEMES = {
    scheme.name: scheme
    for scheme in (UNTAGGED_SCHEME, DUMMY_SCHEME, POS_SCHEME, MSD_SCHEME, LEMMA_SCHEME)
}
"""The schemes of `--source-tags` and `--target-tags`, by name."""
LABEL_SETS = {
    scheme.name: scheme
    for scheme in (
        POS_SCHEME,
        TagScheme("xpos", "XPOS"),
        MSD_SCHEME,
        TagScheme("xmsd", "XPOS", has_features=True),
        TagScheme("ner", "NER"),
    )
}
"""The schemes of `--aux`, by name."""


class TagSet:
    """The tags of the training data, most frequent first. False for an untagged side.

    `spaced` holds the tags of words that contain a space, such as `10 000`.
    """

    def __init__(self, scheme: TagScheme, counts: Mapping[Tag, int], spaced: Collection[Tag] = ()):
        self.scheme = scheme
        self.counts = dict(sorted(counts.items(), key=lambda item: (-item[1], item[0].label)))
        self.spaced = frozenset(spaced)

    def __bool__(self) -> bool:
        return self.scheme.has_tags

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[Tag]:
        return iter(self.counts)

    def __contains__(self, tag: Tag) -> bool:
        return tag in self.counts

    @property
    def lemma_coding(self) -> LemmaCoding | None:
        """None unless this side's pieces spell lemmas."""
        return self.scheme.coding if isinstance(self.scheme, LemmaScheme) else None

    def find_nearest(self, tag: Tag) -> Tag:
        """Return `tag` if it is in the set, or else the tag that it backs off to."""
        if tag in self.counts:
            return tag
        features = set(tag.feature_list)
        for pos in (tag.pos, tag.pos.partition("+")[0]):
            if same_pos := [seen for seen in self if seen.pos == pos]:
                # `max` keeps the first of tied tags, which is the most frequent.
                return max(same_pos, key=lambda seen: len(features.intersection(seen.feature_list)))
        return next(iter(self))
