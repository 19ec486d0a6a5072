"""Predict each word's UPOS, XPOS and features together, with a product of CRFs.

One CRF over whole tags would have thousands of labels, most with one or two examples. So each CRF
predicts a projection of the tag, such as its case. A tag's score is the sum of its projections'
scores and of its log-probability given the word's suffixes. Viterbi decoding then chooses among
the whole tags of the training data, so no invalid combination of features is output.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy import linalg, sparse

from interleave_plugin.corpus.tagging.trained.crfsuite import CrfWeights, train_crf
from interleave_plugin.corpus.tagging.trained.features import FeatureExtractor
from interleave_plugin.corpus.tagging.trained.projections import (
    MorphTag,
    Projection,
    choose_projections,
)
from interleave_plugin.corpus.tagging.trained.text_statistics import TextStatistics
from interleave_plugin.corpus.tagging.trained.treebank import Treebank
from interleave_plugin.corpus.tagging.workers import map_in_workers
from interleave_plugin.vocabulary.word import Word

_L2_PENALTY = 0.1
_CANDIDATE_COUNT = 12
_MAX_SUFFIX_LENGTH = 5
_SUFFIX_MODEL_WEIGHT = 1.0


@dataclass(frozen=True)
class MorphologyModel:
    """The weights of all CRFs, concatenated along a `labels` axis."""

    tags: list[MorphTag]
    extractor: FeatureExtractor
    emissions: sparse.csr_array
    """Shape (features, labels)."""
    transitions: np.ndarray
    """Shape (labels, labels); block-diagonal."""
    tag_labels: np.ndarray
    """Shape (tags, CRFs): the label that each CRF has for each tag."""
    suffixes: dict[str, int]
    """The row of `suffix_counts` for each key of `_list_suffixes`."""
    suffix_counts: sparse.csr_array
    """Shape (suffixes, tags)."""

    def predict(self, sentences: Sequence[Sequence[str]]) -> list[list[MorphTag]]:
        """Return the tag of each form in `sentences`, none of which is empty."""
        forms = [form for sentence in sentences for form in sentence]
        label_scores = (self.extractor.extract(sentences) @ self.emissions).toarray()
        scores = label_scores @ self._projection
        scores += _SUFFIX_MODEL_WEIGHT * self._score_suffixes(forms)
        count = min(_CANDIDATE_COUNT, len(self.tags))
        candidates = np.argpartition(scores, -count, axis=1)[:, -count:]
        scores = np.take_along_axis(scores, candidates, axis=1)
        return [
            [self.tags[index] for index in self._decode(candidates[rows], scores[rows])]
            for rows in _list_row_slices(sentences)
        ]

    @cached_property
    def _projection(self) -> np.ndarray:
        """Shape (labels, tags): 1 where the tag has the label."""
        projection = np.zeros((len(self.transitions), len(self.tags)), np.float32)
        projection[self.tag_labels, np.arange(len(self.tags))[:, None]] = 1
        return projection

    @cached_property
    def _tag_transitions(self) -> np.ndarray:
        """Shape (tags, tags)."""
        return self._projection.T @ self.transitions @ self._projection

    @cached_property
    def _suffix_totals(self) -> list[tuple[float, int]]:
        """The total count and the number of distinct tags of each suffix."""
        totals = self.suffix_counts.sum(axis=1)
        return list(zip(totals.tolist(), np.diff(self.suffix_counts.indptr).tolist()))

    def _score_suffixes(self, forms: Sequence[str]) -> np.ndarray:
        """Return log P(tag | form) with Witten-Bell smoothing; shape (len(forms), tags)."""
        form_rows = {form: row for row, form in enumerate(dict.fromkeys(forms))}
        weights, columns, row_offsets = [], [], [0]
        for form in form_rows:
            backoff_weight = 1.0
            for suffix in _list_suffixes(form):
                if (column := self.suffixes.get(suffix)) is not None:
                    total, distinct = self._suffix_totals[column]
                    weights.append(backoff_weight / (total + distinct))
                    columns.append(column)
                    backoff_weight *= distinct / (total + distinct)
            row_offsets.append(len(columns))
        shape = (len(form_rows), len(self.suffixes))
        mixture = sparse.csr_array((weights, columns, row_offsets), shape, dtype=np.float32)
        log_probs = np.log((mixture @ self.suffix_counts).toarray() + 1e-12)
        return log_probs[[form_rows[form] for form in forms]]

    def _decode(self, candidates: np.ndarray, scores: np.ndarray) -> list[int]:
        """Return the best tag sequence. Both arguments have shape (words, candidates)."""
        steps = self._tag_transitions[candidates[:-1, :, None], candidates[1:, None, :]]
        steps += scores[1:, None, :]
        path_scores = scores[0]
        for step in steps:
            step += path_scores[:, None]
            path_scores = step.max(axis=0)
        path = [int(path_scores.argmax())]
        for backpointers in steps.argmax(axis=1)[::-1].tolist():
            path.append(backpointers[path[-1]])
        return candidates[np.arange(len(path)), path[::-1]].tolist()


def train_morphology(
    main: Treebank,
    auxiliary: Sequence[Treebank],
    statistics: TextStatistics,
    workers: int,
    report_progress: Callable[[float], object],
) -> MorphologyModel:
    """Fit a model that predicts the tags of `main`.

    Args:
        main: The treebank that defines the tag set.
        auxiliary: Further training data for the CRFs whose annotation layer it has.
        statistics: The statistics of the unannotated text.
        workers: The number of CRFs to train at a time.
        report_progress: Called with the fraction of the work that each finished CRF represents.
    """
    treebanks = [main, *auxiliary]
    sentences = [sentence for treebank in treebanks for sentence in treebank.sentences]
    word_tags = [MorphTag.from_word(word) for sentence in sentences for word in sentence]
    tag_indices = {tag: index for index, tag in enumerate(dict.fromkeys(word_tags))}
    word_tag_indices = np.array([tag_indices[tag] for tag in word_tags])
    # The tags of `main` come first in `tag_indices`.
    tag_counts = Counter(word_tags[: len(main.words)])
    projections = choose_projections(tag_counts, list(tag_indices))
    extractor = FeatureExtractor(statistics)
    features = extractor.extract([[word.form for word in sentence] for sentence in sentences])
    features.sum_duplicates()
    if auxiliary:
        # Feature augmentation (Daumé III 2007): `main` also gets a private copy of each feature.
        private = features[: len(main.words)]
        private.resize(features.shape)
        features = sparse.hstack([features, private], format="csr")
    owners = [treebank for treebank in treebanks for _ in treebank.sentences]

    def train_projection(projection: Projection) -> CrfWeights:
        sequences = [
            rows
            for rows, treebank in zip(_list_row_slices(sentences), owners)
            if treebank is main or projection.can_learn_from(treebank)
        ]
        crf = train_crf(features, projection.labels[word_tag_indices], sequences, _L2_PENALTY)
        emissions, count = crf.emissions, extractor.column_count
        if auxiliary:
            emissions = emissions[:count] + emissions[count:]
        return CrfWeights(projection.weight * emissions, projection.weight * crf.transitions)

    crfs = []
    for crf in map_in_workers(train_projection, projections, workers):
        crfs.append(crf)
        report_progress(1 / len(projections))
    label_offsets = np.cumsum([0, *(len(crf.transitions) for crf in crfs[:-1])])
    tag_labels = np.stack([projection.labels[: len(tag_counts)] for projection in projections], 1)
    return MorphologyModel(
        list(tag_counts),
        FeatureExtractor(statistics, list(extractor.indices)),
        sparse.hstack([crf.emissions for crf in crfs], format="csr"),
        linalg.block_diag(*(crf.transitions for crf in crfs)),
        tag_labels + label_offsets,
        *_count_suffixes(main.words, word_tag_indices),
    )


def _list_suffixes(form: str) -> list[str]:
    """Return the back-off chain of `form`: the word, its suffixes with its case, then nothing."""
    word, case = form.lower(), "U" if form[0].isupper() else "L"
    start = max(0, len(word) - _MAX_SUFFIX_LENGTH)
    return [f"W{word}", *(case + word[index:] for index in range(start, len(word) + 1)), ""]


def _count_suffixes(
    words: Sequence[Word], word_tags: np.ndarray
) -> tuple[dict[str, int], sparse.csr_array]:
    """Count whole words by token, and suffixes by type, since unseen words resemble rare ones."""
    suffixes: dict[str, int] = {}
    counts, rows, columns = [], [], []
    for (form, tag), count in Counter(zip((w.form for w in words), word_tags.tolist())).items():
        for index, suffix in enumerate(_list_suffixes(form)):
            counts.append(1 if index else count)
            rows.append(suffixes.setdefault(suffix, len(suffixes)))
            columns.append(tag)
    return suffixes, sparse.csr_array((counts, (rows, columns)), dtype=np.float32)


def _list_row_slices(sentences: Sequence[Sequence[object]]) -> list[slice]:
    offsets = [0, *accumulate(map(len, sentences))]
    return [slice(start, end) for start, end in zip(offsets, offsets[1:])]
