"""The jobs that turn monolingual target text into synthetic pairs (Sennrich et al. 2016)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from interleave_plugin.corpus.formats.readers import is_conllu
from interleave_plugin.study.config.corpus_check import MonolingualSummary
from interleave_plugin.study.config.systems import System
from interleave_plugin.study.planning.data_steps import DataSteps, SyntheticData
from interleave_plugin.study.planning.jobs import (
    Argument,
    Artifact,
    File,
    Job,
    Output,
    format_option,
)
from interleave_plugin.study.planning.system_steps import (
    TrainedModel,
    get_decoding_report,
    plan_calibration,
    plan_training,
    plan_translation,
)
from interleave_plugin.vocabulary.subwords import SENTENCEPIECE_FILE
from interleave_plugin.vocabulary.tags import TAG_SCHEMES

# Shards are translated concurrently, and an interrupted study repeats only the unfinished ones.
_SHARD_SIZE = 20_000
_MAX_SHARD_COUNT = 200
_REVERSE_MODEL_SEED = 1


@dataclass(frozen=True)
class BackTranslation:
    """Shared by all systems, groups and seeds of one corpus at one size."""

    data: DataSteps
    reverse_system: System
    monolingual: MonolingualSummary

    @cached_property
    def reverse_model(self) -> TrainedModel:
        data, system = self.data.reverse(), self.reverse_system
        calibration = plan_calibration(system, [(system, data)])
        name = f"{data.name}/{system.name}"
        return plan_training(data, name, system, _REVERSE_MODEL_SEED, calibration)

    @cached_property
    def pairs(self) -> Sequence[Artifact]:
        """The back-translations, and the monolingual sentences that they translate."""
        arguments: list[Argument] = ["python", "-m", "interleave_plugin.study.synthetic_pairs"]
        for index, shard in enumerate(self._shards, 1):
            translation = plan_translation(
                self.reverse_system,
                self.reverse_model.model,
                self._plan_tags(self.reverse_system.source_tags, shard, 1),
                subject=f"{self.data.name} monolingual shard {index}",
                workload=f"{self.data.name} monolingual",
            )
            arguments += ["--shard", translation, shard, get_decoding_report(translation)]
        source_lang, target_lang = self.data.corpus.langs
        names = [f"synthetic.{source_lang}.gz", f"synthetic.{target_lang}{self._suffix}"]
        arguments += [*self._get_filter_arguments(0), "-o", *map(Output, names)]
        job = Job("filter", f"{self.data.name} back-translations", arguments)
        return [Artifact(job, name) for name in names]

    def mix_into_data(self, system: System, upsample: int) -> DataSteps:
        """Return the data of `system`: `upsample` copies of the real pairs, and the synthetic."""
        files = list(map(self._plan_tags, system.schemes, self.pairs, (0, 1)))
        subword_model = self._plan_subword_model(system.vocab_size)
        return replace(self.data, synthetic=SyntheticData(files, upsample, subword_model))

    def get_result_links(self) -> dict[str, Artifact]:
        """Return the reverse model and the synthetic pairs, by path in the results directory."""
        files = {**self.reverse_model.files, **{file.name: file for file in self.pairs}}
        return {f"{self.data.name}/back-translation/{name}": file for name, file in files.items()}

    @property
    def _suffix(self) -> str:
        return ".conllu.gz" if is_conllu(self.data.corpus.monolingual[0].path) else ".gz"

    @cached_property
    def _shards(self) -> list[Artifact]:
        corpus = self.data.corpus
        count = min(_MAX_SHARD_COUNT, -(-self.monolingual.sentence_count // _SHARD_SIZE))
        names = [f"shard{index + 1}.{corpus.langs[1]}{self._suffix}" for index in range(count)]
        arguments: list[Argument] = [
            *("python", "-m", "interleave_plugin.study.monolingual"),
            *corpus.monolingual,
            *self._get_filter_arguments(1),
            "-o",
            *map(Output, names),
        ]
        # A new test set retrains nothing, unless the monolingual text has one of its sentences.
        cache_key = [*arguments, self.monolingual.held_out_digest]
        arguments += ["--held-out", *(split.files[1] for split in corpus.held_out_splits)]
        job = Job("filter", f"{self.data.name} monolingual text", arguments, cache_key=cache_key)
        return [Artifact(job, name) for name in names]

    def _get_filter_arguments(self, side_index: int) -> list[Argument]:
        return [
            *format_option("train", self.data.train[side_index]),
            *format_option("spm-model", self._plan_subword_model(self.reverse_system.vocab_size)),
            *format_option("max-words", self.data.study.max_words),
        ]

    def _plan_subword_model(self, vocab_size: int) -> Artifact:
        """Return the model of the real pairs, which depends on neither direction nor tags."""
        system = replace(self.reverse_system, vocab_size=vocab_size)
        data_bin = self.data.reverse().plan_training_data(system)
        return Artifact(data_bin.job, f"{data_bin.name}/{SENTENCEPIECE_FILE}")

    def _plan_tags(self, scheme: str, file: File, side_index: int) -> File:
        if not TAG_SCHEMES[scheme].has_tags:
            return file
        return self.data.plan_matching_annotation(file, side_index)
