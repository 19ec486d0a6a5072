"""`--warm-start`: initialisation from a checkpoint that has another dictionary."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils

from interleave_plugin.data.dictionaries import SideDictionary, TaskDictionaries, read_symbols
from interleave_plugin.data.multitask_dataset import get_translation_dataset
from interleave_plugin.errors import InputError
from interleave_plugin.io.checkpoint import read_checkpoint
from interleave_plugin.training import pretrained_languages
from interleave_plugin.training.architecture import check_settings
from interleave_plugin.training.hooks import TrainerHooks, TrainingCallback
from interleave_plugin.training.weight_transfer import transfer_weights
from interleave_plugin.vocabulary.manifest import TASK_STATE_KEY
from interleave_plugin.vocabulary.special_symbols import SPECIAL_SYMBOLS

logger = logging.getLogger(__name__)
_MIN_COVERAGE = 0.9
_COVERAGE_SAMPLE_SIZE = 10_000


class WarmStart(TrainingCallback):
    """Copies the weights of `cfg.warm_start` into the model, unless training resumes."""

    def __init__(self, hooks: TrainerHooks, cfg: Any, dictionaries: TaskDictionaries) -> None:
        self._hooks, self._cfg, self._dictionaries = hooks, cfg, dictionaries
        self._stored_symbols: list[list[str]] | None = None

    @torch.no_grad()
    def after_load(self, extra_state: dict[str, Any] | None) -> None:
        if extra_state is not None:
            return
        cfg, path, model = self._cfg, self._cfg.warm_start, self._hooks.trainer.get_model()
        checkpoint = read_checkpoint(path)
        languages = pretrained_languages.read_languages(checkpoint, cfg, model)
        stored = _read_stored_dictionaries(checkpoint, path, cfg.warm_start_data)
        for symbol in pretrained_languages.get_added_symbols(languages):
            stored.source.add_symbol(symbol)
            stored.target.add_symbol(symbol)
        self._stored_symbols = [stored.source.symbols, stored.target.symbols]
        check_settings(self._hooks.cfg.model, checkpoint["cfg"].model, path)
        if unused := transfer_weights(model, self._dictionaries, checkpoint["model"], stored, path):
            self._hooks.warn(
                f"--warm-start: {path} has weights in {', '.join(unused)} that this model does not "
                "use, because its tags, tasks, --sharing or --word-input differ"
            )
        if languages:
            pretrained_languages.copy_language_embeddings(
                model, self._dictionaries, checkpoint["model"], self._stored_symbols, languages, cfg
            )

    def before_step(self, samples: list[Any]) -> list[Any]:
        if self._stored_symbols is not None:
            self._report_coverage(self._stored_symbols)
            self._stored_symbols = None
        return samples

    def _report_coverage(self, stored_symbols: list[list[str]]) -> None:
        """Log which share of the training text's pieces has a pretrained embedding."""
        dataset = get_translation_dataset(self._hooks.train_iterator.dataset)
        if dataset is None:
            return
        sides = ("source", dataset.src, dataset.src_dict), ("target", dataset.tgt, dataset.tgt_dict)
        for (side, sentences, dictionary), symbols in zip(sides, stored_symbols):
            coverage = _compute_coverage(sentences, dictionary, set(symbols))
            message = (
                f"--warm-start: {coverage:.1%} of the {side} pieces in the training data have an "
                f"embedding from {self._cfg.warm_start}"
            )
            if coverage >= _MIN_COVERAGE:
                logger.info(message)
            else:
                self._hooks.warn(
                    f"{message}, and the rest are untrained; prepare the data with that model's "
                    "own subwords, through --spm-model or --bpe-codes"
                )


def _compute_coverage(sentences: Any, dictionary: SideDictionary, known: set[str]) -> float:
    """Return the share of the pieces of `sentences` that is `known`. A large corpus is sampled."""
    indices = range(0, len(sentences), -(-len(sentences) // _COVERAGE_SAMPLE_SIZE))
    tokens = torch.cat([sentences[index] for index in indices]).numpy()
    counts, vocabulary = np.bincount(tokens, minlength=len(dictionary)), dictionary.vocabulary
    counts[[*range(len(SPECIAL_SYMBOLS)), *vocabulary.tags, *vocabulary.lemmas]] = 0
    is_known = np.array([symbol in known for symbol in dictionary.symbols])
    return int(counts[is_known].sum()) / max(1, int(counts.sum()))


def _read_stored_dictionaries(
    checkpoint: dict[str, Any], path: str, data_directory: str | None
) -> TaskDictionaries:
    """Return the dictionaries with which the checkpoint at `path` was trained."""
    task, state = checkpoint["cfg"].task, checkpoint.get("task_state") or {}
    if TASK_STATE_KEY in state:
        dictionaries = TaskDictionaries(path, None, None)
    else:
        default_directories = [utils.split_paths(str(task.data))[0], str(Path(path).parent)]
        directories = [data_directory] if data_directory else default_directories
        dictionaries = _find_dictionaries(directories, task, path)
    dictionaries.load_from_checkpoint(state, path)
    return dictionaries


def _find_dictionaries(directories: list[str], task: Any, path: str) -> TaskDictionaries:
    """Return those of the first of `directories` that has any for the languages of `task`."""
    languages = getattr(task, "source_lang", None), getattr(task, "target_lang", None)
    for directory in directories:
        dictionaries = TaskDictionaries(directory, None, None)
        dictionaries.load_from_directory(*languages)
        # A published multilingual model comes with one dictionary for all languages.
        if dictionaries.is_empty and (joint_path := Path(directory, "dict.txt")).is_file():
            symbols = read_symbols(joint_path)
            dictionaries.load_symbols(symbols, symbols)
        if not dictionaries.is_empty:
            return dictionaries
    raise InputError(
        f"{directories[0]}: lacks the dictionaries of {path}; give --warm-start-data DIR"
    )
