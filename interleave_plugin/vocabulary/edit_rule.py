"""The edit that turns a form into its lemma, or a lemma into its form."""

from __future__ import annotations

from difflib import SequenceMatcher
from typing import NamedTuple


class EditRule(NamedTuple):
    """Replaces a prefix and a suffix of a word."""

    old_prefix: str
    new_prefix: str
    old_suffix: str
    new_suffix: str

    @classmethod
    def from_pair(cls, old: str, new: str) -> EditRule:
        """Return the rule that keeps the longest common substring of `old` and `new`."""
        old_start, new_start, size = SequenceMatcher(None, old, new, False).find_longest_match()
        return cls(
            old[:old_start], new[:new_start], old[old_start + size :], new[new_start + size :]
        )

    def get_stem(self, word: str) -> str:
        """Return the part of `word`, which ends in `old_suffix`, to keep; empty if none."""
        if not word.startswith(self.old_prefix):
            return ""
        return word[len(self.old_prefix) : len(word) - len(self.old_suffix)]

    def apply(self, word: str) -> str:
        """Edit `word`, which ends in `old_suffix`. The result is empty if no stem remains."""
        stem = self.get_stem(word)
        return stem and self.new_prefix + stem + self.new_suffix
