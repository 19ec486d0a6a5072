"""The task `interleaved_translation`."""

from __future__ import annotations

import glob
import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.models import ARCH_MODEL_NAME_REGISTRY
from fairseq.tasks import FairseqTask, register_task
from torch import Tensor

from interleave_plugin.corpus.data_validation import validate_split
from interleave_plugin.criteria.interleaved import unwrap_model
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.data.in_memory_dataset import MAX_IN_MEMORY_PAIRS
from interleave_plugin.data.language_pair_dataset import FastLanguagePairDataset
from interleave_plugin.data.multitask_dataset import get_translation_dataset
from interleave_plugin.decoding.brevity_penalty import (
    BREVITY_STATE_KEY,
    BrevityPenalty,
    estimate_length_ratio,
)
from interleave_plugin.decoding.inference_model import get_decoding_dtype
from interleave_plugin.decoding.options import validate_brevity_penalty
from interleave_plugin.errors import InputError
from interleave_plugin.models.arguments import get_word_embedding_count, to_namespace
from interleave_plugin.models.transformer.model import InterleaveTransformer, get_unsupported_flags
from interleave_plugin.names import TRANSLATION
from interleave_plugin.ops.allocator import configure_malloc
from interleave_plugin.optim import adam, muon
from interleave_plugin.tasks.config import InterleavedConfig
from interleave_plugin.tasks.flags import (
    RootConfig,
    check_command,
    check_data,
    check_model,
    check_training,
)
from interleave_plugin.tasks.generation import GenerationTask, Sample
from interleave_plugin.training.architecture import get_architecture_name
from interleave_plugin.training.augmentation import AUGMENTATION_FIELDS, Augmentation
from interleave_plugin.training.core_reservation import CoreReservation
from interleave_plugin.training.divergence import DivergenceCheck
from interleave_plugin.training.hooks import TrainerClient, TrainerHooks
from interleave_plugin.training.length_filter import make_length_error, report_skipped_pairs
from interleave_plugin.training.startup_check import StartupCheck
from interleave_plugin.training.validation_bleu import ValidationBleu
from interleave_plugin.training.warm_start import WarmStart
from interleave_plugin.vocabulary.manifest import Manifest

_TASKS_KEY = "interleave_tasks"


@register_task("interleaved_translation", dataclass=InterleavedConfig)
class InterleavedTask(GenerationTask, TrainerClient):
    """Translation with tags between the words."""

    hooks: TrainerHooks | None = None
    """Set only in `fairseq-train`."""
    _augmentation: Augmentation | None = None
    _training_pairs: FastLanguagePairDataset | None = None
    _added_pair_count = 0
    _default_brevity_weight = 0.0

    def __init__(self, cfg: InterleavedConfig, dictionaries: TaskDictionaries) -> None:
        super().__init__(cfg, dictionaries)
        self.sequence_generator: Any = None
        self._apply_dictionary_config()

    @property
    def label_sets(self) -> list[str]:
        return [name for name in self.tasks if name != TRANSLATION]

    @classmethod
    def setup_task(cls, cfg: InterleavedConfig, **kwargs: Any) -> InterleavedTask:
        flags = RootConfig(cfg)
        check_command(flags)
        validate_brevity_penalty(cfg.brevity_penalty)
        directories = utils.split_paths(cfg.data)
        subword_format = flags.get("common_eval.post_process") or cfg.eval_bleu_remove_bpe
        dictionaries = TaskDictionaries(directories[0], cfg.tag_pattern, subword_format)
        dictionaries.load_from_directory(cfg.source_lang, cfg.target_lang)
        for shard in directories[1:]:
            other = Manifest.from_directory(shard)
            if other is not None and other.symbols != dictionaries.target.symbols:
                raise InputError(
                    f"{shard}: has another dictionary; prepare it --like {directories[0]}"
                )
        configure_malloc()
        adam.skip_compiler_import()
        flags.disable_loader_workers()
        return cls(cfg, dictionaries)

    def _apply_dictionary_config(self) -> None:
        """Adapt the config to the dictionaries. Called again when a checkpoint completes them."""
        dictionaries, flags = self.dictionaries, self.flags
        self.cfg.source_lang, self.cfg.target_lang = dictionaries.langs
        self.src_dict.keeps_symbols = self.tgt_dict.keeps_symbols = not dictionaries.is_untagged
        if dictionaries.is_empty or dictionaries.is_untagged:
            return
        self.configure_scoring()
        check_data(flags, dictionaries)
        # With this set, fairseq would add every word that it prints to the dictionary.
        flags.set("common_eval.post_process", None)

    def state_dict(self) -> dict[str, Any]:
        state = {**self.dictionaries.get_state(), _TASKS_KEY: self.tasks}
        if self.default_brevity_penalty is not None:
            state[BREVITY_STATE_KEY] = self.default_brevity_penalty._asdict()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.dictionaries.load_from_checkpoint(
            state_dict, self.flags.get("common_eval.path") or "the checkpoint"
        )
        self.tasks = list((state_dict or {}).get(_TASKS_KEY, [TRANSLATION]))
        if stored := (state_dict or {}).get(BREVITY_STATE_KEY):
            self.default_brevity_penalty = BrevityPenalty(**stored)
        self._apply_dictionary_config()

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if self.dictionaries.is_empty:
            raise InputError(
                f"{self.dictionaries.directory}: not a data-bin; it has no dictionaries"
            )
        name = ARCH_MODEL_NAME_REGISTRY.get(
            getattr(cfg, "_name", None) or get_architecture_name(cfg)
        )
        is_stock_transformer = name == "transformer" and not get_unsupported_flags(cfg)
        if from_checkpoint and is_stock_transformer and not self.dictionaries.is_untagged:
            # Results must equal stock fairseq's, so a lower precision is used only on request.
            model = InterleaveTransformer.build_model(to_namespace(cfg), self)
            model.compute_dtype = get_decoding_dtype(str(self.cfg.compute_dtype))
        else:
            try:
                model = FairseqTask.build_model(self, cfg, from_checkpoint)
            except InputError:
                raise
            except ValueError as error:
                raise InputError(f"cannot build the model: {error}") from None
        check_model(self.flags, model)
        if from_checkpoint:
            _register_load_hook(model, self._check_embedding_sizes)
        return model

    def _check_embedding_sizes(self, model: Any, state_dict: dict[str, Tensor], *_: Any) -> None:
        """A stock checkpoint does not store its dictionary, so only the sizes can be compared."""
        for name, dictionary in (("encoder", self.src_dict), ("decoder", self.tgt_dict)):
            stored = state_dict.get(f"{name}.embed_tokens.weight")
            if stored is not None and len(stored) != len(dictionary):
                raise InputError(
                    f"the checkpoint was trained with another dictionary than that of "
                    f"{self.dictionaries.directory} ({len(stored)} symbols, not {len(dictionary)})"
                )

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        if "task_cfg" in kwargs:
            self.set_up_generate()
        self.reject_tagger_flags("only fairseq-interactive reads plain text")
        if self.hooks is None or split != self.cfg.train_subset:
            self._read_split(split, epoch, combine, **kwargs)
            return
        pairs = self._training_pairs or self._read_training_pairs(split, epoch, combine, **kwargs)
        max_tokens = self.flags.get("dataset.max_tokens") or math.inf
        limits = tuple(min(limit, max_tokens) for limit in self.max_positions())
        augmented = self._augmentation.apply(pairs, epoch, limits) if self._augmentation else pairs
        self.datasets[split], self._added_pair_count = augmented, len(augmented) - len(pairs)

    def _read_split(self, split: str, epoch: int, combine: bool, **kwargs: Any) -> Any:
        for directory in utils.split_paths(self.cfg.data):
            validate_split(directory, split)
        try:
            super().load_dataset(split, epoch, combine, **kwargs)
        except FileNotFoundError:
            raise InputError(f"{self.cfg.data}: has no split named {split}") from None
        return self.datasets[split]

    def _read_training_pairs(self, split: str, epoch: int, combine: bool, **kwargs: Any) -> Any:
        """Return the pairs of `epoch`, before augmentation. A small corpus is read only once."""
        pairs = self._read_split(split, epoch, combine, **kwargs)
        if self.default_brevity_penalty is None and pairs.tgt is not None and len(pairs):
            ratio = estimate_length_ratio(pairs, self.src_dict.vocabulary, self.tgt_dict.vocabulary)
            self.default_brevity_penalty = BrevityPenalty(self._default_brevity_weight, ratio)
        if pairs.tgt is None or pairs.align_dataset is not None or pairs.buckets is not None:
            return pairs
        pairs = FastLanguagePairDataset.from_dataset(pairs, pairs.src, pairs.tgt)
        if 0 < len(pairs) <= MAX_IN_MEMORY_PAIRS and not super().has_sharded_data(split):
            pairs = self._training_pairs = pairs.load_into_memory()
        return pairs

    def has_sharded_data(self, split: str) -> bool:
        """If true, fairseq calls `load_dataset` again for each epoch."""
        varies_by_epoch = any(getattr(self.cfg, field) for field in AUGMENTATION_FIELDS)
        return varies_by_epoch or super().has_sharded_data(split)

    def has_split(self, split: str) -> bool:
        """Return whether the data-bin has sentence pairs for `split`."""
        return any(Path(self.dictionaries.directory).glob(f"{glob.escape(split)}.*-*.*"))

    def filter_indices_by_size(
        self,
        indices: np.ndarray,
        dataset: Any,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
    ) -> np.ndarray:
        """Unlike fairseq's method, name the sentences that exceed `max_positions`."""
        valid_indices, too_long = dataset.filter_indices_by_size(indices, max_positions)
        if not too_long:
            return valid_indices
        split = next((name for name, data in self.datasets.items() if data is dataset), "input")
        if not ignore_invalid_inputs or (self.hooks is not None and not len(valid_indices)):
            raise make_length_error(dataset, split, min(too_long), max_positions)
        if self.hooks is None:
            return super().filter_indices_by_size(indices, dataset, max_positions, True)
        added_count = self._added_pair_count if split == self.cfg.train_subset else 0
        report_skipped_pairs(self.hooks, dataset, split, too_long, max_positions, added_count)
        return valid_indices

    def get_batch_iterator(
        self,
        dataset: Any,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        max_positions: Any = None,
        **kwargs: Any,
    ) -> Any:
        # Outside training data, fairseq asserts that no sentence exceeds `max_tokens`.
        if max_positions is not None:
            max_positions = utils.resolve_max_positions(max_positions, max_tokens)
        return super().get_batch_iterator(
            dataset, max_tokens, max_sentences, max_positions, **kwargs
        )

    def attach_trainer(self, hooks: TrainerHooks) -> None:
        self.hooks, trainer, flags = hooks, hooks.trainer, self.flags
        self.reject_decoding_flags()
        check_training(flags, trainer)
        # `--eval-bleu` and `from_pretrained` would take the config's value for a decoding flag.
        self._default_brevity_weight = self.cfg.brevity_penalty or 0.0
        self.cfg.brevity_penalty = None
        flags.set("task.brevity_penalty", None)
        if not trainer.cuda and trainer.cfg.distributed_training.ddp_backend == "pytorch_ddp":
            # fairseq passes a GPU index to its default wrapper, which then fails on a CPU.
            flags.set("distributed_training.ddp_backend", "legacy_ddp")
        if flags.get("common.amp") and not trainer.cuda:
            hooks.warn("--amp has no effect on a CPU, where --compute-dtype sets the precision")
        has_word_list = self.dictionaries.source_words is not None
        if get_word_embedding_count(to_namespace(trainer.cfg.model)) and not has_word_list:
            hooks.warn(
                f"--word-embeddings has no effect: {self.cfg.data} has no list of source words; "
                "make it with this release's `interleave prepare`, without --like"
            )
        if flags.get_choice("optimizer") == "muon":
            muon.mark_hidden_matrices(trainer.get_model())
            flags.set("common.fp16_no_flatten_grads", True)
        if flags.get("checkpoint.best_checkpoint_metric") == "bleu":
            # fairseq would keep the checkpoint with the lowest BLEU.
            flags.set("checkpoint.maximize_best_checkpoint_metric", True)
        if self.cfg.eval_bleu:
            # Invalid `--eval-bleu-*` flags then fail before the first update.
            self._build_validation_generator(trainer.get_model())
        hooks.callbacks += [
            StartupCheck(trainer, self.dictionaries),
            CoreReservation(trainer),
            DivergenceCheck(len(self.tgt_dict)),
        ]
        self._augmentation = Augmentation(hooks, self.cfg, self.dictionaries)
        if self.cfg.warm_start:
            hooks.callbacks.append(WarmStart(hooks, self.cfg, self.dictionaries))

    def train_step(
        self, sample: Sample, model: Any, criterion: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, int, Sample]:
        adam.use_foreach_gradient_ops(optimizer)
        return super().train_step(sample, model, criterion, optimizer, *args, **kwargs)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        adam.step_optimizer(optimizer)

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        """Discard the generator, which holds copies of the weights."""
        self.sequence_generator = None

    def valid_step(self, sample: Sample, model: Any, criterion: Any) -> tuple[Tensor, int, Sample]:
        if self.cfg.eval_bleu and self.sequence_generator is None:
            self.sequence_generator = self._build_validation_generator(model)
        return super().valid_step(sample, model, criterion)

    @cached_property
    def _validation_bleu(self) -> ValidationBleu:
        # The first split that `fairseq-train` or `fairseq-validate` loads is a validation set.
        splits = list(self.datasets.values())
        dataset = get_translation_dataset(splits[0]) if splits else None
        references = [] if dataset is None else map(dataset.tgt.__getitem__, range(len(dataset)))
        return ValidationBleu(self.cfg, self.tgt_dict, references)

    def _build_validation_generator(self, model: Any) -> Any:
        return self.build_generator([unwrap_model(model)], self._validation_bleu.generation_args)

    def _inference_with_bleu(self, generator: Any, sample: Sample, model: Any) -> Any:
        if "task" in sample["net_input"]:
            # A batch of labels adds nothing to BLEU, but every process must log the same keys.
            return self._validation_bleu.score_batch([], [])
        results = self.inference_step(generator, [model], sample, prefix_tokens=None)
        hypotheses = [nbest[0]["tokens"] for nbest in results]
        return self._validation_bleu.score_batch(hypotheses, sample["target"])


def _register_load_hook(model: Any, hook: Callable[..., None]) -> None:
    """Call `hook(model, state_dict, ...)` before `model` loads a state dict."""
    if torch.__version__ >= "2.5":
        model.register_load_state_dict_pre_hook(hook)
    else:
        model._register_load_state_dict_pre_hook(hook, with_module=True)
