"""The flags of the two tasks. Those for decoding are inherited from `tasks.generation`."""

# ruff: noqa: RUF009

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum

from interleave_plugin.names import COMPUTE_DTYPES, TRANSLATION
from interleave_plugin.tasks.flags import define_flag
from interleave_plugin.tasks.generation import TASK_NAMES, DecodingConfig

_DTYPE: Any = ChoiceEnum(list(COMPUTE_DTYPES))
_SCHEDULE: Any = ChoiceEnum(["default", "adapted"])


@dataclass
class InterleavedConfig(DecodingConfig):
    compute_dtype: _DTYPE = define_flag(
        "auto",
        "precision of matrix multiplications; auto: in training, bf16 where it is faster; "
        "int16: only for decoding on a CPU",
    )
    split_pieces: float = define_flag(0.0, "BPE-dropout: the probability of splitting a piece")
    bidirectional: float = define_flag(
        0.0, "the first fraction of the training, in which each pair is also trained in reverse"
    )
    swap_phrases: float = define_flag(
        0.0, "the probability that a word begins an aligned phrase pair that another one replaces"
    )
    add_phrases: float = define_flag(
        0.0, "add aligned phrase pairs to each epoch, with this many times the corpus's words"
    )
    tag_pattern: Optional[str] = define_flag(None, "for another tool's data-bin: a regex for tags")
    warm_start: Optional[str] = define_flag(
        None, "initialise from this checkpoint, mapping embeddings by symbol"
    )
    warm_start_data: Optional[str] = define_flag(
        None, "the directory with the dictionaries of a stock --warm-start checkpoint"
    )
    warm_start_langs: Optional[str] = define_flag(
        None, "an mBART checkpoint's --langs (default: as stored in it)"
    )
    warm_start_pair: Optional[str] = define_flag(
        None, "its source and target language, such as en_XX,de_DE (default: the data's)"
    )


@dataclass
class MultitaskConfig(InterleavedConfig):
    tasks: Optional[str] = define_flag(
        None, "train only these, such as mt,ner (default: all prepared)"
    )
    task_weights: Optional[str] = define_flag(
        None, "passes over each task's data in an epoch, such as mt=1,ner=0.5 (default: 1)"
    )
    train_schedule: _SCHEDULE = define_flag("default", "adapted: end with the main task alone")
    adam_restarts: int = define_flag(2, "how often Adam restarts from the best model")
    restart_patience: int = define_flag(3, "validations without improvement before a restart")
    adapt_after: int = define_flag(0, "switch to the main task alone after this many updates")
    main_task: TASK_NAMES = define_flag(TRANSLATION, "the task of the adapted phase")
