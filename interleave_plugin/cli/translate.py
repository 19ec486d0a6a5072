"""Translate or label text or CoNLL-U, line for line, from a checkpoint alone."""

from __future__ import annotations

import argparse
import gc
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from interleave_plugin.cli.model_options import add_model_arguments
from interleave_plugin.cli.tagger_options import add_tagger_arguments, get_tagger_options
from interleave_plugin.corpus.formats.conllu import format_conllu
from interleave_plugin.corpus.formats.readers import has_conllu_suffix
from interleave_plugin.errors import InputError
from interleave_plugin.inference import SPLIT_MODES
from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.io.lines import STANDARD_STREAM
from interleave_plugin.names import TRANSLATION
from interleave_plugin.vocabulary.tags import LABEL_SETS

if TYPE_CHECKING:
    from interleave_plugin.inference.translator import Translator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    # `Translator` derives the default beam size from --nbest and --sampling.
    parser.set_defaults(beam=None)
    add = parser.add_argument
    add("input", nargs="?", default=STANDARD_STREAM, metavar="IN", help="default: standard input")
    add("-o", "--output", metavar="OUT", help="default: standard output; labels: also *.conllu")
    add("--keep-tags", action="store_true", help="write each word after its tag")
    add("--force-tags", metavar="FILE", help="a line of tags for each sentence: <DET> <*> <VERB>")
    add(
        "--split-sentences",
        choices=SPLIT_MODES,
        default="auto",
        help="default: auto, which splits lines that are longer than the training sentences",
    )
    tasks = (TRANSLATION, *LABEL_SETS)
    add("--decode-task", choices=tasks, default=TRANSLATION, help="write these labels")
    add("--decoding-report", metavar="FILE", help="list the outputs that reached a limit, as JSON")

    add = parser.add_argument_group("search").add_argument
    add("--lenpen", type=float, default=1.0, help="above 1 favours longer output")
    add(
        "--brevity-penalty",
        type=float,
        metavar="W",
        help="the weight of a penalty for short output; default: as given in training",
    )
    add("--nbest", type=int, metavar="N", help="write up to N lines each: number, score and text")
    add("--no-repeat-ngram-size", type=int, default=0, metavar="N", help="repeat no N pieces")
    add("--temperature", type=float, default=1.0, help="divides the logits")
    add("--sampling", action="store_true", help="sample instead of beam search")
    add("--sampling-topk", type=int, default=-1, metavar="K", help="from the K best tokens")
    add("--sampling-topp", type=float, default=-1.0, metavar="P", help="from the top mass P")
    add("--seed", type=int, help="for --sampling; default: 1")
    add_tagger_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    writes_conllu = args.output is not None and has_conllu_suffix(args.output)
    _validate_outputs(args, writes_conllu)
    inputs = [args.input, args.checkpoint, *args.checkpoint.split(os.pathsep)]
    inputs += [args.force_tags] if args.force_tags else []
    with ExitStack() as stack:
        output = stack.enter_context(open_atomic(args.output, inputs))
        if args.decoding_report:
            report_file = stack.enter_context(open_atomic(args.decoding_report, inputs))
        translator = _create_translator(args)
        if writes_conllu:
            sentences = enumerate(translator.label_file(args.input), 1)
            records: Iterator[str] = (format_conllu(each, number) for number, each in sentences)
        else:
            records = _format_lines(translator, args)
        hide_progress = True if output.isatty() else None
        output.writelines(tqdm(records, unit=" sentences", disable=hide_progress, leave=False))
        if args.decoding_report:
            print(json.dumps(translator.report.to_json()), file=report_file)


def _validate_outputs(args: argparse.Namespace, writes_conllu: bool) -> None:
    if writes_conllu and (args.decode_task == TRANSLATION or args.nbest or args.force_tags):
        raise InputError(
            f"{args.output}: CoNLL-U output is for --decode-task, without --nbest and "
            "--force-tags; write translations as text, and tag them with `interleave annotate`"
        )
    paths = args.output or STANDARD_STREAM, args.decoding_report
    if args.decoding_report and len(set(map(os.path.realpath, paths))) == 1:
        raise InputError("--decoding-report and the output must be different files")


def _create_translator(args: argparse.Namespace) -> Translator:
    # Collections during the import of torch and fairseq free nothing, and take 0.2 s.
    gc.disable()
    try:
        from interleave_plugin.inference.translator import Translator
    finally:
        gc.enable()

    return Translator(
        args.checkpoint,
        beam=args.beam,
        lenpen=args.lenpen,
        brevity_penalty=args.brevity_penalty,
        keep_tags=args.keep_tags,
        task=args.decode_task,
        tagger=get_tagger_options(args),
        compute_dtype=args.compute_dtype,
        cpu=args.cpu,
        split_sentences=args.split_sentences,
        nbest=1 if args.nbest is None else args.nbest,
        no_repeat_ngram_size=args.no_repeat_ngram_size,
        temperature=args.temperature,
        sampling=args.sampling,
        sampling_topk=args.sampling_topk,
        sampling_topp=args.sampling_topp,
        seed=args.seed,
    )


def _format_lines(translator: Translator, args: argparse.Namespace) -> Iterator[str]:
    """Yield the output of each input sentence, with its line ends."""
    results = translator.decode_file(args.input, args.force_tags)
    for number, (_, translations) in enumerate(results, 1):
        if args.nbest is None:
            yield translations[0].text + "\n"
        else:
            yield "".join(f"{number}\t{each.score:.4f}\t{each.text}\n" for each in translations)
