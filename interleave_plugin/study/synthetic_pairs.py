"""Pair monolingual sentences with their back-translations, and drop the unusable pairs."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence

from interleave_plugin.analysis.loading import read_json_file
from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.corpus.parallel import get_drop_reason, read_parallel
from interleave_plugin.errors import InputError
from interleave_plugin.study.monolingual import TOO_LONG, LengthLimit, require_sentences
from interleave_plugin.study.sampling import SentencePair, write_pairs
from interleave_plugin.vocabulary.subwords import SentencePieceModel


def _read_usable_pairs(args: argparse.Namespace) -> Iterator[SentencePair]:
    """Yield the pairs of all shards, then print the counts. At least one pair must be usable."""
    limit = LengthLimit(SentencePieceModel.load(args.spm_model), read_sentences(args.train))
    dropped: Counter[str] = Counter()
    kept_count = 0
    for translation, target, report in args.shard:
        truncated_lines = read_json_file(
            report, lambda data: set(data["length_limit"]), "delete its job's directory"
        )
        for line_number, pair in enumerate(read_parallel([translation, target]), 1):
            if line_number in truncated_lines:
                dropped["at the length limit"] += 1
            elif reason := get_drop_reason(pair[:1], args.max_words):
                dropped[reason] += 1
            elif limit.is_exceeded_by(pair[0]):
                dropped[TOO_LONG] += 1
            else:
                kept_count += 1
                yield pair
    print(require_sentences([shard[0] for shard in args.shard], kept_count, dropped))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shard",
        nargs=3,
        action="append",
        required=True,
        metavar=("TRANSLATION", "TARGET", "DECODING_REPORT"),
    )
    parser.add_argument("-o", "--outputs", nargs=2, required=True, metavar=("SOURCE", "TARGET"))
    parser.add_argument("--train", required=True, help="the parallel training sources")
    parser.add_argument("--spm-model", required=True, help="measures the lengths")
    parser.add_argument("--max-words", type=int)
    args = parser.parse_args(argv)
    try:
        write_pairs(_read_usable_pairs(args), args.outputs, args.shard[0][:2])
    except (InputError, OSError) as error:
        parser.exit(1, f"interleave: error: {error}\n")


if __name__ == "__main__":
    main()
