"""A multi-task checkpoint as a tagging backend, for `--model CHECKPOINT`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging import register_backend
from interleave_plugin.corpus.tagging.backend import BackendConfig, compute_checksum, create_record
from interleave_plugin.corpus.tagging.languages import validate_model_language
from interleave_plugin.corpus.tagging.options import CHECKPOINT
from interleave_plugin.corpus.tagging.spans import extract_word, split_at_spaces
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.tags import LABEL_SETS
from interleave_plugin.vocabulary.word import Word, get_spaced_forms

_MAX_PIECES_PER_CHARACTER = 4


def register_checkpoint_backend() -> None:
    """Make `load_tagger` accept checkpoints. torch is imported only when one is loaded."""
    register_backend(CHECKPOINT, CheckpointBackend)


class CheckpointBackend:
    """Tokenizes by rules, then predicts every label set that the model was trained on."""

    def __init__(self, config: BackendConfig) -> None:
        from interleave_plugin.decoding.options import SearchOptions
        from interleave_plugin.inference.loading import load_models

        path = config.model or ""
        task, (model,) = load_models([path], cpu=config.cpu)
        manifest = task.dictionaries.manifest
        # In this order, a set with features overwrites the POS of one without.
        names = [name for name in LABEL_SETS if name in task.label_sets]
        if manifest is None or not names:
            raise InputError(
                f"{path}: this model has learnt no labels; it needs `prepare --aux` and "
                "`--task multitask_translation`"
            )
        validate_model_language(path, manifest.source_lang, config.lang)
        self._config, self._manifest = config, manifest
        self._generators = {
            name: task.create_generator([model], SearchOptions(), name) for name in names
        }
        self._max_tokens = min(task.cfg.max_source_positions, *model.max_positions()) - 1  # EOS
        self.on_gpu = next(model.parameters()).is_cuda
        self.record = create_record(CHECKPOINT, config, checksum=compute_checksum([path]))

    def get_signature(self) -> str:
        return f"{CHECKPOINT} {self.record.checksum}"

    def annotate_texts(self, texts: Sequence[str]) -> list[list[Word]]:
        from interleave_plugin.corpus.tagging.rule_tokenizer import tokenize_by_rules
        from interleave_plugin.inference.labelling import apply_labels, label_sentences

        tokenize = split_at_spaces if self._config.pretokenized else tokenize_by_rules
        sentences = [[extract_word(text, span) for span in tokenize(text)] for text in texts]
        if not self._config.with_tags:
            return sentences
        windows = [window for words in sentences for window in self._split_into_windows(words)]
        for name, generator in self._generators.items():
            tags = (
                tag for row in label_sentences(generator, self._manifest, windows) for tag in row
            )
            sentences = [
                apply_labels(words, list(islice(tags, len(words))), LABEL_SETS[name])
                for words in sentences
            ]
        return sentences

    def _split_into_windows(self, words: Sequence[Word]) -> Iterator[Sentence]:
        """Yield consecutive runs of `words` that fit the model's position limit."""
        # The model sees only a prefix of a form that might exceed the limit by itself.
        max_length = max(1, (self._max_tokens - 1) // _MAX_PIECES_PER_CHARACTER)
        words = [word._replace(form=word.form[:max_length]) for word in words]
        start = token_count = 0
        for index, form in enumerate(get_spaced_forms(words)):
            piece_count = len(self._manifest.encode_pieces(form))
            if token_count + piece_count > self._max_tokens:
                yield Sentence.from_words(words[start:index])
                # The first word of a window gains a leading space.
                start, token_count = index, 0
                piece_count = len(self._manifest.encode_pieces(" " + words[index].form))
            token_count += piece_count
        yield Sentence.from_words(words[start:])
