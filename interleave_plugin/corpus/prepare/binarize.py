"""Writes fairseq's dictionary and indexed-dataset files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from fairseq.data import indexed_dataset

from interleave_plugin.corpus.prepare.interned_corpus import InternedCorpus
from interleave_plugin.vocabulary.manifest import Manifest, flatten_words, get_word_indices
from interleave_plugin.vocabulary.special_symbols import SPECIAL_SYMBOLS
from interleave_plugin.vocabulary.tags import Tag, TagSet


def write_dictionary(path: Path, symbols: Sequence[str]) -> None:
    """Write `symbols`, which start with the special ones, as a dictionary with counts of 1."""
    rows = (f"{symbol} 1\n" for symbol in symbols[len(SPECIAL_SYMBOLS) :])
    path.write_bytes("".join(rows).encode())


def write_interleaved(prefix: Path, side: InternedCorpus, manifest: Manifest, tags: TagSet) -> None:
    """Write `side`, whose tags back off to `tags`, as `prefix.bin` and `prefix.idx`."""
    _write_dataset(prefix, side.encode_sentences(manifest, tags), len(manifest.symbols))


def write_labelled(
    prefixes: Sequence[Path], side: InternedCorpus, manifest: Manifest, name: str
) -> None:
    """Write the pieces, word indices and labels of `side`, a corpus of the label set `name`."""
    labels = manifest.label_sets[name]
    label_indices = {tag: index for index, tag in enumerate(labels, len(SPECIAL_SYMBOLS))}

    def encode_pieces(token: str, tag: Tag | None) -> list[int]:
        return manifest.encode_pieces(token)

    def encode_label(token: str, tag: Tag | None) -> list[int]:
        return [] if tag is None else [label_indices[labels.find_nearest(tag)]]

    vocab_size = len(manifest.symbols)
    _write_dataset(prefixes[0], map(flatten_words, side.map_tokens(encode_pieces)), vocab_size)
    _write_dataset(prefixes[1], map(get_word_indices, side.map_tokens(encode_pieces)), None)
    _write_dataset(prefixes[2], map(flatten_words, side.map_tokens(encode_label)), None)


def _write_dataset(prefix: Path, sentences: Iterable[list[int]], vocab_size: int | None) -> None:
    prefix.parent.mkdir(exist_ok=True)
    builder = indexed_dataset.make_builder(f"{prefix}.bin", "mmap", vocab_size)
    for tokens in sentences:
        builder.add_item(torch.from_numpy(np.array(tokens)))
    builder.finalize(f"{prefix}.idx")
