"""Input for `fairseq-interactive`, which passes only a batch's source tokens to the generator."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any

import torch

from interleave_plugin.corpus.sentence import Sentence, clean_text
from interleave_plugin.corpus.source_encoding import SourceEncoder
from interleave_plugin.data.multitask_dataset import add_word_indices
from interleave_plugin.decoding.constraints.rules import TagPattern
from interleave_plugin.decoding.constraints.tag_patterns import ForcedTags
from interleave_plugin.io.lines import PathLike, make_line_error, read_lines

_MODULE_NAME = "fairseq_cli.interactive"


def get_interactive_module() -> ModuleType | None:
    """Return the module of `fairseq-interactive`, if this process has loaded it."""
    main = sys.modules["__main__"]
    is_main = main.__spec__ is not None and main.__spec__.name == _MODULE_NAME
    return main if is_main else sys.modules.get(_MODULE_NAME)


class InteractiveInput:
    """Reads the input, and keeps what belongs to each line of the current buffer.

    Attributes:
        is_active: whether `fairseq-interactive` has begun to encode its input.
        path: the value of `--input`.
        first_id: the id that fairseq prints for the buffer's first line.
        patterns, word_indices: one for each line of the buffer, or empty.
        batch_ids: (batch,), the buffer indices of the rows of the current batch.
    """

    def __init__(self) -> None:
        self.is_active = False
        self.forced_tags: ForcedTags | None = None
        self.path: PathLike = "input"
        self.first_id = 0
        self.patterns: list[TagPattern | None] = []
        self.word_indices: list[list[int] | None] = []
        self.batch_ids = torch.empty(0, dtype=torch.long)

    def validate_line_count(self, path: str) -> None:
        """Compare a regular input file with `forced_tags` before any output."""
        if self.forced_tags is not None and os.path.isfile(path):
            deque(self.forced_tags.pair_with(read_lines(path), path), maxlen=0)

    def read_buffers(self, path: str, buffer_size: int) -> Iterator[list[str]]:
        """Replaces fairseq's `buffered_read`, which also ends a line at a carriage return."""
        self.path, self.first_id = path, 0
        texts = (text.strip() for _, text in read_lines(path))
        lines: Iterator[tuple[str, TagPattern | None]] = ((text, None) for text in texts)
        if self.forced_tags is not None:
            lines = self.forced_tags.pair_with(texts, path)
        while buffer := list(islice(lines, buffer_size)):
            self.patterns = [pattern for _, pattern in buffer]
            for line_number, (text, pattern) in enumerate(buffer, self.first_id + 1):
                if pattern is not None and not text:
                    message = "is empty, but --force-tags has tags for it"
                    raise make_line_error(path, line_number, message)
            yield [text for text, _ in buffer]
            self.first_id += len(buffer)

    def encode_lines(self, lines: list[str], encoder: SourceEncoder) -> list[torch.Tensor]:
        """Return the source tokens of the buffer `lines`."""
        numbered = enumerate(lines, self.first_id + 1)
        sentences = (Sentence(clean_text(text), None, number) for number, text in numbered)
        encoded = list(map(encoder.encode, encoder.add_words(sentences, self.path)))
        self.word_indices = [word_indices for _, word_indices in encoded]
        return [torch.tensor(tokens) for tokens, _ in encoded]

    def track_batches(self, dataset: Any) -> None:
        """Record `batch_ids` whenever `dataset`, which holds the buffer, collates a batch."""
        collate = dataset.collater

        def collate_and_record(samples: list[dict[str, Any]], **kwargs: Any) -> dict[str, Any]:
            batch = collate(samples, **kwargs)
            self.batch_ids = batch.get("id", self.batch_ids)
            return batch

        dataset.collater = collate_and_record

    def complete_sample(self, sample: dict[str, Any], label_set: str | None) -> None:
        """Add the current batch's ids, forced tags and, for a `label_set`, word indices."""
        indices = self.batch_ids.tolist()
        sample["id"] = self.batch_ids + self.first_id
        if self.forced_tags is not None:
            sample["tag_patterns"] = [self.patterns[index] for index in indices]
        if label_set is not None:
            rows = [torch.tensor(self.word_indices[index]) for index in indices]
            add_word_indices(sample["net_input"], rows, label_set)
