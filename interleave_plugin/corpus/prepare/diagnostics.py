"""Warnings about prepared data: overlap between splits, and sentences over the position limit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from interleave_plugin.corpus.overlap import find_overlap
from interleave_plugin.corpus.paths import get_words_path
from interleave_plugin.corpus.prepare.corpus_loader import LoadedSplit
from interleave_plugin.io.lines import PathLike, get_display_name
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.tagged_tokens import read_tagged_tokens
from interleave_plugin.vocabulary.tags import TagSet

# The default of fairseq's --max-source-positions and --max-target-positions.
DEFAULT_MAX_POSITIONS = 1024
_MAX_LISTED_LINES = 10


def describe_overlap(parallel: Mapping[str, LoadedSplit], like: PathLike | None) -> Iterator[str]:
    """Yield a warning for each split that shares sentences with training or validation data.

    If `like` is a data-bin, its training data is compared too.
    """
    references: dict[str, Callable[[], Iterable[Sequence[str]]]] = {}
    if like is not None and get_words_path(like, "train", "source").is_file():
        references[f"the train of {like}"] = partial(_read_training_texts, like)
    for split, loaded in parallel.items():
        for name, read_texts in references.items() if split != "train" else ():
            overlap = find_overlap(read_texts(), loaded.iterate_texts())
            if indices := overlap.indices:
                yield (
                    f"warning: {len(indices):,} of {len(loaded):,} {split} pairs share a side with "
                    f"{name} ({len(overlap.source_indices):,} sources, "
                    f"{len(overlap.target_indices):,} targets), which inflates their scores: "
                    f"{_format_locations(loaded, indices, 0)}"
                )
        if split in ("train", "valid"):
            references[split] = loaded.iterate_texts


def describe_long_sentences(
    manifest: Manifest,
    parallel: Mapping[str, LoadedSplit],
    labelled: Mapping[str, Mapping[str, LoadedSplit]],
) -> Iterator[str]:
    """Yield a warning for each side of a split that has sentences over the default limit."""
    sides: list[tuple[str, LoadedSplit, int, TagSet | None]] = [
        (split, loaded, side_index, tags)
        for split, loaded in parallel.items()
        for side_index, tags in enumerate(manifest.tag_sets)
    ]
    for name, splits in labelled.items():
        sides += [(f"{name} {split}", loaded, 0, None) for split, loaded in splits.items()]
    for split, loaded, side_index, tags in sides:
        # EOS takes one more position.
        lengths = loaded.sides[side_index].compute_lengths(manifest, tags) + 1
        if indices := np.flatnonzero(lengths > DEFAULT_MAX_POSITIONS).tolist():
            yield (
                f"warning: {len(indices):,} of {len(loaded):,} {split} sentences are over the "
                f"default limit of {DEFAULT_MAX_POSITIONS:,} positions: "
                f"{_format_locations(loaded, indices, side_index)}; "
                f"{'drop them with --max-words' if split.endswith('train') else 'split them'}, or "
                f"train with --max-{('source', 'target')[side_index]}-positions {lengths.max()}"
            )


def _read_training_texts(directory: PathLike) -> Iterator[tuple[str, str]]:
    sides = (get_words_path(directory, "train", side) for side in ("source", "target"))
    return ((source.text, target.text) for source, target in zip(*map(read_tagged_tokens, sides)))


def _format_locations(loaded: LoadedSplit, indices: Sequence[int], side_index: int) -> str:
    """Return the files and lines of the first sentences at `indices`: `a.de, lines 3, 8`."""
    locations = [loaded.get_location(index, side_index) for index in indices[:_MAX_LISTED_LINES]]
    parts = []
    for path, group in groupby(locations, key=lambda location: location[0]):
        lines = [str(line) for _, line in group]
        parts.append(f"{get_display_name(path)}, line{'s' * (len(lines) > 1)} {', '.join(lines)}")
    omitted_count = len(indices) - len(locations)
    return "; ".join(parts) + (f" and {omitted_count:,} more" if omitted_count else "")
