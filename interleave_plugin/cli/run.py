"""Compare annotations, from a study file or from one table of sentence pairs, up to a report."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Sequence
from pathlib import Path

from interleave_plugin.corpus.tagging import TAGGERS
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import get_format_suffix

_TABLE_SUFFIXES = (".tsv", ".csv")
_STUDY_SUFFIXES = (".yaml", ".yml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", metavar="STUDY.yaml|PAIRS.tsv", help="a table of pairs needs -s and -t")
    add("--folder", metavar="DIR", help="for all work and results (default: the file's NAME.study)")
    add(
        "--data", metavar="DIR", help="base of STUDY.yaml's relative paths (default: its directory)"
    )
    add("--only", action="append", default=[], metavar="SYSTEM", help="run just this; repeatable")
    add("--dry-run", action="store_true", help="check the study and print the commands left to run")
    add(
        "--jobs",
        type=int,
        metavar="N",
        help="concurrent jobs (default: by the GPUs, or else the cores; 32 on SLURM)",
    )
    add("--local", action="store_true", help="run here, although the study has a slurm section")

    add = parser.add_argument_group("generating DIR/study.yaml from a TSV or CSV file").add_argument
    actions = [
        add("-s", "--source-lang", metavar="LANG"),
        add("-t", "--target-lang", metavar="LANG"),
        add("--columns", nargs=2, metavar=("SRC", "TGT"), help="column numbers or header names"),
        add("--holdout", type=int, metavar="N", help="pairs in each of valid and test"),
        add("--hours", type=float, metavar="H", help="the budget of one training (default: 1)"),
        add("--tagger", choices=TAGGERS, help="default: an installed spaCy pipeline, else stanza"),
        add("--model", metavar="NAME_OR_DIR", help="the tagger's model for both languages"),
        add("--source-model", metavar="NAME_OR_DIR", help="--model for the source alone"),
        add("--target-model", metavar="NAME_OR_DIR", help="--model for the target alone"),
        add(
            "--treebank",
            action="append",
            metavar="LANG=FILE",
            help="train this language's tagger on a CoNLL-U treebank; repeatable",
        ),
        add(
            "--monolingual",
            action="append",
            metavar="FILE",
            help="text in the target language, to back-translate and train on; repeatable",
        ),
        add("--pretokenized", action="store_true", default=None, help="words are space-separated"),
    ]
    parser.set_defaults(generation_actions=actions)


def run(args: argparse.Namespace) -> None:
    from interleave_plugin.study.running import StudyRunner

    if args.dry_run and (args.jobs is not None or args.local):
        raise InputError("--jobs and --local have no effect on --dry-run")
    study_path, directory = args.study, args.folder
    if _is_pair_table(args):
        directory = directory or Path(args.study).with_suffix(".study")
        study_path = _generate_study_file(args, directory)
    runner = StudyRunner(study_path, directory, args.data, args.only)
    if args.dry_run:
        print("\n".join(runner.generate_script()))
        return
    result = runner.run(args.jobs, args.local)
    for report in result.reports:
        if len(result.reports) > 1:
            print(f"## {report}\n")
        print((report / "figures" / "summary.txt").read_text(encoding="utf-8").strip())
        print(f"\nReport: {report / 'report.html'}\n")
        print((report / "figures" / "scores.md").read_text(encoding="utf-8"))
    if result.failures:
        raise InputError(f"{len(result.failures)} job(s) failed. First: {result.failures[0]}")


def _is_pair_table(args: argparse.Namespace) -> bool:
    """Return whether the file is a table, after checking that the options fit its kind."""
    flags = [a.option_strings[0] for a in args.generation_actions if vars(args)[a.dest] is not None]
    suffix = get_format_suffix(args.study)
    if flags and suffix in _STUDY_SUFFIXES:
        raise InputError(f"{flags[0]} is for a table of sentence pairs; edit {args.study} instead")
    if not flags and suffix not in _TABLE_SUFFIXES:
        return False
    if not (args.source_lang and args.target_lang):
        raise InputError(f"{args.study}: a table of sentence pairs needs -s LANG and -t LANG")
    if args.data is not None:
        raise InputError("--data has no effect on a table of sentence pairs")
    _require_regular_file(args.study)
    return True


def _require_regular_file(path: str) -> None:
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file, or not a regular file")


def _generate_study_file(args: argparse.Namespace, directory: str | Path) -> Path:
    from interleave_plugin.study.generation import GenerationOptions, generate_study_file

    for flag, value in (("--hours", args.hours), ("--holdout", args.holdout)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{flag} must be a positive number, not {value}")
    langs = [args.source_lang, args.target_lang]
    treebanks: dict[str, list[str]] = {}
    for argument in args.treebank or ():
        lang, path = _parse_treebank(argument, langs)
        treebanks.setdefault(lang, []).append(os.path.abspath(os.path.expanduser(path)))
    monolingual = args.monolingual or []
    for path in monolingual:
        _require_regular_file(path)
    models = {}
    side_models = dict(zip(langs, (args.source_model, args.target_model)))
    for lang, side_model in side_models.items():
        if side_model and lang in treebanks:
            raise InputError(f"{lang} has both a --treebank and a model; choose one")
        if (model := side_model or args.model) and lang not in treebanks:
            models[lang] = os.path.abspath(model) if os.path.exists(model) else model
    if args.model and all(lang in treebanks or side_models[lang] for lang in langs):
        raise InputError("--model has no effect, since both languages have their own tagger")
    if args.tagger and len(treebanks) == len(langs):
        raise InputError("--tagger has no effect, since both languages have a --treebank")
    options = GenerationOptions(
        pairs=os.path.abspath(args.study),
        langs=langs,
        columns=args.columns,
        holdout=args.holdout,
        hours=args.hours,
        tagger=args.tagger,
        pretokenized=bool(args.pretokenized),
        models=models,
        treebanks=treebanks,
        monolingual=list(dict.fromkeys(map(os.path.abspath, monolingual))),
    )
    return generate_study_file(options, directory)


def _parse_treebank(argument: str, langs: Sequence[str]) -> tuple[str, str]:
    """Return the language and path of LANG=FILE, or of a file that is named as UD's are."""
    lang, separator, path = argument.partition("=")
    if not (separator and lang in langs):
        lang, path = os.path.basename(argument).partition("_")[0], argument
    if lang not in langs:
        choices = " or ".join(f"{lang}=FILE" for lang in langs)
        raise InputError(f"--treebank {argument}: name its language, as {choices}")
    return lang, path
