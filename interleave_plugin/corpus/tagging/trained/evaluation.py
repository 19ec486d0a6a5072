"""Measure a trained tagger on annotated sentences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging.trained.model import TaggerModel
from interleave_plugin.corpus.tagging.trained.tokenizer import list_word_spans
from interleave_plugin.corpus.tagging.trained.treebank import LAYERS, Treebank
from interleave_plugin.vocabulary.word import Word

_BATCH_SIZE = 250
Sentences = Sequence[Sequence[Word]]


class Score(NamedTuple):
    """Percentages; None where there is nothing to measure."""

    gold_words: float | None
    """Accuracy, given the treebank's tokenization."""
    unseen_words: float | None
    """The same, on forms that the training sentences lack."""
    raw_text: float | None
    """F1 from raw text, where a word counts only if its span is correct too."""


def evaluate_model(
    model: TaggerModel, training: Treebank, validation: Treebank
) -> dict[str, Score]:
    """Return the scores of tokenization and of each layer that both treebanks have."""
    references = validation.sentences
    tokenized = [model.tokenize(Sentence.from_words(words).text) for words in references]
    from_gold, from_raw = _label_in_batches(model, references), _label_in_batches(model, tokenized)
    seen_forms = {word.form for word in training.words}
    pairs = list(zip(validation.words, (word for words in from_gold for word in words)))
    unseen_pairs = [pair for pair in pairs if pair[0].form not in seen_forms]
    scores = {"Tokens": Score(None, None, _compute_f1(references, from_raw, attrgetter("form")))}
    if any(map(_count_expanded_parts, validation.words)):
        scores["Multi-word tokens"] = Score(
            None, None, _compute_f1(references, from_raw, _count_expanded_parts)
        )
    for name, get_label in LAYERS.items():
        if name in training.layers and name in validation.layers:
            scores[name] = Score(
                _compute_accuracy(pairs, get_label),
                _compute_accuracy(unseen_pairs, get_label),
                _compute_f1(references, from_raw, get_label),
            )
    return scores


def _label_in_batches(model: TaggerModel, sentences: Sentences) -> list[list[Word]]:
    starts = range(0, len(sentences), _BATCH_SIZE)
    return [w for start in starts for w in model.label(sentences[start : start + _BATCH_SIZE])]


def _count_expanded_parts(word: Word) -> int | None:
    """Return the number of parts of a multi-word token, or None for any other word."""
    return word.upos.count("+") + 1 if "+" in word.upos else None


def _compute_accuracy(
    pairs: Sequence[tuple[Word, Word]], get_label: Callable[[Word], str]
) -> float | None:
    correct_count = sum(get_label(reference) == get_label(word) for reference, word in pairs)
    return 100 * correct_count / len(pairs) if pairs else None


def _compute_f1(
    references: Sentences, predictions: Sentences, get_label: Callable[[Word], object]
) -> float:
    """Return the F1 of (sentence, span, label) triples, without those whose label is None."""
    expected, predicted = (
        {
            (index, span, label)
            for index, words in enumerate(sentences)
            for span, label in zip(list_word_spans(words), map(get_label, words))
            if label is not None
        }
        for sentences in (references, predictions)
    )
    return 200 * len(expected & predicted) / (len(expected) + len(predicted))
