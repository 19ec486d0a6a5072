"""Problems that make the scores of a comparison misleading or incomplete."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from interleave_plugin.analysis.loading import read_json_file
from interleave_plugin.analysis.scores import Scores, scores_as_json
from interleave_plugin.analysis.scores.metrics import METRIC_TITLES
from interleave_plugin.analysis.scores.tables import build_score_table
from interleave_plugin.analysis.systems import Document
from interleave_plugin.analysis.tables import Table
from interleave_plugin.analysis.wording import describe_limits, format_list, format_run_name, quote
from interleave_plugin.corpus.overlap import Overlap, find_overlap
from interleave_plugin.corpus.parallel import read_parallel
from interleave_plugin.io.lines import PathLike


class LimitedOutputs(NamedTuple):
    """The outputs of one run that the search cut off. Runs and sentences are numbered from 1.

    Attributes:
        sentences: The outputs that reached the limit on the length of a sentence.
        word_limit_sentences: The outputs that reached the limit on the length of a word.
    """

    system: str
    run: int
    sentences: Sequence[int]
    word_limit_sentences: Sequence[int]


class TrainOverlap(NamedTuple):
    """The test sentences that occur in training, and the scores of the `rest`, if any."""

    overlap: Overlap
    rest: Scores | None

    def build_table(self, **options: Any) -> Table | None:
        """Return the scores of the rest. `options` are those of `build_score_table`."""
        if self.rest is None:
            return None
        table = build_score_table(self.rest, **options)
        note = "The test sentences that were found in the training data are left out."
        return table._replace(
            title=f"{table.title} that are not in the training data", notes=[note, *table.notes]
        )


@dataclass(frozen=True)
class Problems:
    """What went wrong in a comparison. `train_overlap` is None if it was not checked."""

    limited_outputs: Sequence[LimitedOutputs] = ()
    train_overlap: TrainOverlap | None = None
    failed_jobs: Sequence[str] = ()
    changed_inputs: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the value of `problems` in the output of `interleave score --json`."""
        overlap_entry = None
        if self.train_overlap:
            overlap, rest = self.train_overlap
            overlap_entry = {
                "sentences": [index + 1 for index in overlap.indices],
                "source_sentences": [index + 1 for index in overlap.source_indices],
                "target_sentences": [index + 1 for index in overlap.target_indices],
                "rest": scores_as_json(rest) if rest else None,
            }
        return {
            "length_limit": [outputs._asdict() for outputs in self.limited_outputs],
            "overlap": overlap_entry,
            "failed_jobs": list(self.failed_jobs),
            "changed_inputs": list(self.changed_inputs),
        }

    def describe(self, scores: Scores) -> list[str]:
        """Return one message for each problem. `scores` are those of the whole test set."""
        messages = [f"Failed job: {job}" for job in self.failed_jobs]
        messages += [f"Changed input: {change}" for change in self.changed_inputs]
        if self.train_overlap and self.train_overlap.overlap.indices:
            messages.append(_describe_overlap(self.train_overlap, scores))
        run_counts = {s.name: len(s.statistics[scores.primary_metric]) for s in scores.systems}
        for system, run, sentences, word_limit_sentences in self.limited_outputs:
            name = format_run_name(system, run, run_counts[system])
            descriptions = describe_limits(sentences, word_limit_sentences)
            messages += [f"In {name}, {description}." for description in descriptions]
        return messages


def read_limited_outputs(
    path: PathLike, system: str, run: int, sentence_count: int
) -> LimitedOutputs:
    """Read the file of `interleave translate --decoding-report` for one `run` of `system`."""

    def parse_numbers(numbers: Iterable[int]) -> list[int]:
        for number in numbers:
            if type(number) is not int or not 1 <= number <= sentence_count:
                raise ValueError(f"{number!r} is not a line number from 1 to {sentence_count:,}")
        return sorted(set(numbers))

    def parse(data: Any) -> LimitedOutputs:
        if data.get("sentences", sentence_count) != sentence_count:
            raise ValueError(f"it describes {data['sentences']!r} sentences, not {sentence_count}")
        lists = data["length_limit"], data.get("word_limit", [])
        return LimitedOutputs(system, run, *map(parse_numbers, lists))

    return read_json_file(path, parse, "give the file of `interleave translate --decoding-report`")


def measure_train_overlap(
    train_paths: Sequence[Sequence[PathLike]],
    source: Document | None,
    references: Sequence[Document],
    scores: Scores,
) -> TrainOverlap:
    """Find the test sentences that occur in training, and score the others alone.

    Args:
        train_paths: A source file and a target file for each training corpus.
        source: The source side of the test set. Without it, only targets are compared.
        references: A sentence overlaps if any of its references is a training target.
        scores: The scores on the whole test set.
    """
    sentence_count = scores.sentence_count
    source_texts = source.texts if source else [""] * sentence_count
    train_pairs = chain.from_iterable(map(read_parallel, train_paths))
    matches = find_overlap(
        ([sentence.text for sentence in pair] for pair in train_pairs),
        (pair for reference in references for pair in zip(source_texts, reference.texts)),
    )
    overlap = Overlap(*(sorted({index % sentence_count for index in side}) for side in matches))
    rest_indices = sorted(set(range(sentence_count)).difference(overlap.indices))
    has_both_parts = 0 < len(rest_indices) < sentence_count
    return TrainOverlap(overlap, scores.select_sentences(rest_indices) if has_both_parts else None)


def _describe_overlap(train_overlap: TrainOverlap, scores: Scores) -> str:
    overlap, rest = train_overlap
    message = (
        f"The training data contains the source or the target of {len(overlap.indices):,} of the "
        f"{scores.sentence_count:,} test sentences, which inflates the scores."
    )
    if rest is None:
        return message
    metric = scores.primary_metric
    values = [
        f"{system.estimates[metric].score.mean:.2f} for {quote(system.name)}"
        for system in rest.rank_systems()
    ]
    message += (
        f" On the other {rest.sentence_count:,}, {METRIC_TITLES[metric]} is {format_list(values)}."
    )
    if rest.rank_systems()[0].name != scores.rank_systems()[0].name:
        message += " The best system differs from that on the whole test set."
    return message
