"""An annotated word: the input of every tag scheme."""

from collections.abc import Iterable
from typing import NamedTuple

UNSET = "_"


class Word(NamedTuple):
    """A token as it is written in the text. A multi-word token is one word."""

    form: str
    lemma: str = UNSET
    upos: str = UNSET
    xpos: str = UNSET
    features: str = UNSET
    space_after: bool = True
    entity: str = UNSET


def get_spaced_forms(words: Iterable[Word]) -> list[str]:
    """Return each form with the space that precedes it. The first always has one."""
    forms, has_space = [], True
    for word in words:
        forms.append(" " + word.form if has_space else word.form)
        has_space = word.space_after
    return forms


def get_usable_lemma(word: Word) -> str:
    """Return the lemma of `word`, or its form if the lemma is unset or adds a space."""
    # The search allows a space within a word only after tags that had one in a form.
    is_usable = word.lemma != UNSET and (" " not in word.lemma or " " in word.form)
    return word.lemma if is_usable else word.form
