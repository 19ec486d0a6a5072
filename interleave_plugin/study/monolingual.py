"""Select the monolingual target sentences that a study back-translates."""

from __future__ import annotations

import argparse
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack

from interleave_plugin.corpus.formats.conllu import format_conllu
from interleave_plugin.corpus.formats.readers import has_conllu_suffix, read_sentences
from interleave_plugin.corpus.overlap import get_comparison_key
from interleave_plugin.corpus.parallel import get_drop_reason, has_tab_separated_columns
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging.validation import MAX_CHARACTERS, validate_tagger_input
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.io.lines import PathLike, get_format_suffix
from interleave_plugin.study.sampling import read_tagger_comments
from interleave_plugin.vocabulary.subwords import SentencePieceModel

TOO_LONG = "too long"
# With a tag for each piece, such a sentence still fits into fairseq's 1,024 positions.
_MAX_PIECES = 500


class MonolingualFilter:
    """Drops empty and repeated sentences, and those that the parallel corpus has."""

    def __init__(
        self, train: Iterable[Sentence], held_out: Iterable[Sentence], max_words: int | None
    ) -> None:
        """`train` and `held_out` (validation and test) are the parallel corpus's targets."""
        self._max_words = max_words
        self._held_out = set(map(_hash_sentence, held_out))
        self._train = set(map(_hash_sentence, train))
        self._seen: set[bytes] = set()
        self.dropped: Counter[str] = Counter()
        """The number of dropped sentences, by reason."""

    def read_files(self, paths: Iterable[PathLike]) -> Iterator[Sentence]:
        """Yield the usable sentences of `paths`, which are plain text or CoNLL-U."""
        for path in paths:
            _reject_table(path)
            yield from validate_tagger_input(filter(self._accept, read_sentences(path)), path)

    def hash_held_out_matches(self) -> str:
        """Return a digest of the held-out sentences that were found in the files."""
        return hashlib.sha256(b"".join(sorted(self._held_out & self._seen))).hexdigest()

    def _accept(self, sentence: Sentence) -> bool:
        if reason := get_drop_reason([sentence], self._max_words) or self._find_match(sentence):
            self.dropped[reason] += 1
        return not reason

    def _find_match(self, sentence: Sentence) -> str | None:
        if len(sentence.text) > MAX_CHARACTERS:
            return TOO_LONG
        key = _hash_sentence(sentence)
        is_duplicate = key in self._seen
        self._seen.add(key)
        if key in self._held_out:
            return "in a validation or test set"
        if key in self._train:
            return "in the training pairs"
        return "duplicate" if is_duplicate else None


class LengthLimit:
    """The length of the longest sentence on one side of the parallel training data."""

    def __init__(self, subwords: SentencePieceModel, train: Iterable[Sentence]) -> None:
        self._subwords = subwords
        self._max_pieces = min(_MAX_PIECES, max(map(self._count_pieces, train)))

    def is_exceeded_by(self, sentence: Sentence) -> bool:
        return self._count_pieces(sentence) > self._max_pieces

    def _count_pieces(self, sentence: Sentence) -> int:
        return sum(len(self._subwords.split(f" {token}")) for token in sentence.text.split())


def validate_file_names(paths: Sequence[str], langs: Sequence[str]) -> None:
    """Raise `InputError` if `paths` mix formats, or are named by the source of `langs`."""
    for path in paths:
        suffixes = os.path.basename(path).split(".")[1:]
        if langs[0] in suffixes and langs[1] not in suffixes:
            raise InputError(
                f"{path}: is named as {langs[0]} text, but back-translation needs text in the "
                f"target language, {langs[1]}"
            )
    if len(set(map(has_conllu_suffix, paths))) > 1:
        raise InputError("the monolingual files must be all plain text or all CoNLL-U")


def require_sentences(paths: Sequence[str], kept_count: int, dropped: Mapping[str, int]) -> str:
    """Return `3 of 5 sentences kept; dropped: 2 empty`, from the `dropped` counts by reason.

    Raises `InputError` if no sentence of `paths` is kept.
    """
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    total_count = kept_count + sum(dropped.values())
    description = f"{kept_count:,} of {total_count:,} sentences kept; dropped: {reasons or 'none'}"
    if not kept_count:
        raise InputError(f"{', '.join(paths)}: no usable sentences ({description})")
    return description


def _hash_sentence(sentence: Sentence) -> bytes:
    """Ignore case and white space: monolingual text is often preprocessed differently."""
    key = get_comparison_key(sentence.text).casefold()
    return hashlib.blake2b(key.encode(), digest_size=12).digest()


def _reject_table(path: PathLike) -> None:
    if has_conllu_suffix(path):
        return
    if get_format_suffix(path) == ".csv" or has_tab_separated_columns(path, 2):
        raise InputError(
            f"{path}: this is a table, but monolingual text is one sentence a line; "
            "save the column of sentences as plain text"
        )


def _write_shards(args: argparse.Namespace) -> str:
    """Distribute the usable sentences over `args.outputs`, and return their counts as text."""
    held_out = (sentence for path in args.held_out for sentence in read_sentences(path))
    sentence_filter = MonolingualFilter(read_sentences(args.train), held_out, args.max_words)
    limit = LengthLimit(SentencePieceModel.load(args.spm_model), read_sentences(args.train))
    as_conllu, comments = has_conllu_suffix(args.outputs[0]), read_tagger_comments(args.inputs)
    kept_count = 0
    with ExitStack() as stack:
        streams = [stack.enter_context(open_atomic(path, args.inputs)) for path in args.outputs]
        for sentence in sentence_filter.read_files(args.inputs):
            if limit.is_exceeded_by(sentence):
                sentence_filter.dropped[TOO_LONG] += 1
                continue
            stream = streams[kept_count % len(streams)]
            kept_count += 1
            stream.write(
                format_conllu(sentence, kept_count, comments) if as_conllu else sentence.text + "\n"
            )
        return require_sentences(args.inputs, kept_count, sentence_filter.dropped)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="plain text or CoNLL-U")
    parser.add_argument("-o", "--outputs", nargs="+", required=True, help="one for each shard")
    parser.add_argument("--train", required=True, help="the parallel training targets")
    parser.add_argument("--held-out", nargs="+", required=True, help="validation and test targets")
    parser.add_argument("--spm-model", required=True, help="measures the lengths")
    parser.add_argument("--max-words", type=int)
    try:
        print(_write_shards(parser.parse_args(argv)))
    except (InputError, OSError) as error:
        parser.exit(1, f"interleave: error: {error}\n")


if __name__ == "__main__":
    main()
