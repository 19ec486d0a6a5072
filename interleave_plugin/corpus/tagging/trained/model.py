"""A trained tagger and its directory. The files are JSON and arrays, so loading runs no code."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from interleave_plugin.corpus.tagging.backend import (
    BackendConfig,
    compute_checksum,
    create_record,
    summarize_error,
)
from interleave_plugin.corpus.tagging.languages import validate_model_language
from interleave_plugin.corpus.tagging.options import TRAINED, TRAINED_CONFIG_FILE
from interleave_plugin.corpus.tagging.spans import extract_word, split_at_spaces
from interleave_plugin.corpus.tagging.trained.features import FeatureExtractor
from interleave_plugin.corpus.tagging.trained.lemmatizer import Lemmatizer, LexiconEntry
from interleave_plugin.corpus.tagging.trained.morphology import MorphologyModel
from interleave_plugin.corpus.tagging.trained.projections import MorphTag
from interleave_plugin.corpus.tagging.trained.text_statistics import TextStatistics
from interleave_plugin.corpus.tagging.trained.tokenizer import Tokenizer
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.word import Word

# The weights belong to the feature templates: increment this whenever a template changes.
FORMAT_VERSION = 1
_TABLES_FILE = "tables.json"
_ARRAYS_FILE = "weights.npz"
_READ_ERRORS = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class TaggerModel:
    lang: str
    tokenizer: Tokenizer
    morphology: MorphologyModel
    lemmatizer: Lemmatizer

    def tokenize(self, text: str, pretokenized: bool = False) -> list[Word]:
        """Return the unlabelled words of the normalised `text`."""
        spans = split_at_spaces(text) if pretokenized else self.tokenizer.tokenize(text)
        return [extract_word(text, span) for span in spans]

    def label(self, sentences: Sequence[Sequence[Word]]) -> list[list[Word]]:
        """Return the non-empty `sentences` with predicted lemmas, UPOS, XPOS and features."""
        predictions = self.morphology.predict([[w.form for w in words] for words in sentences])
        lemmatize = self.lemmatizer.predict
        return [
            [
                Word(
                    word.form, lemmatize(word.form, tag.upos, tag.features), *tag, word.space_after
                )
                for word, tag in zip(words, tags)
            ]
            for words, tags in zip(sentences, predictions)
        ]


class TrainedBackend:
    """The backend for a directory that `save_model` wrote."""

    on_gpu = False

    def __init__(self, config: BackendConfig) -> None:
        directory = Path(config.model or "")
        self._model = load_model(directory)
        self._config = config
        validate_model_language(directory, self._model.lang, config.lang)
        checksum = compute_checksum([directory / _TABLES_FILE, directory / _ARRAYS_FILE])
        self.record = create_record(TRAINED, config, checksum=checksum)

    def get_signature(self) -> str:
        return f"{TRAINED} {self.record.checksum}"

    def annotate_texts(self, texts: Sequence[str]) -> list[list[Word]]:
        sentences = [self._model.tokenize(text, self._config.pretokenized) for text in texts]
        return self._model.label(sentences) if self._config.with_tags else sentences


def save_model(model: TaggerModel, directory: Path, summary: dict[str, Any]) -> None:
    """Write `model` into `directory`. `summary` is stored for the user, and never read back."""
    morphology, lemmatizer = model.morphology, model.lemmatizer
    statistics = morphology.extractor.statistics
    config = {"format_version": FORMAT_VERSION, "lang": model.lang, **summary}
    tables = {
        "tokenizer_exceptions": model.tokenizer.exceptions,
        "tokenizer_weights": model.tokenizer.weights,
        "word_counts": statistics.counts,
        "capitalized_counts": statistics.capitalized_counts,
        "lowercase_counts": statistics.lowercase_counts,
        "tags": morphology.tags,
        "feature_names": list(morphology.extractor.indices),
        "suffixes": morphology.suffixes,
        "lexicon": lemmatizer.lexicon,
        "auxiliary_lexicon": lemmatizer.auxiliary_lexicon,
        "lemmatizer_weights": lemmatizer.weights,
    }
    arrays: dict[str, Any] = {
        "embeddings": statistics.embeddings,
        "transitions": morphology.transitions,
        "tag_labels": morphology.tag_labels,
        **_pack_matrix("emissions", morphology.emissions),
        **_pack_matrix("suffix_counts", morphology.suffix_counts),
    }
    (directory / TRAINED_CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", "utf-8")
    (directory / _TABLES_FILE).write_text(json.dumps(tables, ensure_ascii=False), "utf-8")
    np.savez_compressed(directory / _ARRAYS_FILE, **arrays)


def load_model(directory: Path) -> TaggerModel:
    """Read the tagger in `directory`. Raises `InputError` if it is incomplete or too new."""
    try:
        config = json.loads((directory / TRAINED_CONFIG_FILE).read_bytes())
        if config["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{directory}: this tagger has format version {config['format_version']}, and "
                f"this package reads version {FORMAT_VERSION}; upgrade the package"
            )
        tables = json.loads((directory / _TABLES_FILE).read_bytes())
        with (
            open(directory / _ARRAYS_FILE, "rb") as file,
            np.load(file, allow_pickle=False) as arrays,
        ):
            return _build_model(config["lang"], tables, arrays)
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(
            f"{directory}: this tagger's files are incomplete or corrupt ({summarize_error(error)})"
        ) from error


def _build_model(lang: str, tables: dict[str, Any], arrays: Any) -> TaggerModel:
    statistics = TextStatistics(
        tables["word_counts"],
        tables["capitalized_counts"],
        tables["lowercase_counts"],
        arrays["embeddings"],
    )
    tags = [MorphTag(*tag) for tag in tables["tags"]]
    extractor = FeatureExtractor(statistics, tables["feature_names"])
    transitions, suffixes = arrays["transitions"], tables["suffixes"]
    morphology = MorphologyModel(
        tags,
        extractor,
        _unpack_matrix("emissions", arrays, (extractor.column_count, len(transitions))),
        transitions,
        arrays["tag_labels"],
        suffixes,
        _unpack_matrix("suffix_counts", arrays, (len(suffixes), len(tags))),
    )
    lemmatizer = Lemmatizer(
        [LexiconEntry(*entry) for entry in tables["lexicon"]],
        [LexiconEntry(*entry) for entry in tables["auxiliary_lexicon"]],
        statistics,
        tables["lemmatizer_weights"],
    )
    tokenizer = Tokenizer(tables["tokenizer_exceptions"], tables["tokenizer_weights"])
    return TaggerModel(lang, tokenizer, morphology, lemmatizer)


def _pack_matrix(name: str, matrix: sparse.csr_array) -> dict[str, np.ndarray]:
    entries = matrix.tocoo()
    return {f"{name}_values": entries.data, f"{name}_indices": np.stack([entries.row, entries.col])}


def _unpack_matrix(name: str, arrays: Any, shape: tuple[int, int]) -> sparse.csr_array:
    """Invert `_pack_matrix`. Building from coordinates checks them against `shape`."""
    return sparse.csr_array((arrays[f"{name}_values"], tuple(arrays[f"{name}_indices"])), shape)
