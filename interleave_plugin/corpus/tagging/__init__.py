"""Tokenize and tag plain text. A backend's library is imported only when it is loaded."""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.readers import is_conllu, read_text
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging.backend import Backend, BackendConfig, WhitespaceTokenizer
from interleave_plugin.corpus.tagging.options import (
    CHECKPOINT,
    TAGGERS,
    TRAINED,
    TaggerOptions,
    resolve_options,
    select_backend,
)
from interleave_plugin.corpus.tagging.validation import validate_tagger_input, validate_text_file
from interleave_plugin.corpus.tagging.workers import count_usable_cores, map_in_workers
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike
from interleave_plugin.vocabulary.tagger_record import TaggerRecord
from interleave_plugin.vocabulary.word import UNSET

__all__ = [
    "TAGGERS",
    "Tagger",
    "TaggerOptions",
    "load_tagger",
    "load_tokenizer",
    "read_annotated_sentences",
    "register_backend",
    "resolve_options",
    "validate_tagger_input",
]

logger = logging.getLogger(__name__)
_CPU_BATCH_SIZE = 250
_GPU_BATCH_SIZE = 2_000
BackendFactory = Callable[[BackendConfig], Backend]
_registered_backends: dict[str, BackendFactory] = {}


class Tagger:
    """Annotates sentences in batches, on the GPU or in up to `workers` processes."""

    def __init__(self, backend: Backend, workers: int | None = None) -> None:
        self.backend = backend
        self.workers = 1 if backend.on_gpu else workers or count_usable_cores()
        self.batch_size = _GPU_BATCH_SIZE if backend.on_gpu else _CPU_BATCH_SIZE

    @property
    def record(self) -> TaggerRecord:
        """Identifies this tagger in CoNLL-U files, data-bins and checkpoints."""
        return self.backend.record

    def annotate(
        self, sentences: Iterable[Sentence], path: PathLike = "input"
    ) -> Iterator[Sentence]:
        """Yield `sentences` in order, each with words. `path` is for error messages."""
        batches = self.split_into_batches(validate_tagger_input(sentences, path))
        for batch in self.annotate_batches(batches):
            yield from batch

    def predicts_lemmas(self) -> bool:
        """Return False for a model without a lemmatizer, such as a multi-task checkpoint."""
        return any(word.lemma != UNSET for word in self.backend.annotate_texts(["word"])[0])

    def split_into_batches(self, sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
        """Yield `sentences` in lists of `batch_size`."""
        remaining = iter(sentences)
        while batch := list(islice(remaining, self.batch_size)):
            yield batch

    def annotate_batches(
        self, batches: Iterable[list[Sentence]]
    ) -> Generator[list[Sentence], None, None]:
        """Yield `batches` in order. Sentences that already have words are unchanged."""
        return map_in_workers(self._annotate_batch, batches, self.workers)

    def _annotate_batch(self, batch: list[Sentence]) -> list[Sentence]:
        texts = list(dict.fromkeys(s.text for s in batch if s.words is None and s.text))
        words = dict(zip(texts, self.backend.annotate_texts(texts))) if texts else {}
        return [
            s._replace(words=words[s.text] if s.text else []) if s.words is None else s
            for s in batch
        ]


def load_tagger(lang: str, options: TaggerOptions, workers: int | None = None) -> Tagger:
    """Return a tagger for `lang` that gives words with lemmas, POS and features."""
    return Tagger(_load_backend(lang, options, with_tags=True), workers)


def load_tokenizer(lang: str, options: TaggerOptions) -> Tagger:
    """Return a tagger that gives the same words as `load_tagger`'s, without labels."""
    if options.splits_at_spaces:
        return Tagger(WhitespaceTokenizer(), workers=1)
    return Tagger(_load_backend(lang, options, with_tags=False))


def read_annotated_sentences(
    path: PathLike, lang: str, options: TaggerOptions
) -> Iterator[Sentence]:
    """Yield the sentences of a CoNLL-U file unchanged, or those of a text file tagged."""
    if is_conllu(path):
        yield from read_conllu(path)
        return
    validate_text_file(path)
    yield from load_tagger(lang, options).annotate(read_text(path), path)


def register_backend(name: str, factory: BackendFactory) -> None:
    """Add a backend from a higher layer, which this package may not import."""
    _registered_backends[name] = factory


def _load_backend(lang: str, options: TaggerOptions, with_tags: bool) -> Backend:
    required = options.default_record
    try:
        name, model = select_backend(options)
        config = BackendConfig(lang, model, options.splits_at_spaces, with_tags, options.cpu)
        backend = _get_backend_factory(name)(config)
        if required and required.checksum != backend.record.checksum:
            raise InputError("that path now holds a different model")
    except InputError as error:
        if required is None:
            raise
        raise InputError(
            f"the training data was annotated with {required.describe()}, which cannot be "
            f"loaded: {error}; give its location with --model, or choose another tagger with "
            "--tagger or --model"
        ) from error
    if options.recorded and not options.recorded.is_same_tagger(backend.record):
        logger.warning(
            "Tagging with %s, although the training data was annotated with %s",
            backend.record.describe(),
            options.recorded.describe(),
        )
    return backend


def _get_backend_factory(name: str) -> BackendFactory:
    if name == "stanza":
        from interleave_plugin.corpus.tagging.stanza_backend import StanzaBackend

        return StanzaBackend
    if name == "spacy":
        from interleave_plugin.corpus.tagging.spacy_backend import SpacyBackend

        return SpacyBackend
    if name == TRAINED:
        from interleave_plugin.corpus.tagging.trained.model import TrainedBackend

        return TrainedBackend
    if name in _registered_backends:
        return _registered_backends[name]
    if name == CHECKPOINT:
        raise InputError(
            "call interleave_plugin.register() before loading a checkpoint as a tagger"
        )
    raise InputError(f"unknown tagger {name!r}; it may need a newer version of this package")
