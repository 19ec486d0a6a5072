"""The inputs of a comparison: references, and systems with one or more runs each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError


class Document(NamedTuple):
    """The sentences of one file, in test-set order.

    Attributes:
        origin: The file's name in messages.
        sentences: One entry for each test sentence.
        was_normalized: Whether Unicode normalisation (NFC) changed a line of the file.
    """

    origin: str
    sentences: Sequence[Sentence]
    was_normalized: bool = False

    @property
    def has_words(self) -> bool:
        return all(sentence.words is not None for sentence in self.sentences)

    @property
    def texts(self) -> list[str]:
        return [sentence.text for sentence in self.sentences]


class System(NamedTuple):
    """A system's translations of the test set: one document for each run, such as each seed."""

    name: str
    runs: Sequence[Document]


def get_all_runs(systems: Sequence[System]) -> list[Document]:
    """Return the runs of all `systems`, in order."""
    return [run for system in systems for run in system.runs]


def check_parallel(reference: Document, others: Sequence[Document]) -> None:
    """Raise `InputError` if `reference` is empty or one of `others` differs from it in length."""
    expected_count = len(reference.sentences)
    if not any(sentence.text for sentence in reference.sentences):
        raise InputError(f"{reference.origin}: the reference is empty")
    for other in others:
        if len(other.sentences) != expected_count:
            raise InputError(
                f"the numbers of sentences differ: {other.origin} has {len(other.sentences):,}, "
                f"the reference {reference.origin} has {expected_count:,}"
            )
