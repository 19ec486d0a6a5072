"""Annotate a text file as CoNLL-U, resuming an interrupted run from its journal."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import IO

from interleave_plugin.corpus.formats.conllu import format_conllu
from interleave_plugin.corpus.formats.readers import is_conllu, read_text
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging import (
    Tagger,
    TaggerOptions,
    load_tagger,
)
from interleave_plugin.corpus.tagging.progress import create_progress_bar
from interleave_plugin.corpus.tagging.validation import validate_tagger_input, validate_text_file
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import is_replaceable, open_atomic
from interleave_plugin.io.journal import Journal, open_journal
from interleave_plugin.io.lines import PathLike

logger = logging.getLogger(__name__)
# Increment this whenever the output for the same input and models changes.
_FORMAT_VERSION = 2


def annotate_file(
    path: PathLike,
    output: PathLike | None,
    lang: str,
    options: TaggerOptions,
    workers: int | None = None,
) -> int:
    """Write one CoNLL-U sentence for each line of `path`, and return the line count.

    Args:
        path: Plain text; `-` is standard input.
        output: The CoNLL-U file, or None for standard output.
        lang: The language code of the text.
        options: Selects the tagger and its model.
        workers: The maximum number of processes; by default, one for each core.
    """
    if is_conllu(path):
        raise InputError(f"{path}: this is CoNLL-U already; annotate reads plain text")
    with ExitStack() as stack:
        journal = None
        if output is not None and is_replaceable(output):
            journal = stack.enter_context(open_journal(output))
        stream = stack.enter_context(open_atomic(output, [path]))
        total = validate_text_file(path)
        tagger = load_tagger(lang, options, workers)
        signature = ascii((_FORMAT_VERSION, lang, tagger.record, tagger.backend.get_signature()))
        job = _AnnotationJob(tagger, signature, stream, journal)
        job.run(tagger.split_into_batches(validate_tagger_input(read_text(path), path)), total)
    return job.line_count


class _AnnotationJob:
    def __init__(
        self, tagger: Tagger, signature: str, stream: IO[str], journal: Journal | None
    ) -> None:
        self._tagger = tagger
        self._signature = signature
        self._stream = stream
        self._journal = journal
        self.line_count = 0

    def run(self, batches: Iterator[list[Sentence]], total: int | None) -> None:
        if self._journal:
            batches = self._resume(self._journal, batches)
        # Every sentence has the comment, so that any subset of the file names its tagger.
        comments = [self._tagger.record.to_comment()]
        tagged = self._tagger.annotate_batches(batches)
        bar = create_progress_bar(
            total=total, initial=self.line_count, unit=" lines", disable=self._stream.isatty()
        )
        with bar, closing(tagged):
            for batch in tagged:
                text = "".join(
                    format_conllu(sentence, sentence.line, comments) for sentence in batch
                )
                if self._journal:
                    self._journal.record(self._get_journal_key(batch), text)
                self._write(text, len(batch))
                bar.update(len(batch))

    def _resume(
        self, journal: Journal, batches: Iterator[list[Sentence]]
    ) -> Iterator[list[Sentence]]:
        """Write the batches that `journal` already holds, and return the remaining ones."""
        for batch in batches:
            if (text := journal.replay(self._get_journal_key(batch))) is None:
                batches = chain([batch], batches)
                break
            self._write(text, len(batch))
        if journal.is_outdated:
            logger.info(
                "The input, options or models have changed: tagging from line %d",
                self.line_count + 1,
            )
        elif self.line_count:
            logger.info("Resuming after line %d", self.line_count)
        return batches

    def _get_journal_key(self, batch: list[Sentence]) -> str:
        return "\n".join(
            [self._signature, str(batch[0].line), *(sentence.text for sentence in batch)]
        )

    def _write(self, text: str, line_count: int) -> None:
        self._stream.write(text)
        self._stream.flush()
        self.line_count += line_count
