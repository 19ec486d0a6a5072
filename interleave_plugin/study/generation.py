"""Generate a study file from one table of sentence pairs."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.pairs import read_pairs
from interleave_plugin.corpus.holdout import split_holdout
from interleave_plugin.corpus.prepare_options import validate_language_code
from interleave_plugin.corpus.tagging import TaggerOptions, load_tagger
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.io.lines import PathLike
from interleave_plugin.study.config.corpora import parse_language_pair
from interleave_plugin.study.directory import STUDY_FILE, StudyDirectory
from interleave_plugin.study.monolingual import (
    MonolingualFilter,
    require_sentences,
    validate_file_names,
)
from interleave_plugin.vocabulary.tags import DUMMY_SCHEME, LEMMA_SCHEME
from interleave_plugin.vocabulary.word import UNSET

logger = logging.getLogger(__name__)

DEFAULT_HOURS = 1.0
_MAX_HOLDOUT = 1_000
_PAIRS_PER_HELD_OUT_PAIR = 12
# An installed spaCy pipeline needs no download, and is much faster than stanza on a CPU.
_TAGGER_PREFERENCE = ("spacy", "stanza")
_OPTIONS_FILE = "study-options.json"
_COMMENTS = {
    "corpora": "holdout: the size of both the validation set and the test set.",
    "tagger": "All tags are model-labelled.",
    "errors": "Counting errors by class needs a tagger for the target language.",
    "hours": "The budget of one training. With no `train` key, the recommended recipe is used.",
    "seeds": "More seeds, such as [1, 2, 3], show how much of a difference is chance.",
    "systems": "The first system is the baseline. A dummy tag carries no linguistic information.",
}


@dataclass(frozen=True)
class GenerationOptions:
    """The options of `interleave run PAIRS`. `models` and `treebanks` are keyed by language."""

    pairs: str
    langs: Sequence[str]
    columns: Sequence[str] | None = None
    holdout: int | None = None
    hours: float | None = None
    tagger: str | None = None
    pretokenized: bool = False
    models: Mapping[str, str] = field(default_factory=dict)
    treebanks: Mapping[str, Sequence[str]] = field(default_factory=dict)
    monolingual: Sequence[str] = ()

    def to_json(self) -> str:
        """Omit an empty `monolingual`, which the stored options of earlier releases lack."""
        fields = {
            key: value for key, value in asdict(self).items() if value or key != "monolingual"
        }
        return json.dumps(fields, indent=2, sort_keys=True) + "\n"


class _FoundTagger(NamedTuple):
    name: str | None
    """The library; None if the model's files identify it."""
    predicts_lemmas: bool


def generate_study_file(options: GenerationOptions, directory_path: PathLike) -> Path:
    """Write `study.yaml` in the study directory and return its path.

    A file that the same `options` generated earlier is kept, with the user's edits.
    """
    directory = StudyDirectory(directory_path)
    path, options_path = Path(directory_path, STUDY_FILE), directory.root / _OPTIONS_FILE
    record = options.to_json()
    if path.exists():
        if not options_path.exists() or options_path.read_text(encoding="utf-8") != record:
            raise InputError(
                f"{path} was written with other options; edit it and run `interleave run {path}`, "
                "or delete it to generate a new one (finished jobs are kept)"
            )
        logger.info("Using the existing %s", path)
        return path
    text = _format_study(_build_study(options))
    with directory.lock():
        for output, content in ((options_path, record), (path, text)):
            with open_atomic(output) as stream:
                stream.write(content)
    logger.info("Wrote %s", path)
    return path


def _build_study(options: GenerationOptions) -> dict[str, Any]:
    source_lang, target_lang = langs = list(options.langs)
    for lang in langs:
        validate_language_code(lang)
    if source_lang == target_lang:
        raise InputError(f"-s and -t are both {source_lang}; they must differ")
    name = "-".join(langs)
    corpus = {
        "languages": None if parse_language_pair(name) == langs else langs,
        "train": options.pairs,
        "columns": options.columns and list(options.columns),
        "holdout": _choose_holdout(options),
        "treebank": {lang: list(paths) for lang, paths in options.treebanks.items()},
        "monolingual": list(options.monolingual),
    }
    if options.monolingual:
        _validate_monolingual_text(options)
    for path in (path for paths in options.treebanks.values() for path in paths):
        if not sum(1 for _ in read_conllu(path)):
            raise InputError(f"{path}: has no sentences")
    taggers = {lang: _find_tagger(lang, options) for lang in langs if lang not in options.treebanks}
    has_source_tagger, has_target_tagger = (taggers.get(lang, True) is not None for lang in langs)
    if not (has_source_tagger or has_target_tagger):
        logger.warning("With no tagger, only the system without tags is trained.")
    tagger = {
        "name": {lang: found.name for lang, found in taggers.items() if found and found.name},
        "models": dict(options.models),
        "pretokenized": options.pretokenized and (has_source_tagger or has_target_tagger),
    }
    lemma_schemes = [_choose_lemma_scheme(options.treebanks.get(x), taggers.get(x)) for x in langs]
    systems = _choose_systems(has_source_tagger, has_target_tagger, lemma_schemes)
    if options.monolingual:
        # The baseline shows what back-translation adds, and `none-bt` what tags add to that.
        mixed = {f"{key}-bt": {**each, "back_translation": True} for key, each in systems.items()}
        systems = {"none": {}, **mixed}
    return {
        "title": Path(options.pairs).name,
        "corpora": {name: _drop_empty_values(corpus)},
        **_drop_empty_values({"tagger": _drop_empty_values(tagger)}),
        "errors": has_target_tagger,
        "hours": options.hours or DEFAULT_HOURS,
        "seeds": [1],
        "systems": systems,
    }


def _choose_holdout(options: GenerationOptions) -> int:
    """Return the size of each held-out set, after checking that the corpus allows it."""
    pairs = read_pairs(options.pairs, options.langs, options.columns).pairs
    distinct_count = len({(s.text, t.text) for s, t in pairs if s.text and t.text})
    size = options.holdout or max(1, min(_MAX_HOLDOUT, distinct_count // _PAIRS_PER_HELD_OUT_PAIR))
    try:
        split_holdout(pairs, size)
    except InputError as error:
        raise InputError(f"{options.pairs}: {error}") from None
    return size


def _validate_monolingual_text(options: GenerationOptions) -> None:
    validate_file_names(options.monolingual, options.langs)
    sentence_filter = MonolingualFilter(train=(), held_out=(), max_words=None)
    count = sum(1 for _ in sentence_filter.read_files(options.monolingual))
    require_sentences(options.monolingual, count, sentence_filter.dropped)


def _find_tagger(lang: str, options: GenerationOptions) -> _FoundTagger | None:
    """Return a tagger that loads for `lang`, or None. An explicit model must load.

    The tagger is loaded on the CPU, so that this process holds no GPU memory during the study.
    """
    if lang in options.models:
        explicit = TaggerOptions(
            options.tagger, options.models[lang], options.pretokenized, cpu=True
        )
        return _FoundTagger(options.tagger, load_tagger(lang, explicit).predicts_lemmas())
    errors = []
    for name in [options.tagger] if options.tagger else _TAGGER_PREFERENCE:
        candidate = TaggerOptions(name, None, options.pretokenized, cpu=True)
        try:
            tagger = load_tagger(lang, candidate)
        except InputError as error:
            errors.append(f"  {name}: {error}")
        else:
            logger.info("Tagging %s with %s", lang, name)
            return _FoundTagger(name, tagger.predicts_lemmas())
    logger.warning(
        "No tagger for %s is available, so no system has tags on that side. "
        "To train one, pass --treebank %s=FILE.conllu.\n%s",
        *(lang, lang, "\n".join(errors)),
    )
    return None


def _choose_lemma_scheme(treebanks: Sequence[str] | None, tagger: _FoundTagger | None) -> str:
    """Return `lemma-msd` if a language's first treebank or its tagger has lemmas, else `msd`."""
    if treebanks:
        words = (word for sentence in read_conllu(treebanks[0]) for word in sentence.words or ())
        has_lemmas = any(word.lemma != UNSET for word in words)
    else:
        has_lemmas = tagger is not None and tagger.predicts_lemmas
    return LEMMA_SCHEME.name if has_lemmas else "msd"


def _choose_systems(
    has_source_tagger: bool, has_target_tagger: bool, lemma_schemes: Sequence[str]
) -> dict[str, Any]:
    """Return the baseline, MSD tags without and with lemmas, POS tags, and the dummy control.

    All are factored: that needs no extra decoding steps, so the time budget allows more updates.
    """

    def make_system(source_tags: str, target_tags: str) -> dict[str, str]:
        system: dict[str, str] = {}
        if has_source_tagger:
            system.update(source_tags=source_tags, tag_encoder="factored")
        if has_target_tagger:
            system.update(target_tags=target_tags, tag_decoder="factored")
        return system

    systems: dict[str, Any] = {"none": {}}
    if has_source_tagger or has_target_tagger:
        systems["msd"] = make_system("msd", "msd")
        if LEMMA_SCHEME.name in lemma_schemes:
            systems[LEMMA_SCHEME.name] = make_system(*lemma_schemes)
        if has_source_tagger and has_target_tagger:
            systems["source-msd-target-pos"] = make_system("msd", "pos")
        else:
            systems["pos"] = make_system("pos", "pos")
        systems["dummy"] = make_system(DUMMY_SCHEME.name, DUMMY_SCHEME.name)
    return systems


def _drop_empty_values(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}


def _format_study(study: Mapping[str, Any]) -> str:
    blocks = [
        "# Generated by `interleave run`. After editing it, run the same command again, or\n"
        f"# `interleave run {STUDY_FILE}` in this directory. Finished jobs are reused.\n"
    ]
    for key, value in study.items():
        comment = f"# {_COMMENTS[key]}\n" if key in _COMMENTS else ""
        # None writes the innermost collections on one line, so a scalar entry needs False.
        flow_style = None if isinstance(value, (dict, list)) and key != "corpora" else False
        entry = yaml.safe_dump(
            {key: value},
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=flow_style,
            width=1000,
        )
        blocks.append(comment + entry)
    return "\n".join(blocks)
