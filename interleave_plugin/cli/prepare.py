"""Turn text or CoNLL-U into a fairseq data-bin, with interleaved tags and labelled corpora."""

import argparse

from interleave_plugin.cli.tagger_options import add_tagger_arguments, get_tagger_options
from interleave_plugin.corpus.prepare_options import DEFAULT_VOCAB_SIZE, PrepareOptions
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.tags import LABEL_SETS, TAG_SCHEMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-s", "--source-lang", metavar="LANG")
    add("-t", "--target-lang", metavar="LANG")
    corpus_help = {
        "--train": "SRC TGT (text or .conllu), or one TSV or CSV file of pairs; repeatable",
        "--valid": "like --train, once",
        "--test": "like --train; the splits are named test, test1, ...",
    }
    for flag, help_text in corpus_help.items():
        add(flag, nargs="+", metavar="FILE", action="append", help=help_text)
    add("--holdout", type=int, metavar="N", help="draw valid and test, N pairs each, from --train")
    add("--seed", type=int, metavar="N", help="the random seed of --holdout; default: 1")
    add("--columns", nargs=2, metavar=("SRC", "TGT"), help="a table's columns, by number or name")
    add("--destdir", required=True, metavar="DIR", help="a new or empty directory")
    add("--source-tags", choices=TAG_SCHEMES, help="default: none")
    add("--target-tags", choices=TAG_SCHEMES, help="default: none")
    add("--vocab-size", type=int, metavar="N", help=f"default: {DEFAULT_VOCAB_SIZE}")
    add("--spm-model", metavar="FILE", help="use this sentencepiece model")
    add("--trim-spm-model", action="store_true", help="keep only the pieces that the data uses")
    add("--bpe-codes", metavar="FILE", help="use these subword-nmt codes, on tokenised text")
    add("--like", metavar="DIR_OR_CHECKPOINT", help="reuse its subwords, dictionary and tags")
    add("--max-words", type=int, metavar="N", help="drop longer training sentences")
    add(
        "--aux",
        nargs="+",
        action="append",
        metavar=("LABEL_SET", "FILE"),
        help=f"{'|'.join(LABEL_SETS)} TRAIN VALID [TEST]: a labelled corpus; repeatable",
    )
    add_tagger_arguments(parser)
    add("--source-model", metavar="NAME_OR_DIR", help="--model for the source alone")
    add("--target-model", metavar="NAME_OR_DIR", help="--model for the target alone")


def run(args: argparse.Namespace) -> None:
    from interleave_plugin.corpus.prepare import prepare

    aux = {name: files for name, *files in args.aux or ()}
    if len(aux) < len(args.aux or ()):
        raise InputError("--aux names a label set twice; join its files into one")
    if len(args.valid or ()) > 1:
        raise InputError("give --valid once; join the files into one")
    options = PrepareOptions(
        destdir=args.destdir,
        source_lang=args.source_lang,
        target_lang=args.target_lang,
        train=args.train,
        valid=args.valid and args.valid[0],
        tests=args.test or (),
        source_tags=args.source_tags,
        target_tags=args.target_tags,
        vocab_size=args.vocab_size,
        spm_model=args.spm_model,
        trim_spm_model=args.trim_spm_model,
        bpe_codes=args.bpe_codes,
        holdout=args.holdout,
        seed=args.seed,
        columns=args.columns,
        like=args.like,
        max_words=args.max_words,
        aux=aux,
        tagger=get_tagger_options(args),
        source_model=args.source_model,
        target_model=args.target_model,
    )
    print(prepare(options))
