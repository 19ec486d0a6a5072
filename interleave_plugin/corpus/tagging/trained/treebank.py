"""The annotated sentences that a tagger is trained and validated on."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.formats.pos_columns import is_column_file, read_pos_columns
from interleave_plugin.corpus.formats.readers import is_conllu
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_display_name
from interleave_plugin.vocabulary.word import UNSET, Word

logger = logging.getLogger(__name__)
UPOS, XPOS, FEATURES = "UPOS", "XPOS", "Features"
LAYERS: dict[str, Callable[[Word], str]] = {
    UPOS: lambda word: word.upos,
    XPOS: lambda word: word.xpos,
    FEATURES: lambda word: word.features,
    "Lemmas": lambda word: word.lemma,
}
"""The annotation layers that a tagger predicts, by display name."""
_HOLDOUT_INTERVAL = 10
_MAX_HOLDOUT_BLOCK_SIZE = 10


@dataclass(frozen=True)
class Treebank:
    name: str
    sentences: Sequence[Sequence[Word]]
    """None is empty, and every word has a UPOS tag."""

    @cached_property
    def words(self) -> list[Word]:
        return [word for sentence in self.sentences for word in sentence]

    @cached_property
    def layers(self) -> list[str]:
        """The keys of `LAYERS` that at least one word has a value for."""
        return [
            name
            for name, get_label in LAYERS.items()
            if any(get_label(word) != UNSET for word in self.words)
        ]

    def split_holdout(self) -> tuple[Treebank, Treebank]:
        """Return the training part and the held-out tenth.

        Runs of sentences are held out, since adjacent ones share their rare words.
        """
        if len(self.sentences) < _HOLDOUT_INTERVAL:
            raise InputError(
                f"{self.name}: has {len(self.sentences)} sentence(s) with POS tags; at least "
                f"{_HOLDOUT_INTERVAL} are needed to hold some out, or else --valid"
            )
        block_size = min(_MAX_HOLDOUT_BLOCK_SIZE, 1 + len(self.sentences) // 50)
        training: list[Sequence[Word]] = []
        holdout: list[Sequence[Word]] = []
        for index, sentence in enumerate(self.sentences):
            is_held_out = index // block_size % _HOLDOUT_INTERVAL == _HOLDOUT_INTERVAL // 2
            (holdout if is_held_out else training).append(sentence)
        return Treebank(self.name, training), Treebank(self.name, holdout)


def read_treebank(path: PathLike) -> Treebank:
    """Read a CoNLL-U or word-and-POS file. Sentences with untagged words are skipped and logged."""
    name = get_display_name(path)
    if is_conllu(path):
        sentences = read_conllu(path)
    elif is_column_file(path):
        sentences = read_pos_columns(path)
    else:
        raise InputError(
            f"{name}: not a treebank; a CoNLL-U file's name must end in .conllu, and raw text "
            "belongs after --text"
        )
    tagged, skipped_lines = [], []
    for sentence in sentences:
        if any(word.upos == UNSET for word in sentence.words or ()):
            skipped_lines.append(sentence.line)
        elif sentence.words:
            tagged.append(sentence.words)
    if not tagged:
        raise InputError(f"{name}: has no sentence with a POS tag (UPOS) for every word")
    if skipped_lines:
        logger.warning(
            "%s: skipped %d sentence(s) with a word that has no UPOS, the first at line %d",
            name,
            len(skipped_lines),
            skipped_lines[0],
        )
    return Treebank(name, tagged)
