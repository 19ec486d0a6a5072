"""Which tagger annotated each side's training data, so that `translate` can use the same one."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from interleave_plugin.corpus.prepare.corpus_reader import CorpusReader
from interleave_plugin.io.lines import get_display_name
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.tagger_record import TaggerRecord


def add_tagger_records(manifest: Manifest, corpora: Sequence[Sequence[CorpusReader]]) -> Manifest:
    """Return `manifest` with the taggers of the training data that `corpora` have read.

    A side whose training data names no tagger keeps the record that `manifest` has.
    """
    (source, target), *labelled = corpora
    # With an untagged source, the labelled corpora decide how `translate` finds words.
    source_readers = [source] if source.scheme.has_tags else [readers[0] for readers in labelled]
    return dataclasses.replace(
        manifest,
        source_tagger=_find_training_tagger(source_readers) or manifest.source_tagger,
        target_tagger=_find_training_tagger([target]) or manifest.target_tagger,
    )


def describe_tagger_mismatches(
    manifest: Manifest, readers: Sequence[CorpusReader]
) -> Iterator[str]:
    """Yield a warning for each input of `readers` (source, target) with another tagger's tags."""
    for reader, expected in zip(readers, (manifest.source_tagger, manifest.target_tagger)):
        if expected is None:
            continue
        mismatches = dict.fromkeys(
            (get_display_name(side.path), record.describe())
            for sides in reader.inputs.values()
            for side in sides
            for record in side.tagger_counts
            if not record.is_same_tagger(expected)
        )
        for path, tagger in mismatches if reader.scheme.has_tags else ():
            yield (
                f"warning: {path} is annotated by {tagger}, but the {reader.name} training data "
                f"by {expected.describe()}; annotate all files with one tagger"
            )


def _find_training_tagger(readers: Sequence[CorpusReader]) -> TaggerRecord | None:
    """Return the tagger of the most training sentences."""
    counts: Counter[TaggerRecord] = Counter()
    for reader in readers:
        for side in reader.inputs.get("train", ()) if reader.scheme.has_tags else ():
            counts += side.tagger_counts
    return max(counts, key=counts.__getitem__, default=None)
