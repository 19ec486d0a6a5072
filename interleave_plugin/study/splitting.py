"""Write a table of sentence pairs as one file per language, optionally with held-out sets."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from interleave_plugin.corpus.formats.pairs import read_pairs
from interleave_plugin.corpus.holdout import split_holdout
from interleave_plugin.corpus.parallel import read_parallel
from interleave_plugin.errors import InputError
from interleave_plugin.study.sampling import SentencePair, write_pairs

HOLDOUT_SPLITS = ("train", "valid", "test")


class LoadedSplits(NamedTuple):
    splits: list[Sequence[SentencePair]]
    """Those of `HOLDOUT_SPLITS`; without a holdout, a single one."""
    messages: list[str]
    """Which columns were read and which pairs were dropped, for the user."""


def load_splits(
    paths: Sequence[str],
    langs: Sequence[str],
    columns: Sequence[str] | None = None,
    holdout: int | None = None,
) -> LoadedSplits:
    """Read one table or two parallel files, and hold out two sets of `holdout` pairs."""
    pairs: Sequence[SentencePair]
    if len(paths) == 1:
        table = read_pairs(paths[0], langs, columns)
        pairs, messages = table.pairs, [table.description]
    else:
        pairs, messages = list(read_parallel(paths)), []
    if holdout is None:
        return LoadedSplits([pairs], messages)
    try:
        split = split_holdout(pairs, holdout)
    except InputError as error:
        raise InputError(f"{paths[0]}: {error}") from None
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in split.dropped.items())
    messages.append(
        f"{len(pairs):,} pairs: {len(split.train):,} for training, {holdout:,} for validation and "
        f"{holdout:,} for testing; dropped: {dropped or 'none'}"
    )
    return LoadedSplits([split.train, split.valid, split.test], messages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="a TSV or CSV file, or two parallel files")
    parser.add_argument("-o", "--outputs", nargs="+", required=True, help="two for each split")
    parser.add_argument("--langs", nargs=2, required=True)
    parser.add_argument("--columns", nargs=2)
    parser.add_argument("--holdout", type=int)
    args = parser.parse_args()
    if len(args.outputs) != (2 if args.holdout is None else 2 * len(HOLDOUT_SPLITS)):
        parser.error("name two outputs for each split")
    try:
        splits, messages = load_splits(args.inputs, args.langs, args.columns, args.holdout)
        for index, pairs in enumerate(splits):
            write_pairs(pairs, args.outputs[2 * index : 2 * index + 2], args.inputs)
    except (InputError, OSError) as error:
        parser.exit(1, f"interleave: error: {error}\n")
    print(*messages, sep="\n")


if __name__ == "__main__":
    main()
