"""The jobs that sample, annotate and prepare one corpus at one size."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from interleave_plugin.corpus.formats.pos_columns import is_column_file
from interleave_plugin.corpus.formats.readers import is_conllu
from interleave_plugin.study.config.corpora import Corpus
from interleave_plugin.study.config.study_file import ALL_PAIRS, Study
from interleave_plugin.study.config.systems import System
from interleave_plugin.study.planning.inputs import Input
from interleave_plugin.study.planning.jobs import (
    Argument,
    Artifact,
    File,
    Job,
    Output,
    format_option,
)
from interleave_plugin.vocabulary.tags import TAG_SCHEMES

_SAMPLING_COMMAND = ("python", "-m", "interleave_plugin.study.sampling")


class SyntheticData(NamedTuple):
    """Back-translated pairs that are mixed into the training data."""

    files: Sequence[File]
    """The source and the target, annotated where the system has tags."""
    upsample: int
    """The number of copies of the real pairs."""
    subword_model: Artifact


@dataclass(frozen=True)
class DataSteps:
    study: Study
    corpus: Corpus
    size: int | None
    synthetic: SyntheticData | None = None

    def reverse(self) -> DataSteps:
        """Return the steps for the same real pairs in the other direction."""
        return DataSteps(self.study, self.corpus.reverse(), self.size)

    @property
    def name(self) -> str:
        return f"{self.corpus.name}/{self.size or ALL_PAIRS}"

    @cached_property
    def train(self) -> Sequence[File]:
        """The training files. `max_words` applies here: `prepare`'s counts depend on the tags."""
        corpus, study = self.corpus, self.study
        if self.size is None and study.max_words is None:
            return corpus.train.files
        names = [
            f"train.{lang}{'.conllu' if is_conllu(file.path) else ''}.gz"
            for lang, file in zip(corpus.langs, corpus.train.files)
        ]
        # Sorted, so that both translation directions share the sample and its tags.
        outputs, inputs = zip(*sorted(zip(map(Output, names), corpus.train.files)))
        arguments = [
            *_SAMPLING_COMMAND,
            *inputs,
            "-o",
            *outputs,
            *format_option("max-words", study.max_words),
        ]
        if self.size is not None:
            arguments += [
                *format_option("size", self.size),
                *format_option("seed", study.sample_seed),
            ]
        job = Job("sample", self.name, arguments)
        return [Artifact(job, name) for name in names]

    @cached_property
    def trained_taggers(self) -> dict[str, Artifact]:
        """The taggers that are trained on the corpus's treebanks, by language."""
        corpus, taggers = self.corpus, {}
        for lang, treebanks in corpus.treebanks.items():
            # All of the training text, so that every size shares one tagger.
            text = corpus.train.files[corpus.langs.index(lang)]
            taggers[lang] = _plan_tagger(lang, treebanks, None if is_conllu(text.path) else text)
        return taggers

    def get_result_links(self) -> dict[str, Artifact]:
        """Return the held-out sets and trained taggers, by path in the results directory."""
        corpus = self.corpus
        links = {f"taggers/{lang}": tagger for lang, tagger in self.trained_taggers.items()}
        if corpus.train.source.holdout and (job := corpus.train.source.job):
            links.update({f"data/{name}": Artifact(job, name) for name in job.outputs})
        return {f"{corpus.name}/{name}": artifact for name, artifact in links.items()}

    def plan_annotation(
        self, file: File, lang: str, trained_tagger: Artifact | None = None
    ) -> File:
        """Return `file` as CoNLL-U. Plain text gets `trained_tagger`, or else that of `lang`."""
        if is_conllu(file.path):
            return file
        tagger = self.study.tagger
        trained_tagger = trained_tagger or self.trained_taggers.get(lang)
        arguments: list[Argument] = [
            *("interleave", "annotate", file, "--lang", lang, "-o", Output(f"{lang}.conllu.gz")),
            *format_option("tagger", None if trained_tagger else tagger.names.get(lang)),
            *format_option("model", trained_tagger or tagger.models.get(lang)),
            *format_option("pretokenized", tagger.pretokenized),
        ]
        return Job(
            "annotate", _describe_file(file), arguments, workload=_get_workload(file)
        ).artifact

    def plan_matching_annotation(self, file: File, side_index: int) -> File:
        """Return `file` as CoNLL-U, tagged like the side `side_index` of the training pairs.

        If that side is CoNLL-U and the study names no tagger for it, one is trained on it.
        """
        lang, side = self.corpus.langs[side_index], self.train[side_index]
        named_langs = {*self.study.tagger.names, *self.study.tagger.models, *self.trained_taggers}
        needs_training = is_conllu(side.path) and lang not in named_langs
        return self.plan_annotation(
            file, lang, _plan_tagger(lang, [side], None) if needs_training else None
        )

    def plan_tagged_reference(self, test: str) -> File:
        """Tagged as the translations are, since words that are split otherwise count as errors."""
        reference: File = self.corpus.tests[test].files[1]
        if is_conllu(reference.path):
            arguments: list[Argument] = [
                *_SAMPLING_COMMAND,
                reference,
                "--keep-empty",
                "-o",
                Output("text"),
            ]
            reference = Job("text", _describe_file(reference), arguments).artifact
        return self.plan_annotation(reference, self.corpus.langs[1])

    def plan_side(self, system: System, pair: Sequence[File], index: int) -> File:
        if not TAG_SCHEMES[system.schemes[index]].has_tags:
            return pair[index]
        return self.plan_annotation(pair[index], self.corpus.langs[index])

    def plan_training_data(self, system: System) -> Artifact:
        """Plan the data-bin without test sets, so that adding a test set does not retrain."""
        train: list[Argument] = ["--train", *self._plan_sides(system, self.train)]
        subwords = format_option("vocab-size", system.vocab_size)
        if synthetic := self.synthetic:
            train = [*train * synthetic.upsample, "--train", *synthetic.files]
            subwords = format_option("spm-model", synthetic.subword_model)
        arguments: list[Argument] = [
            *("interleave", "prepare", "-s", self.corpus.langs[0], "-t", self.corpus.langs[1]),
            *train,
            *("--valid", *self._plan_sides(system, self.corpus.valid.files)),
            *("--source-tags", system.source_tags, "--target-tags", system.target_tags),
            *subwords,
            *("--destdir", Output("data-bin")),
        ]
        for name in system.aux:
            arguments += ["--aux", name, *self._plan_labelled_files(name)]
        return Job("prepare", f"{self.name}/{system.name}", arguments, workload=self.name).artifact

    def plan_accuracy_data(self, system: System, test: str) -> Artifact | None:
        """None if the system has neither target tags nor a labelled test set."""
        splits: list[Argument] = []
        if TAG_SCHEMES[system.target_tags].has_tags:
            splits += ["--test", *self._plan_sides(system, self.corpus.tests[test].files)]
        for name in system.aux:
            if len(files := self._plan_labelled_files(name, test)) == 3:
                splits += ["--aux", name, *files]
        if not splits:
            return None
        like = self.plan_training_data(system)
        arguments: list[Argument] = ["interleave", "prepare", "--like", like, *splits]
        arguments += ["--destdir", Output("data-bin")]
        return Job("prepare", f"{self.name}/{system.name} {test}", arguments).artifact

    def _plan_sides(self, system: System, pair: Sequence[File]) -> list[File]:
        return [self.plan_side(system, pair, index) for index in (0, 1)]

    def _plan_labelled_files(self, name: str, test: str | None = None) -> list[File]:
        corpus = self.corpus
        parallel = [self.train, corpus.valid.files, *([corpus.tests[test].files] if test else [])]
        files: Sequence[File] = corpus.aux[name] or [pair[0] for pair in parallel]
        files = files if test else files[:2]
        return [
            file
            if name == "ner" or (corpus.aux[name] and is_column_file(file.path))
            else self.plan_annotation(file, corpus.langs[0])
            for file in files
        ]


def _plan_tagger(lang: str, treebanks: Sequence[File], text: File | None) -> Artifact:
    arguments: list[Argument] = [
        *("interleave", "train-tagger", "--lang", lang),
        *treebanks,
        *format_option("text", text),
        *("-o", Output("tagger")),
    ]
    return Job("train-tagger", lang, arguments).artifact


def _describe_file(file: File) -> str:
    if isinstance(file, Input):
        return os.path.basename(file.path)
    return f"{file.job.subject} ({file.name})"


def _get_workload(file: File) -> str:
    is_corpus = isinstance(file, Input) or file.job.step in ("sample", "split", "filter")
    return _describe_file(file) if is_corpus else ""
