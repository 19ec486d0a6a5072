"""The jobs that train, average, translate and analyse one system under one seed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import interleave_plugin
from interleave_plugin.study.config.systems import System
from interleave_plugin.study.directory import LOG_FILE
from interleave_plugin.study.planning.data_steps import DataSteps
from interleave_plugin.study.planning.inputs import Input
from interleave_plugin.study.planning.jobs import (
    Argument,
    ArgumentFile,
    Artifact,
    File,
    Job,
    Output,
    format_option,
    get_producer_jobs,
)

MODEL_FILE = "model.pt"
_DECODING_REPORT_FILE = "decoding.json"
_USER_DIR = Input(str(Path(interleave_plugin.__file__).resolve().parent), "the plugin")
_SPEED_NEUTRAL_FLAGS = (
    *("adam-betas", "adapt-after", "clip-norm", "dropout"),
    *("label-smoothing", "lr", "weight-decay"),
)


class DecodingArtifacts(NamedTuple):
    """The outputs of one run on one test set."""

    translation: Artifact | None
    """None for a system that only labels."""
    tagged: File | None
    accuracy: Artifact | None

    @property
    def decoding_report(self) -> Artifact | None:
        """The list of outputs at the length limit. Earlier releases did not write it."""
        return self.translation and get_decoding_report(self.translation)


class TrainedModel(NamedTuple):
    data_bin: Artifact
    training: Job
    model: Artifact

    @property
    def files(self) -> dict[str, Artifact]:
        """The results, by file name."""
        return {
            "data-bin": self.data_bin,
            "checkpoints": self.training.artifact,
            "train.log": Artifact(self.training, LOG_FILE),
            MODEL_FILE: self.model,
        }


@dataclass(frozen=True, eq=False)
class Run:
    system: System
    seed: int
    training: Job
    decoded: dict[str, DecodingArtifacts]
    """Keyed by the test set's name."""
    results_path: str
    """The run's directory, relative to the results directory."""
    files: dict[str, Artifact]
    """Keyed by file name in `results_path`."""

    @property
    def targets(self) -> list[Job]:
        return [job for decoded in self.decoded.values() for job in get_producer_jobs(decoded)]

    @property
    def training_log(self) -> Artifact:
        return Artifact(self.training, LOG_FILE)


def get_decoding_report(translation: Artifact) -> Artifact:
    return Artifact(translation.job, _DECODING_REPORT_FILE)


def plan_training(
    data: DataSteps, name: str, system: System, seed: int, calibration: Job | None
) -> TrainedModel:
    """Plan one training. `calibration` chooses its number of updates."""
    data_bin = data.plan_training_data(system)
    arguments: list[Argument] = [
        *("fairseq-train", data_bin, "--save-dir", Output("checkpoints"), "--user-dir", _USER_DIR),
        *system.get_training_arguments(),
        *("--seed", str(seed), "--log-format", "simple"),
        *([ArgumentFile(calibration)] if calibration else []),
    ]
    workload = f"{data.name} {system.arch}{' mixed' if data.synthetic else ''}"
    training = Job("train", name, arguments, workload=workload)
    return TrainedModel(data_bin, training, _plan_model(training, system))


def plan_run(
    data: DataSteps, group_path: str, system: System, seed: int, calibration: Job | None
) -> Run:
    """Plan one training and its decoding."""
    name = f"{group_path}/{system.name}/seed{seed}"
    _, training, model = trained = plan_training(data, name, system, seed, calibration)
    decoded = {test: _plan_decoding(data, system, model, test, name) for test in data.corpus.tests}
    files = trained.files
    for test, artifacts in decoded.items():
        by_suffix = {
            data.corpus.langs[1]: artifacts.translation,
            _DECODING_REPORT_FILE: artifacts.decoding_report,
            "accuracy.json": artifacts.accuracy,
        }
        files.update({f"{test}.{suffix}": file for suffix, file in by_suffix.items() if file})
    results_path = f"{group_path}/systems/{system.name}/seed{seed}"
    return Run(system, seed, training, decoded, results_path, files)


def plan_calibration(system: System, candidates: Sequence[tuple[System, DataSteps]]) -> Job | None:
    """Plan the job that fits `system` into its `hours`; None if it has no time budget.

    The systems of `candidates` that differ only in their annotation share the job, so that they are
    compared after the same number of updates. It times the slowest of them. Which one that is
    is not hashed, so adding a system retrains no other.
    """
    if system.hours is None:
        return None
    key = _get_calibration_key(system)
    timed, data = max(
        (candidate for candidate in candidates if _get_calibration_key(candidate[0]) == key),
        key=lambda candidate: candidate[0].estimate_relative_cost(),
    )
    arguments: list[Argument] = [
        *("python", "-m", "interleave_plugin.study.calibration", "--hours", str(system.hours)),
        *("-o", Output("flags"), "--save-dir", Output("trial")),
        *format_option("max-update", system.get_flag_value("max-update")),
    ]
    if "warmup-updates" not in system.explicit_flags:
        arguments += format_option("warmup-updates", system.get_flag_value("warmup-updates"))
    cache_key = [*arguments, *data.train, *key]
    if data.synthetic:
        cache_key += data.corpus.monolingual
    arguments += ["--", data.plan_training_data(timed), "--user-dir", _USER_DIR]
    arguments += timed.get_training_arguments()
    return Job("calibrate", f"{data.name}/{timed.name}", arguments, cache_key=cache_key)


def _get_calibration_key(system: System) -> list[Argument]:
    key: list[Argument] = [str(system.hours), system.arch, str(system.vocab_size)]
    for name, flag in system.flags.items():
        if name not in _SPEED_NEUTRAL_FLAGS:
            key += format_option(name, flag.setting)
    # A mixture has longer epochs, so it spends less time on validation and checkpoints.
    return [*key, *format_option("upsample", system.upsample)]


def _plan_model(training: Job, system: System) -> Artifact:
    if system.average is None:
        return Artifact(training, f"{training.artifact.name}/checkpoint_best.pt")
    arguments: list[Argument] = ["interleave", "average", training.artifact]
    arguments += ["--last", str(system.average), "-o", Output(MODEL_FILE)]
    return Job("average", training.subject, arguments).artifact


def plan_translation(
    system: System, model: Artifact, source: File, subject: str, workload: str
) -> Artifact:
    """Plan the translation of `source`, line for line, with the search settings of `system`."""
    # Format version 1 hashes only these arguments. Renaming the job would retrain every system
    # whose checkpoints have been deleted.
    cache_key: list[Argument] = [
        *("interleave", "translate", model, source, "-o", Output("translation.txt")),
        *format_option("lenpen", system.lenpen),
        *_get_search_arguments(system),
    ]
    arguments = [*cache_key, "--decoding-report", Output(_DECODING_REPORT_FILE)]
    # Test sets are aligned by sentence, and all systems must translate the same segments.
    arguments += ["--split-sentences", "never"]
    return Job("translate", subject, arguments, workload=workload, cache_key=cache_key).artifact


def _get_search_arguments(system: System) -> list[Argument]:
    return [
        *format_option("beam", system.beam),
        *format_option("cpu", system.get_flag_value("cpu")),
        *format_option("compute-dtype", system.get_flag_value("compute-dtype")),
    ]


def _plan_decoding(
    data: DataSteps, system: System, model: Artifact, test: str, name: str
) -> DecodingArtifacts:
    subject, workload = f"{name} {test}", f"{data.corpus.name} {test} {system.arch}"
    accuracy = None
    if data_bin := data.plan_accuracy_data(system, test):
        arguments: list[Argument] = ["interleave", "accuracy", data_bin, model, "--json"]
        arguments += _get_search_arguments(system)
        accuracy = Job("accuracy", subject, arguments, "accuracy.json", workload=workload).artifact
    if not system.translation:
        if accuracy is None:
            message = f"{system.name} has nothing to measure; give its aux corpus a TEST file"
            raise system.config["translation"].make_error(message)
        return DecodingArtifacts(None, None, accuracy)
    source = data.plan_side(system, data.corpus.tests[test].files, 0)
    translation = plan_translation(system, model, source, subject, workload)
    tagged = None
    if data.study.count_errors:
        tagged = data.plan_annotation(translation, data.corpus.langs[1])
    return DecodingArtifacts(translation, tagged, accuracy)
