"""The first pass of `prepare`: read and filter a split, and keep it compactly in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from interleave_plugin.corpus.parallel import align_sentences, get_drop_reason
from interleave_plugin.corpus.paths import get_words_path
from interleave_plugin.corpus.prepare.corpus_reader import CorpusReader, make_missing_pos_error
from interleave_plugin.corpus.prepare.interned_corpus import InternedCorpus
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_display_name
from interleave_plugin.vocabulary.tagged_tokens import create_words_file, write_tagged_tokens
from interleave_plugin.vocabulary.word import UNSET


@dataclass
class LoadedSplit:
    sides: list[InternedCorpus]
    """One for a labelled corpus, two for a parallel one."""
    dropped: Counter[str] = field(default_factory=Counter)
    """The number of dropped sentences, by reason."""
    corpus_starts: list[tuple[int, Sequence[PathLike]]] = field(default_factory=list)
    """For each corpus of the split: the index of its first sentence, and each side's file."""

    def __len__(self) -> int:
        return len(self.sides[0])

    def iterate_texts(self) -> Iterator[tuple[str, ...]]:
        """Yield the text of each side, for each sentence."""
        return zip(*(side.iterate_texts() for side in self.sides))

    @cached_property
    def raw_token_counts(self) -> Counter[str]:
        """The space-separated tokens of the text to segment, which train the subword model."""
        sentences = (each for side in self.sides for each in side.map_tokens(lambda x, _: x))
        return Counter(chain.from_iterable("".join(tokens).split() for tokens in sentences))

    def get_location(self, index: int, side_index: int) -> tuple[PathLike, int]:
        """Return the file and line of one side of the sentence at `index`."""
        paths = next(paths for start, paths in reversed(self.corpus_starts) if start <= index)
        return paths[side_index], self.sides[side_index].line_numbers[index]


def load_split(
    directory: Path, split: str, readers: Sequence[CorpusReader], max_words: int | None
) -> LoadedSplit:
    """Read `split` and write its words files into `directory`. Only `train` is filtered."""
    words_paths = [get_words_path(directory, split, reader.name) for reader in readers]
    words_paths[0].parent.mkdir(exist_ok=True)
    loaded = LoadedSplit([InternedCorpus(reader.scheme) for reader in readers])
    with ExitStack() as stack:
        streams = [stack.enter_context(create_words_file(path)) for path in words_paths]
        pairs = _read_split(split, readers, loaded)
        for pair in tqdm(pairs, desc=split, unit=" sentences", disable=None, leave=False):
            if split == "train" and (reason := get_drop_reason(pair, max_words)):
                loaded.dropped[reason] += 1
                continue
            for side, stream, sentence in zip(loaded.sides, streams, pair):
                write_tagged_tokens(stream, side.append(sentence))
    path = get_display_name(loaded.corpus_starts[0][1][0])
    if not len(loaded):
        reasons = "".join(
            f" ({count} dropped as {reason})" for reason, count in loaded.dropped.items()
        )
        raise InputError(f"{path}: has no usable sentences{reasons}")
    for side_index, side in enumerate(loaded.sides):
        # A tagger may lack a column, as some lack XPOS.
        if {tag.pos for tag in side.build_tag_set()} == {UNSET}:
            raise make_missing_pos_error(loaded.get_location(0, side_index)[0], side.scheme)
    return loaded


def _read_split(
    split: str, readers: Sequence[CorpusReader], loaded: LoadedSplit
) -> Iterator[tuple[Sentence, ...]]:
    """Yield the aligned sentences of each corpus in turn, and record its start in `loaded`."""
    for corpus in zip(*(reader.inputs[split] for reader in readers)):
        paths = [side.path for side in corpus]
        loaded.corpus_starts.append((len(loaded), paths))
        yield from align_sentences(paths, list(map(CorpusReader.read, readers, corpus)))
