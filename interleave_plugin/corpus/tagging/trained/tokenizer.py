"""A tokenizer that classifies each possible token boundary by the characters around it."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging.spans import Span, repair_spans
from interleave_plugin.corpus.tagging.trained.crfsuite import train_classifier
from interleave_plugin.vocabulary.word import Word

_L2_PENALTY = 0.05
_MIN_EXCEPTION_RATE = 0.01
_WINDOW = 12
# The numbers of characters before and after a boundary that form one feature.
_TEXT_WINDOWS = ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1), (2, 1), (1, 2))
_CLASS_WINDOWS = ((1, 1), (2, 1), (1, 2), (2, 2))
# One letter for each class of Unicode categories. Marks and format characters (m) never start a
# token; punctuation (p) and symbols (s) may always start or end one.
_CHARACTER_CLASSES = {"Lu": "A", "Lo": "x", "L": "a", "N": "0", "M": "m", "Cf": "m", "P": "p"}
_PUNCTUATION_BOUNDARY = r"(?<=[ps])(?=[^ m])|(?<=[^ ])(?=[ps])"
_ADDRESS = re.compile(r"://|www\.|\w@\w")
_LEFT_RUN = re.compile(r"\w*.$")
_RIGHT_RUN = re.compile(r".\w*")


@dataclass(frozen=True)
class Tokenizer:
    """By default, spaces separate tokens and letters do not; `weights` decide at punctuation."""

    exceptions: list[str]
    """Other contexts where `weights` decide, as character classes: `xx` in Chinese, `0 0`."""
    weights: dict[str, float]

    def tokenize(self, text: str) -> list[Span]:
        """Return the span of each token of the normalised `text`."""
        boundaries = {match.start() for match in re.finditer(" ", text)}
        for position, features in self.list_candidates(text):
            if sum(self.weights.get(name, 0.0) for name in features) >= 0:
                boundaries.add(position)
            else:
                boundaries.discard(position)
        offsets = [0, *sorted(boundaries), len(text)]
        return repair_spans(text, zip(offsets, offsets[1:]))

    def list_candidates(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """Yield each offset of `text` that the classifier decides, with its features."""
        classes = _classify_characters(text)
        for match in self._candidate_pattern.finditer(classes):
            yield match.start(), _list_features(text, classes, match.start())

    @cached_property
    def _candidate_pattern(self) -> re.Pattern[str]:
        contexts = [f"(?<={re.escape(c[0])})(?={re.escape(c[1:])})" for c in self.exceptions]
        return re.compile("|".join([_PUNCTUATION_BOUNDARY, *contexts]))


def train_tokenizer(sentences: Sequence[Sequence[Word]]) -> Tokenizer:
    """Fit a tokenizer to the forms and spacing of `sentences`."""
    if all(word.space_after for words in sentences for word in words[:-1]):
        sentences = list(map(_attach_punctuation, sentences))
    # A line may hold several sentences, so a full stop must not be recognised by the line's end.
    lines = [
        [*first[:-1], first[-1]._replace(space_after=True), *second]
        for first, second in zip(sentences[::2], [*sentences[1::2], []])
    ]
    examples = [(Sentence.from_words(words).text, _get_token_ends(words)) for words in lines]
    untrained = Tokenizer(_find_exceptions(examples), {})
    candidates = (
        (features, position in token_ends)
        for text, token_ends in examples
        for position, features in untrained.list_candidates(text)
    )
    return Tokenizer(untrained.exceptions, train_classifier(candidates, _L2_PENALTY))


def list_word_spans(words: Sequence[Word]) -> list[Span]:
    """Return the span of each of `words` in the text that they reproduce."""
    spans, start = [], 0
    for word in words:
        spans.append((start, start + len(word.form)))
        start += len(word.form) + word.space_after
    return spans


def _get_token_ends(words: Sequence[Word]) -> set[int]:
    return {end for _, end in list_word_spans(words)}


def _attach_punctuation(words: Sequence[Word]) -> list[Word]:
    """Give ordinary spacing to a sentence from a treebank that has no SpaceAfter=No."""

    def is_attached(left: str, right: str) -> bool:
        opens = unicodedata.category(left[-1]) == "Ps"
        return opens or unicodedata.category(right[0]) == "Pe" or not right.strip(".,;:!?…")

    pairs = zip(words, words[1:])
    return [*(a._replace(space_after=not is_attached(a.form, b.form)) for a, b in pairs), words[-1]]


def _find_exceptions(examples: Sequence[tuple[str, set[int]]]) -> list[str]:
    """Return the contexts where tokens often end without a space, or continue across one."""
    totals: Counter[str] = Counter()
    exceptions: Counter[str] = Counter()
    for text, token_ends in examples:
        for match in re.finditer(r"(?<=([^ ]))(?=( ?[^ m]))", _classify_characters(text)):
            context = match[1] + match[2]
            totals[context] += 1
            exceptions[context] += (" " in context) != (match.start() in token_ends)
    return sorted(
        context
        for context, count in exceptions.items()
        if count >= max(2, _MIN_EXCEPTION_RATE * totals[context])
        and not re.search(_PUNCTUATION_BOUNDARY, context)
    )


@lru_cache(maxsize=1 << 16)
def _classify_character(character: str) -> str:
    if character == " ":
        return character
    category = unicodedata.category(character)
    return _CHARACTER_CLASSES.get(category) or _CHARACTER_CLASSES.get(category[0], "s")


def _classify_characters(text: str) -> str:
    return "".join(map(_classify_character, text))


def _list_features(text: str, classes: str, position: int) -> list[str]:
    start, end = max(0, position - _WINDOW), position + _WINDOW
    left, right = text[start:position].lower(), text[position:end].lower()
    left_classes, right_classes = classes[start:position], classes[position:end]
    left_run, right_run = _LEFT_RUN.findall(left)[0], _RIGHT_RUN.findall(right)[0]
    chunk = text[text.rfind(" ", 0, position) + 1 : end].partition(" ")[0]
    return [
        "bias",
        f"address {bool(_ADDRESS.search(chunk))} {right_classes[1:2]}",
        f"repeat {left[-1] == right[0]}",
        f"left run {left_run}\t{right[0]}",
        f"right run {left[-1]}\t{right_run}",
        f"run length {min(len(left_run), 4)} {left_classes[-1]} {right[0]}",
        f"left {left[-1]}\t{right_classes[0]}",
        f"left {left_classes[-2:-1]}{left[-1]}\t{right_classes[0]}",
        f"right {left_classes[-1]}\t{right[0]}",
        f"right {left_classes[-1]}\t{right[0]}{right_classes[1:2]}.",
        f"right {left_classes[-1]}\t{right[0]}{right_classes[1:3]}..",
        *(f"text {left[len(left) - i :]}\t{right[:j]}" for i, j in _TEXT_WINDOWS),
        *(f"classes {left_classes[-i:]}\t{right_classes[:j]}" for i, j in _CLASS_WINDOWS),
    ]
