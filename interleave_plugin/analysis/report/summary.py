"""The conclusion of a comparison, in plain sentences."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from interleave_plugin.analysis.accuracy.tables import describe_forced_limits
from interleave_plugin.analysis.error_counts import SystemErrors
from interleave_plugin.analysis.report.report_data import ReportData
from interleave_plugin.analysis.scores import MIN_RELIABLE_SENTENCES, Scores, SystemScores
from interleave_plugin.analysis.scores.metrics import METRIC_TITLES
from interleave_plugin.analysis.scores.significance import Bootstrap, Comparison, Estimate
from interleave_plugin.analysis.significance_markers import DUMMY_MARKER
from interleave_plugin.analysis.wording import format_count, format_list, format_run_name, quote

_ERROR_NAMES = {
    "pure_inflection": "inflection",
    "reordering": "reordering",
    "all_lexical": "lexical",
}


class Summary(NamedTuple):
    """The `paragraphs` of the conclusion, the model to ship, and the `warnings` that qualify it."""

    paragraphs: Sequence[str]
    checkpoint: str | None
    checkpoint_reason: str
    warnings: Sequence[str]

    def format_as_text(self) -> str:
        """Return the summary for a terminal, one paragraph to a line."""
        blocks = list(self.paragraphs)
        if self.checkpoint:
            blocks.append(f"Model to ship: {self.checkpoint}\n{self.checkpoint_reason}")
        if self.warnings:
            blocks.append("\n".join(["Problems:", *(f"- {each}" for each in self.warnings)]))
        return "\n\n".join(blocks) + "\n"


def build_summary(data: ReportData) -> Summary:
    """Return the conclusion. The first metric ranks the systems."""
    scores = data.scores
    selected = _select_system(scores)
    if len(scores.systems) == 1:
        paragraphs = [_describe_single_system(scores)]
    else:
        ranking = scores.rank_systems()
        baseline = scores.systems[0]
        challenger = next(each for each in (selected, *ranking) if each is not baseline)
        sentence_groups = (
            _describe_winner(scores),
            [*_describe_verdicts(scores), *_describe_run_variation(scores, challenger)],
            _describe_dummy_control(data),
            _describe_error_changes(data, challenger.name),
        )
        paragraphs = list(filter(None, map(" ".join, sentence_groups)))
    return Summary(paragraphs, *_select_checkpoint(data, selected), list(_list_warnings(data)))


def _select_system(scores: Scores) -> SystemScores:
    """Return the best system that is significantly better than the baseline, or the baseline.

    A gain in a metric other than the primary one counts if no metric shows a significant loss.
    """
    baseline = scores.systems[0]
    for system in scores.rank_systems():
        comparisons = system.compare(baseline)
        has_gain = any(each.is_better for each in comparisons.values())
        has_loss = any(each.is_worse for each in comparisons.values())
        if comparisons[scores.primary_metric].is_better or (has_gain and not has_loss):
            return system
    return baseline


def _describe_single_system(scores: Scores) -> str:
    [system] = scores.systems
    values = [f"{each.score.mean:.2f} {METRIC_TITLES[m]}" for m, each in system.estimates.items()]
    return f"{quote(system.name)} scores {format_list(values)}. There is no system to compare with."


def _format_significance(comparison: Comparison) -> str:
    negation = "" if comparison.is_significant else "not "
    return f"{negation}significant (p = {comparison.format_p_value()})"


def _describe_winner(scores: Scores) -> Iterator[str]:
    metric, baseline = scores.primary_metric, scores.systems[0]
    title = METRIC_TITLES[metric]
    winner, runner_up, *_ = scores.rank_systems()
    other = runner_up if winner is baseline else baseline
    comparison = winner.compare(other)[metric]
    best, second = (f"{each.estimates[metric].score.mean:.2f}" for each in (winner, other))
    if not comparison.gain:
        yield f"The baseline, {quote(winner.name)}, and {quote(other.name)} tie at {best} {title}."
        return
    if winner is baseline:
        yield (
            f"The baseline, {quote(winner.name)}, has the best {title}: "
            f"{best} against {second} for the runner-up, {quote(other.name)}."
        )
    else:
        yield (
            f"{quote(winner.name)} has the best {title}: "
            f"{best} against {second} for the baseline, {quote(other.name)}."
        )
    yield f"The difference of {comparison.gain:.2f} is {_format_significance(comparison)}."
    if runner_up is not other:
        lead = winner.compare(runner_up)[metric]
        yield (
            f"Its lead of {lead.gain:.2f} over the runner-up, {quote(runner_up.name)}, "
            f"is {_format_significance(lead)}."
        )


def _describe_verdicts(scores: Scores) -> Iterator[str]:
    """Yield one sentence for each group of systems with the same verdicts."""
    baseline = scores.systems[0]
    names_by_verdict: dict[str, list[str]] = {}
    for system in scores.rank_systems():
        if system is not baseline:
            verdict = _format_verdicts(system.compare(baseline))
            names_by_verdict.setdefault(verdict, []).append(quote(system.name))
    for index, (verdict, names) in enumerate(names_by_verdict.items()):
        opening = "" if index else "Compared with the baseline, "
        yield f"{opening}{format_list(names)} {'is' if len(names) == 1 else 'are'} {verdict}."


def _format_verdicts(comparisons: Mapping[str, Comparison]) -> str:
    items = comparisons.items()
    metrics_by_phrase = {
        "significantly better": [name for name, each in items if each.is_better],
        "significantly worse": [name for name, each in items if each.is_worse],
        "not significantly different": [name for name, each in items if not each.is_significant],
    }
    return ", and ".join(
        f"{phrase} in {format_list([METRIC_TITLES[name] for name in metrics])}"
        for phrase, metrics in metrics_by_phrase.items()
        if metrics
    )


def _describe_run_variation(scores: Scores, challenger: SystemScores) -> Iterator[str]:
    """Qualify a significant difference, since the bootstrap does not resample trainings."""
    metric = scores.primary_metric
    estimate, baseline = challenger.estimates[metric], scores.systems[0].estimates[metric]
    if not estimate.compare(baseline).is_significant:
        return
    runs, baseline_runs = estimate.score.runs, baseline.score.runs
    if len(runs) == len(baseline_runs) == 1:
        yield "The test covers the choice of test sentences, not the variation between trainings."
    elif min(runs) <= max(baseline_runs) and min(baseline_runs) <= max(runs):
        yield (
            f"However, the {METRIC_TITLES[metric]} ranges of the runs of {quote(challenger.name)} "
            "and of the baseline overlap, so the difference may be due to the seeds."
        )


def _describe_dummy_control(data: ReportData) -> Iterator[str]:
    """Compare the best system with linguistic tags with the best matching dummy-tag system."""
    scores, tags = data.scores, data.tags
    ranking = [system for system in scores.rank_systems() if system.name in tags]
    tagged = next((system for system in ranking if tags[system.name].is_linguistic), None)
    if tagged is None:
        return
    same_side = DUMMY_MARKER.find_comparison_systems(tagged.name, tags)
    controls = [system for system in ranking if tags[system.name].is_control]
    scope = " with the same training data" if controls else ""
    back_translation = tags[tagged.name].back_translation
    controls = [each for each in controls if tags[each.name].back_translation == back_translation]
    if not controls:
        yield (
            f"No system{scope} has a dummy tag, "
            "so a gain cannot be attributed to the tags' content."
        )
        return
    control = next((system for system in controls if system.name in same_side), controls[0])
    comparison = tagged.compare(control)[scores.primary_metric]
    if comparison.is_better:
        opening = "A dummy tag, which carries no linguistic information, does not do as well"
    else:
        outcome = "better" if comparison.is_worse else "about as well"
        opening = f"A dummy tag, which carries no linguistic information, does {outcome}"
    side = "" if control.name in same_side else " (whose tags are on another side)"
    yield (
        f"{opening}: {quote(tagged.name)} is {abs(comparison.gain):.2f} "
        f"{METRIC_TITLES[scores.primary_metric]} {'behind' if comparison.gain < 0 else 'ahead of'} "
        f"{quote(control.name)}{side}, which is {_format_significance(comparison)}."
    )


def _describe_error_changes(data: ReportData, name: str) -> Iterator[str]:
    if not data.errors:
        return
    baseline = data.errors[0]
    system = next(each for each in data.errors if each.name == name)
    bootstrap = Bootstrap(data.scores.sentence_count, data.scores.sample_count, data.scores.seed)

    def estimate_count(errors: SystemErrors, metric: str) -> Estimate:
        counts = np.array([run.by_sentence[metric] for run in errors.runs], dtype=np.float64)
        return bootstrap.estimate_score(counts[:, :, None], sum, higher_is_better=False)

    changes, unchanged = [], []
    for metric in filter(system.is_available, _ERROR_NAMES):
        after, before = estimate_count(system, metric), estimate_count(baseline, metric)
        comparison = after.compare(before)
        scope = ", with missing and extra words" if metric == "all_lexical" else ""
        counts = f"({after.score.mean:,.0f} against {before.score.mean:,.0f}{scope})"
        if comparison.is_significant:
            change = system.get_change(baseline, metric)
            size = f"{abs(change.mean):.1f}% " if change else ""
            direction = "fewer" if comparison.is_better else "more"
            changes.append(f"{size}{direction} {_ERROR_NAMES[metric]} errors {counts}")
        else:
            unchanged.append(f"{_ERROR_NAMES[metric]} errors {counts}")
    if changes:
        yield f"Compared with the baseline, {quote(name)} makes {format_list(changes)}."
    if unchanged:
        subject = "It shows" if changes else f"Compared with the baseline, {quote(name)} shows"
        yield f"{subject} no significant change in {format_list(unchanged, 'or')}."
    if baseline.lemma_problem:
        yield f"Inflection errors cannot be counted, because {baseline.lemma_problem}."


def _select_checkpoint(data: ReportData, system: SystemScores) -> tuple[str | None, str]:
    """Return the path of the run of `system` to ship, and the reason for the choice."""
    paths = data.checkpoints.get(system.name)
    if not paths:
        return None, ""
    # Test scores must not select among runs.
    curves = data.learning_curves.get(system.name, {})
    losses = {run: curves[run].best_loss if run in curves else math.inf for run in paths}
    run = min(paths, key=lambda run: losses[run])
    reason = f"It is {format_run_name(system.name, run, data.run_counts[system.name])}"
    if len(data.systems) == 1:
        reason += "."
    elif system is data.scores.systems[0]:
        reason += ", since no system is clearly better than the baseline."
    else:
        reason += ", the best of the systems that are significantly better than the baseline."
    if len(paths) > 1 and math.isfinite(losses[run]):
        reason += " This run has the lowest validation loss."
    return paths[run], reason


def _list_warnings(data: ReportData) -> Iterator[str]:
    yield from data.problems.describe(data.scores)
    for name, curves in data.learning_curves.items():
        if decreases := [c.final_decrease for c in curves.values() if c.is_still_improving]:
            runs = f" in {len(decreases)} of {len(curves)} runs" if len(curves) > 1 else ""
            yield (
                f"{quote(name)} may be under-trained: its validation loss was still falling when "
                f"training stopped{runs}, by {min(decreases):.1%}"
                f"{' or more' if len(decreases) > 1 else ''} over the last quarter of the updates."
            )
    for name, results in data.accuracy.items():
        for run, result in enumerate(results, 1):
            for description in describe_forced_limits(result):
                yield f"Accuracy of {format_run_name(name, run, len(results))}. {description}"
    if data.scores.sentence_count < MIN_RELIABLE_SENTENCES:
        yield (
            f"With only {format_count(data.scores.sentence_count, 'test sentence')}, "
            "confidence intervals and p-values are unreliable."
        )
