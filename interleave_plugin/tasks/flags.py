"""Access to a fairseq command's flags, and rejection of those that would be ignored or harmful."""

from __future__ import annotations

from dataclasses import field
from typing import Any

from fairseq import utils
from fairseq.dataclass.configs import DatasetConfig
from fairseq.file_io import PathManager
from omegaconf import OmegaConf, open_dict

from interleave_plugin.criteria.interleaved import InterleavedCrossEntropy
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.errors import InputError
from interleave_plugin.models.arguments import to_namespace
from interleave_plugin.models.base import InterleaveModel
from interleave_plugin.training.augmentation import AUGMENTATION_FIELDS

_MAX_PHRASE_RATIO = 10
_WARM_START_OPTIONS = ["warm_start_data", "warm_start_langs", "warm_start_pair"]


def define_flag(default: Any, help: str) -> Any:
    """Return a dataclass field from which fairseq builds a flag."""
    return field(default=default, metadata={"help": help})


def format_flag(path: str) -> str:
    """Return the flag of a config `path`: `--max-tokens` for `dataset.max_tokens`."""
    return "--" + path.rpartition(".")[2].replace("_", "-")


class RootConfig:
    """The config of the whole command, which fairseq keeps as the parent of `task_config`.

    A task that is built from Python has no parent: `get` returns None and `set` does nothing.
    """

    def __init__(self, task_config: Any) -> None:
        self.task = task_config
        self.root = task_config._get_root() if OmegaConf.is_config(task_config) else None

    def get(self, path: str) -> Any:
        """Return the value at the dotted `path`, or None."""
        return None if self.root is None else OmegaConf.select(self.root, path)

    def set(self, path: str, value: Any) -> None:
        """Assign `value` to the dotted `path`, if its section exists."""
        section, _, name = path.rpartition(".")
        parent = self.get(section) if section else self.root
        if parent is not None and parent is not self.task:
            with open_dict(parent):
                # A registry's node is typed, and would reject the config of another choice.
                if isinstance(value, dict):
                    del parent[name]
                parent[name] = value

    def get_choice(self, registry: str) -> str | None:
        """Return the name chosen from a fairseq `registry` such as `bpe` or `optimizer`."""
        value = self.get(registry)
        return value if value is None or isinstance(value, str) else getattr(value, "_name", None)

    def reject(self, paths: list[str], reason: str) -> None:
        """Raise `InputError` with `reason` if any of the dotted `paths` has a true value."""
        for path in paths:
            if self.get(path):
                raise InputError(f"{format_flag(path)} {reason}")

    def reject_task_flags(self, names: list[str], reason: str) -> None:
        """Raise `InputError` with `reason` if any of the task's fields `names` has a true value."""
        for name in names:
            if getattr(self.task, name):
                raise InputError(f"{format_flag(name)} {reason}")

    def disable_loader_workers(self) -> None:
        """fairseq's default DataLoader worker and prefetch thread compete with the matmuls.

        The thread also creates a second OpenMP thread pool, which delays every kernel launch. On a
        GPU, forking a worker in each short epoch takes longer than collating its batches.
        """
        for name in ("num_workers", "data_buffer_size"):
            if self.get(f"dataset.{name}") == getattr(DatasetConfig, name):
                self.set(f"dataset.{name}", 0)


def check_command(flags: RootConfig) -> None:
    """Check the flags that do not depend on the data or the model."""
    cfg = flags.task
    bf16_flags = ["common.bf16", "common.memory_efficient_bf16"]
    flags.reject(bf16_flags, "means a TPU in fairseq; use --compute-dtype bf16")
    if cfg.compute_dtype != "auto":
        flags.reject(
            ["common.fp16", "common.amp"], f"conflicts with --compute-dtype {cfg.compute_dtype}"
        )
    if not cfg.data:
        raise InputError("name the data directory")
    for name in ("split_pieces", "bidirectional", "swap_phrases"):
        if not 0 <= getattr(cfg, name) < 1:
            raise InputError(f"{format_flag(name)} must be at least 0 and less than 1")
    if not 0 <= cfg.add_phrases <= _MAX_PHRASE_RATIO:
        raise InputError(f"--add-phrases must be at least 0 and at most {_MAX_PHRASE_RATIO}")
    paths = flags.get("common_eval.path") or ""
    # `fairseq-validate` has `--path` too, but its other flags come from the checkpoint.
    if paths and not flags.get_choice("optimizer"):
        training_flags = [*AUGMENTATION_FIELDS, "warm_start", *_WARM_START_OPTIONS]
        flags.reject_task_flags(training_flags, "is for training, and does nothing in decoding")
    for path in filter(None, utils.split_paths(paths)):
        if not PathManager.exists(path) and not flags.get("checkpoint.checkpoint_suffix"):
            raise InputError(f"{path}: no such checkpoint file")


def check_data(flags: RootConfig, dictionaries: TaskDictionaries) -> None:
    """Check the flags that conflict with tags or with the subword model of prepared data."""
    if flags.task.truncate_source and dictionaries.source.vocabulary.tags:
        raise InputError("--truncate-source would separate tags from their words")
    if dictionaries.manifest is not None:
        for name in filter(flags.get_choice, ("bpe", "tokenizer")):
            raise InputError(f"--{name} does not apply: prepared data has its own subwords")
        requested = dictionaries.subword_format
        actual = dictionaries.target.vocabulary.subword_format
        if (
            requested is not None
            and ("subword_nmt" if requested.strip() == "@@" else requested) != actual
        ):
            raise InputError(f"--post-process {requested}: this data is {actual}")


def check_model(flags: RootConfig, model: Any) -> None:
    """Check the flags that depend on whether `model` has one of this plugin's architectures."""
    if isinstance(model, InterleaveModel):
        if flags.task.num_batch_buckets:
            raise InputError("--num-batch-buckets is for TPUs; this model computes no padding")
    elif flags.task.compute_dtype in ("bf16", "int16"):
        raise InputError(
            f"--compute-dtype {flags.task.compute_dtype} needs one of the interleave_ architectures"
        )


def check_training(flags: RootConfig, trainer: Any) -> None:
    """Check the flags of `fairseq-train`, once its `trainer` has a model and a criterion."""
    cfg = flags.task
    if cfg.warm_start:
        flags.reject(["checkpoint.finetune_from_model"], "conflicts with --warm-start")
    else:
        flags.reject_task_flags(_WARM_START_OPTIONS, "needs --warm-start")
    if flags.get("checkpoint.best_checkpoint_metric") == "bleu" and not cfg.eval_bleu:
        raise InputError("--best-checkpoint-metric bleu needs --eval-bleu")
    for name in AUGMENTATION_FIELDS:
        if getattr(cfg, name):
            unsupported = ["task.load_alignments", "task.num_batch_buckets"]
            flags.reject(unsupported, f"does not work with {format_flag(name)}")
            if trainer.task.dictionaries.manifest is None:
                raise InputError(f"{format_flag(name)} needs a directory from interleave prepare")
    if flags.get_choice("optimizer") == "muon":
        unsupported = ["optimization.use_bmuf", "common.memory_efficient_fp16"]
        flags.reject(unsupported, "does not work with --optimizer muon")
        if trainer.cfg.distributed_training.zero_sharding != "none" or trainer.is_fsdp:
            raise InputError("--optimizer muon cannot be sharded; it needs whole matrices")
    model_options = vars(to_namespace(trainer.cfg.model))
    for name in ("sharing", "word_input"):
        if model_options.get(name) and not trainer.task.is_multitask:
            raise InputError(f"{format_flag(name)} needs --task multitask_translation")
    model = trainer.get_model()
    is_factored = isinstance(model, InterleaveModel) and model.is_factored()
    if is_factored and not isinstance(trainer.get_criterion(), InterleavedCrossEntropy):
        raise InputError("--tag-decoder factored needs --criterion interleaved_cross_entropy")
