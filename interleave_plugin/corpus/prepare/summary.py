"""The summary that `prepare` prints: the size of each split and of the vocabulary."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tabulate import tabulate

from interleave_plugin.corpus.prepare.corpus_loader import LoadedSplit
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.tags import LemmaScheme, TagSet

_HEADERS = ("split", "side", "sentences", "pieces", "tags", "growth", "backed off", "dropped")


@dataclass(frozen=True)
class SideSummary:
    split: str
    side: str
    sentences: int
    pieces: int
    tags: int
    """Interleaved tags and lemma symbols; a labelled corpus has none."""
    unseen_tags: int
    dropped: dict[str, int]

    def format_row(self) -> list[str]:
        growth = f"{1 + self.tags / self.pieces:.2f}x" if self.tags else "-"
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
        counts = (f"{count:,}" for count in (self.sentences, self.pieces, self.tags))
        return [self.split, self.side, *counts, growth, f"{self.unseen_tags:,}", dropped or "0"]


@dataclass(frozen=True)
class Summary:
    sides: list[SideSummary]
    notes: list[str]

    def __str__(self) -> str:
        table = tabulate(
            [side.format_row() for side in self.sides],
            _HEADERS,
            disable_numparse=True,
            colalign=["left", "left", *["right"] * 5, "left"],
        )
        return "\n".join([table, "", *self.notes])


def build_summary(
    manifest: Manifest,
    parallel: dict[str, LoadedSplit],
    labelled: dict[str, dict[str, LoadedSplit]],
    requested_size: int | None,
    notes: list[str],
) -> Summary:
    """Summarise the splits. `requested_size` is `--vocab-size`, and `notes` end the summary."""

    def summarize_side(
        split: str, name: str, loaded: LoadedSplit, side_index: int, training_tags: TagSet
    ) -> SideSummary:
        side = loaded.sides[side_index]
        piece_count, tag_count = int(side.compute_lengths(manifest, None).sum()), 0
        if training_tags and len(loaded.sides) == 2:
            tag_count = int(side.compute_lengths(manifest, training_tags).sum()) - piece_count
        unseen_count = side.count_unseen_tags(training_tags)
        dropped = dict(loaded.dropped)
        return SideSummary(split, name, len(side), piece_count, tag_count, unseen_count, dropped)

    tag_sets = dict(zip(manifest.languages, manifest.tag_sets))
    sides = [
        summarize_side(split, lang, loaded, side_index, tags)
        for split, loaded in parallel.items()
        for side_index, (lang, tags) in enumerate(tag_sets.items())
    ]
    sides += [
        summarize_side(split, name, loaded, 0, manifest.label_sets[name])
        for name, splits in labelled.items()
        for split, loaded in splits.items()
    ]
    sizes = [_describe_subwords(manifest.subwords.size, requested_size)]
    sizes += [
        f"{lang} tags: {len(tags):,} ({tags.scheme.name})"
        for lang, tags in tag_sets.items()
        if tags
    ]
    if isinstance(manifest.source_tags.scheme, LemmaScheme):
        sizes.append(f"{manifest.source_lang} lemmas: {manifest.lemma_count:,}")
    if manifest.target_tags.lemma_coding is not None:
        sizes += _describe_lemmas(parallel)
    sizes += [f"{name} labels: {len(tags):,}" for name, tags in manifest.label_sets.items()]
    return Summary(sides, sizes + notes)


def _describe_lemmas(parallel: dict[str, LoadedSplit]) -> Iterator[str]:
    for split, loaded in parallel.items():
        target = loaded.sides[1]
        yield (
            f"{split}: {target.surface_word_count:,} of {sum(target.count_tokens().values()):,} "
            "target words keep their form, which the generator would get wrong"
        )


def _describe_subwords(size: int, requested_size: int | None) -> str:
    description = f"subword vocabulary: {size:,}"
    if requested_size is not None and size < requested_size:
        description += f", all that this corpus allows ({requested_size:,} asked)"
    return description
