"""All of a study's runs and comparisons, and the order of their jobs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import product

from interleave_plugin.errors import InputError
from interleave_plugin.study.config.study_file import Study
from interleave_plugin.study.config.systems import System
from interleave_plugin.study.config.yaml_nodes import format_suggestion
from interleave_plugin.study.planning.back_translation import BackTranslation
from interleave_plugin.study.planning.comparisons import Comparison, Report, StudyState
from interleave_plugin.study.planning.data_steps import DataSteps
from interleave_plugin.study.planning.jobs import Artifact, Job, get_all_jobs, get_producer_jobs
from interleave_plugin.study.planning.system_steps import (
    MODEL_FILE,
    Run,
    plan_calibration,
    plan_run,
)
from interleave_plugin.study.recipe_store import Mixture, RecipeStore


class Plan:
    def __init__(self, study: Study, recipes: RecipeStore) -> None:
        """Plan every run of `study`. `recipes` serves the systems that name no optimizer."""
        self.study, self._recipes = study, recipes
        self.systems: list[System] = []
        """The distinct systems, with their recipes applied."""
        self.systems_by_training: dict[Job, System] = {}
        self.runs: list[Run] = []
        self.comparisons: list[Comparison] = []
        self._corpus_files: dict[str, Artifact] = {}
        for corpus, size in product(study.corpora, study.sizes):
            data = DataSteps(study, corpus, size)
            self._corpus_files.update(data.get_result_links())
            back_translation = self._add_back_translation(data)
            for group in study.groups:
                self._add_group(data, group, back_translation)
        self.jobs = get_all_jobs(self.get_targets())
        """Every job except those of the reports."""
        self._reject_unused_taggers()

    def _add_back_translation(self, data: DataSteps) -> BackTranslation | None:
        if self.study.reverse_system is None:
            return None
        system = self._add_system(self.study.reverse_system, data.reverse())
        steps = BackTranslation(data, system, self._recipes.get_monolingual_summary(data))
        self.systems_by_training[steps.reverse_model.training] = system
        self._corpus_files.update(steps.get_result_links())
        return steps

    def _add_system(
        self, system: System, data: DataSteps, mixture: Mixture | None = None
    ) -> System:
        """Return `system` with its recipe for `data`, or for the `mixture` made from it."""
        if mixture:
            system = replace(system, upsample=mixture.upsample)
        if system.uses_recipe:
            system = system.apply_recipe(self._recipes.get_recipe(data, mixture))
        if system not in self.systems:
            self.systems.append(system)
        return system

    def _add_group(
        self, data: DataSteps, group: str, back_translation: BackTranslation | None
    ) -> None:
        group_path = f"{data.name}/{group}".rstrip("/")
        members: list[tuple[System, DataSteps]] = []
        for system in self.study.groups[group]:
            if back_translation and system.back_translation:
                mixture = self._recipes.get_mixture(data, system.upsample)
                system = self._add_system(system, data, mixture)
                members.append((system, back_translation.mix_into_data(system, mixture.upsample)))
            else:
                members.append((self._add_system(system, data), data))
        runs = []
        for system, steps in members:
            calibration = plan_calibration(system, members)
            runs += [
                plan_run(steps, group_path, system, seed, calibration) for seed in system.seeds
            ]
        self.runs += runs
        self.systems_by_training.update({run.training: run.system for run in runs})
        self.comparisons += [Comparison(data, group_path, test, runs) for test in data.corpus.tests]

    def _reject_unused_taggers(self) -> None:
        for data in (comparison.data for comparison in self.comparisons):
            for lang, tagger in data.trained_taggers.items():
                if tagger.job not in self.jobs:
                    message = f"the treebank has no effect, since no {lang} text is tagged"
                    raise data.corpus.node.make_error(message)
        if "tagger" not in self.study.config:
            return
        node, tagger_config = self.study.config["tagger"], self.study.tagger
        annotations = [job for job in self.jobs if job.step == "annotate"]
        if not annotations:
            raise node.make_error("has no effect, since nothing is tagged")
        tagged_langs = {
            job.arguments[job.arguments.index("--lang") + 1]
            for job in annotations
            if not any(dependency.step == "train-tagger" for dependency in job.dependencies)
        }
        for lang in tagger_config.models.keys() - tagged_langs:
            raise node.make_error(f"the model for {lang} has no effect, since it tags no text")
        if tagger_config.names and tagged_langs.isdisjoint(tagger_config.names):
            raise node.make_error("name has no effect, since that tagger tags no text")

    def get_targets(self, only: Collection[str] = (), failed: Collection[Job] = ()) -> list[Job]:
        """Return the final jobs before the reports, for all systems or those in `only`.

        Runs whose training, or that of their reverse model, is in `failed` are left out.
        """
        names = list(dict.fromkeys(system.name for system in self.study.systems))
        for name in only:
            if name not in names:
                raise InputError(f"--only {name}: no such system; {format_suggestion(name, names)}")
        runs = [run for run in self.runs if run.system.name in (only or names)]
        runs = [run for run in runs if set(failed).isdisjoint(get_all_jobs([run.training]))]
        # First seeds give early results, and tagging the references detects a broken tagger early.
        # Back-translation is the longest chain of jobs, so it starts first.
        runs.sort(
            key=lambda run: (run.system.seeds.index(run.seed), not run.system.back_translation)
        )
        references = get_producer_jobs(comparison.reference for comparison in self.comparisons)
        return [*references, *(job for run in runs for job in run.targets)]

    def plan_reports(self, state: StudyState) -> list[Report]:
        reports = (comparison.plan_report(state) for comparison in self.comparisons)
        return [report for report in reports if report]

    def get_result_links(
        self, reports: Iterable[Report], failed: Collection[Job]
    ) -> dict[str, Artifact]:
        """Return every result, keyed by its path in the results directory.

        Of a run whose training is in `failed`, only the training's log and checkpoints remain.
        """
        links = dict(self._corpus_files)
        for run in self.runs:
            for name, artifact in run.files.items():
                is_training_file = artifact.job == run.training and name != MODEL_FILE
                if is_training_file or run.training not in failed:
                    links[f"{run.results_path}/{name}"] = artifact
        for report in reports:
            links.update({f"{report.name}/{name}": file for name, file in report.files.items()})
        return links


def get_report_jobs(reports: Iterable[Report]) -> list[Job]:
    return get_producer_jobs(file for report in reports for file in report.files.values())
