"""Read a study's corpora in full, so that errors are reported before any job starts."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.entities import read_entities
from interleave_plugin.corpus.formats.pos_columns import is_column_file, read_pos_columns
from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.corpus.parallel import get_drop_reason
from interleave_plugin.errors import InputError
from interleave_plugin.study.config.corpora import Corpus
from interleave_plugin.study.config.study_file import Study
from interleave_plugin.study.monolingual import MonolingualFilter, require_sentences
from interleave_plugin.study.planning.jobs import Job
from interleave_plugin.study.sampling import filter_usable_pairs, sample_pairs

logger = logging.getLogger(__name__)


class MonolingualSummary(NamedTuple):
    sentence_count: int
    """The usable sentences, including those that a subword model will find too long."""
    held_out_digest: str
    """Identifies the validation and test sentences that occur in the monolingual text."""


def validate_corpora(study: Study, jobs: Iterable[Job]) -> None:
    """Validate only the files that `jobs` read, since a large corpus takes minutes."""
    used_inputs = {file for job in jobs for file in job.inputs}
    for corpus in study.corpora:
        for split in corpus.held_out_splits:
            if not used_inputs.isdisjoint(split.source.inputs):
                _validate_sentences(split.read_pairs(), split.source.inputs[0].path)
        for name, files in corpus.aux.items():
            for file in filter(used_inputs.__contains__, files or ()):
                _validate_sentences(_read_labelled_corpus(name, file.path), file.path)
        for files in corpus.treebanks.values():
            for file in filter(used_inputs.__contains__, files):
                _validate_sentences(read_conllu(file.path), file.path)
        if not used_inputs.isdisjoint(corpus.train.source.inputs):
            pair_count, dropped = count_training_pairs(corpus, study.max_words)
            for reason, count in dropped.items():
                logger.info(
                    "%s: dropping %s training pair(s): %s", corpus.name, f"{count:,}", reason
                )
            if (size := max(size or 0 for size in study.sizes)) > pair_count:
                message = f"{size:,} is more than the {pair_count:,} usable pairs of {corpus.name}"
                raise study.config["sizes"].make_error(message)


def count_training_pairs(corpus: Corpus, max_words: int | None) -> tuple[int, Counter[str]]:
    """Return the number of usable pairs, which must be positive, and the others by reason."""
    counts = Counter(get_drop_reason(pair, max_words) or "" for pair in corpus.train.read_pairs())
    if not (usable_count := counts.pop("", 0)):
        raise InputError(f"{corpus.train.source.inputs[0].path}: has no usable sentences")
    return usable_count, counts


def summarize_monolingual_text(
    study: Study, corpus: Corpus, size: int | None
) -> MonolingualSummary:
    """Read and validate the monolingual text that goes with `size` training pairs of `corpus`."""
    pairs = filter_usable_pairs(corpus.train.read_pairs(), study.max_words)
    train = pairs if size is None else sample_pairs(pairs, size, study.sample_seed)
    held_out = (pair[1] for split in corpus.held_out_splits for pair in split.read_pairs())
    sentence_filter = MonolingualFilter((pair[1] for pair in train), held_out, study.max_words)
    paths = [file.path for file in corpus.monolingual]
    count = sum(1 for _ in sentence_filter.read_files(paths))
    description = require_sentences(paths, count, sentence_filter.dropped)
    logger.info("%s: monolingual text: %s", corpus.name, description)
    return MonolingualSummary(count, sentence_filter.hash_held_out_matches())


def _read_labelled_corpus(label_set: str, path: str) -> Iterable[object]:
    if label_set == "ner":
        return read_entities(path)
    return read_pos_columns(path) if is_column_file(path) else read_sentences(path)


def _validate_sentences(sentences: Iterable[object], path: str) -> None:
    """Read all `sentences`, so that their reader reports any error. There must be at least one."""
    if not sum(1 for _ in sentences):
        raise InputError(f"{path}: has no usable sentences")
