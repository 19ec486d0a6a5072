"""`interleave train-tagger`: fit a tokenizer, a morphological tagger and a lemmatizer."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging.progress import create_progress_bar
from interleave_plugin.corpus.tagging.trained.evaluation import Score, evaluate_model
from interleave_plugin.corpus.tagging.trained.lemmatizer import train_lemmatizer
from interleave_plugin.corpus.tagging.trained.model import TaggerModel, save_model
from interleave_plugin.corpus.tagging.trained.morphology import train_morphology
from interleave_plugin.corpus.tagging.trained.text_statistics import compute_text_statistics
from interleave_plugin.corpus.tagging.trained.tokenizer import Tokenizer, train_tokenizer
from interleave_plugin.corpus.tagging.trained.treebank import LAYERS, Treebank, read_treebank
from interleave_plugin.corpus.tagging.validation import validate_tagger_input
from interleave_plugin.corpus.tagging.workers import count_usable_cores
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import create_directory_atomically
from interleave_plugin.io.lines import PathLike, get_display_name

logger = logging.getLogger(__name__)
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


@dataclass(frozen=True)
class TrainingSummary:
    training_sentences: int
    validation_sentences: int
    validation_words: int
    is_holdout: bool
    """Whether the validation sentences were held out of the treebank, and trained on afterwards."""
    missing_layers: list[str]
    scores: dict[str, Score]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {**vars(self), "scores": {name: s._asdict() for name, s in self.scores.items()}}

    def format_report(self) -> str:
        """Return the accuracy table, with what it was measured on and what the tagger lacks."""
        table = tabulate(
            [(name, *score) for name, score in self.scores.items()],
            ["", "Gold words (%)", "Unseen words (%)", "Raw text (F1)"],
            floatfmt=".1f",
        )
        kind = "held-out" if self.is_holdout else "validation"
        lines = [
            table,
            "",
            f"Measured on {self.validation_sentences:,} {kind} sentence(s) "
            f"({self.validation_words:,} words). The saved tagger is trained on "
            f"{self.training_sentences:,} sentences{', those included' * self.is_holdout}.",
        ]
        if self.missing_layers:
            names = ", ".join(self.missing_layers)
            lines.append(f"Not in the treebank, so the tagger writes _ for: {names}.")
        return "\n".join(lines)


def train_tagger(
    treebanks: Sequence[PathLike],
    output_directory: PathLike,
    lang: str,
    valid: PathLike | None = None,
    texts: Sequence[PathLike] = (),
    workers: int | None = None,
) -> TrainingSummary:
    """Train a tagger and save it.

    Args:
        treebanks: The main treebank, whose conventions the tagger follows, then auxiliary ones.
        output_directory: Must be absent or empty. It appears only when it is complete.
        lang: The language code of the main treebank.
        valid: A treebank to measure accuracy on. Without it, a tenth of the main treebank is held
            out for that, and the tagger is then trained again on all sentences.
        texts: Unannotated text in the language, one sentence a line.
        workers: The maximum number of processes; by default, one for each core.
    """
    with create_directory_atomically(output_directory) as directory:
        main, *auxiliary = map(read_treebank, treebanks)
        training, validation = (main, read_treebank(valid)) if valid else main.split_holdout()
        if valid:
            _check_overlap(validation, [main, *auxiliary])
        raw_sentences = [sentence for path in texts for sentence in _read_raw_text(path)]
        with create_progress_bar(
            total=1 if valid else 2, desc="Training", bar_format=_BAR_FORMAT
        ) as bar:
            trainer = _Trainer(
                lang, auxiliary, raw_sentences, workers or count_usable_cores(), bar.update
            )
            model = trainer.fit(training)
            scores = evaluate_model(model, training, validation)
            if not valid:
                model = trainer.fit(main)
        summary = TrainingSummary(
            sum(len(treebank.sentences) for treebank in (main, *auxiliary)),
            len(validation.sentences),
            len(validation.words),
            not valid,
            [name for name in LAYERS if name not in main.layers],
            scores,
        )
        save_model(model, directory, summary.to_dict())
    return summary


@dataclass(frozen=True)
class _Trainer:
    lang: str
    auxiliary: Sequence[Treebank]
    raw_sentences: Sequence[Sentence]
    workers: int
    report_progress: Callable[[float], object]

    def fit(self, main: Treebank) -> TaggerModel:
        tokenizer = train_tokenizer(main.sentences)
        statistics = compute_text_statistics(
            [[word.form for word in words] for words in main.sentences]
            + [_list_forms(sentence, tokenizer) for sentence in self.raw_sentences]
        )
        auxiliary_words = (word for treebank in self.auxiliary for word in treebank.words)
        return TaggerModel(
            self.lang,
            tokenizer,
            train_morphology(main, self.auxiliary, statistics, self.workers, self.report_progress),
            train_lemmatizer(main.words, auxiliary_words, statistics),
        )


def _read_raw_text(path: PathLike) -> Iterator[Sentence]:
    sentences = (s for s in validate_tagger_input(read_sentences(path), path) if s.text)
    if (first := next(sentences, None)) is None:
        raise InputError(f"{get_display_name(path)}: has no text")
    yield first
    yield from sentences


def _list_forms(sentence: Sentence, tokenizer: Tokenizer) -> list[str]:
    if sentence.words is not None:
        return [word.form for word in sentence.words]
    return [
        sys.intern(sentence.text[start:end]) for start, end in tokenizer.tokenize(sentence.text)
    ]


def _check_overlap(validation: Treebank, treebanks: Sequence[Treebank]) -> None:
    """Log how many sentences of `validation` are also in the training `treebanks`."""
    seen = {tuple(words) for treebank in treebanks for words in treebank.sentences}
    if count := sum(tuple(words) in seen for words in validation.sentences):
        logger.warning(
            "%s: %d of %d sentences are also in the training data, which inflates the scores",
            validation.name,
            count,
            len(validation.sentences),
        )
