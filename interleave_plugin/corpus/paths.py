"""The paths of the files in a data-bin."""

from __future__ import annotations

from pathlib import Path

from interleave_plugin.io.lines import PathLike

HOLDOUT_DIRECTORY = "holdout"


def get_words_path(directory: PathLike, split: str, side: str) -> Path:
    """Return the words file of `side`: `source`, `target` or a label set's name."""
    return Path(directory, "words", f"{split}.{side}.jsonl.gz")


def get_parallel_prefix(directory: PathLike, split: str, pair: tuple[str, str], lang: str) -> Path:
    """Return the path, without `.bin` or `.idx`, of the side `lang` of the language `pair`."""
    return Path(directory, f"{split}.{pair[0]}-{pair[1]}.{lang}")


def get_labelled_prefixes(directory: PathLike, split: str, label_set: str) -> list[Path]:
    """Return the prefixes of a labelled corpus's pieces, their word indices, and its labels."""
    parts = ("pieces", "word_numbers", "labels")
    return [Path(directory, "labelled", f"{split}.{label_set}.{part}") for part in parts]


def get_dictionary_path(directory: PathLike, lang: str) -> Path:
    """Return the path of fairseq's dictionary for `lang`."""
    return Path(directory, f"dict.{lang}.txt")
