"""Sample the training pairs that all systems of a study share."""

from __future__ import annotations

import argparse
import heapq
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

from interleave_plugin.corpus.formats.conllu import format_conllu
from interleave_plugin.corpus.formats.readers import has_conllu_suffix, is_conllu
from interleave_plugin.corpus.parallel import get_drop_reason, read_parallel
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.io.lines import PathLike, read_lines
from interleave_plugin.vocabulary.tagger_record import TaggerRecord

SentencePair = tuple[Sentence, ...]


def filter_usable_pairs(
    pairs: Iterable[SentencePair], max_words: int | None
) -> Iterator[SentencePair]:
    """Drop the pairs with an empty side or with more than `max_words` words."""
    return (pair for pair in pairs if not get_drop_reason(pair, max_words))


def sample_pairs(pairs: Iterable[SentencePair], size: int, seed: int) -> list[SentencePair]:
    """Return `size` random pairs in corpus order. Samples with the same `seed` are nested."""
    # Python keeps the sequence of `random` across versions, but not that of `sample`.
    rng = random.Random(seed)
    sampled = heapq.nsmallest(size, ((rng.random(), i, pair) for i, pair in enumerate(pairs)))
    return [pair for _, _, pair in sorted(sampled, key=lambda item: item[1])]


def write_pairs(
    pairs: Iterable[SentencePair], outputs: Sequence[PathLike], inputs: Sequence[PathLike]
) -> None:
    """Write one side to each of `outputs`, as CoNLL-U or plain text according to its suffix."""
    # Two inputs are the two sides. A single one is a table, or a file of one side.
    comments = [read_tagger_comments([path]) for path in inputs] * len(outputs)
    with ExitStack() as stack:
        streams = [stack.enter_context(open_atomic(output, inputs)) for output in outputs]
        sides = list(zip(streams, map(has_conllu_suffix, outputs), comments))
        for sentence_id, pair in enumerate(pairs, 1):
            for sentence, (stream, as_conllu, side_comments) in zip(pair, sides):
                if as_conllu:
                    stream.write(format_conllu(sentence, sentence_id, side_comments))
                else:
                    stream.write(sentence.text + "\n")


def read_tagger_comments(paths: Iterable[PathLike]) -> list[str]:
    """Return the comment that names the tagger of most sentences in `paths`, if there is one."""
    lines = (line for path in filter(is_conllu, paths) for _, line in read_lines(path))
    records = Counter(filter(None, map(TaggerRecord.from_comment, lines)))
    return [record.to_comment() for record, _ in records.most_common(1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("-o", "--outputs", nargs="+", required=True, help="one for each input")
    filters = parser.add_mutually_exclusive_group()
    filters.add_argument("--max-words", type=int)
    filters.add_argument(
        "--keep-empty", action="store_true", help="keep empty lines, for test data"
    )
    parser.add_argument("--size", type=int)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if len(args.inputs) != len(args.outputs):
        parser.error("name one output for each input")
    try:
        pairs = read_parallel(args.inputs)
        if not args.keep_empty:
            pairs = filter_usable_pairs(pairs, args.max_words)
        selected = pairs if args.size is None else sample_pairs(pairs, args.size, args.seed)
        write_pairs(selected, args.outputs, args.inputs)
    except (InputError, OSError) as error:
        parser.exit(1, f"interleave: error: {error}\n")


if __name__ == "__main__":
    main()
