"""Forms from lemmas and tags: by lookup, or by the edit rule of lemmas with the same ending."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from interleave_plugin.vocabulary.edit_rule import EditRule

# Stored models depend on the rules that a lexicon gives, so a change needs a new format version.
_MAX_CONTEXT_LENGTH = 6
# Finding a rule takes quadratic time.
_MAX_RULE_WORD_LENGTH = 100

Lexicon = dict[str, dict[str, str]]
"""By tag symbol and lemma, the form. Both words begin in lower case."""


@dataclass(frozen=True)
class MorphologicalGenerator:
    """A form begins with a capital letter if its lemma does."""

    lexicon: Lexicon = field(repr=False)
    _rules_by_tag: dict[str, dict[str, list[EditRule]]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def train(cls, counts: Mapping[tuple[str, str, str], int]) -> MorphologicalGenerator:
        """Learn from the frequency of each (lemma, tag symbol, form)."""
        folded: Counter[tuple[str, str, str]] = Counter()
        for (lemma, tag, form), count in counts.items():
            folded[decapitalize(lemma), tag, decapitalize(form)] += count
        lexicon: Lexicon = {}
        for (lemma, tag, form), _ in folded.most_common():
            lexicon.setdefault(tag, {}).setdefault(lemma, form)
        return cls(lexicon)

    def generate_form(self, lemma: str, tag: str) -> str:
        """Return the form of `lemma` for the tag symbol `tag`; `lemma` if no rule applies."""
        key = decapitalize(lemma)
        form = self.lexicon.get(tag, {}).get(key) or self._apply_rules(key, tag)
        return form if key == lemma else capitalize(form)

    def _apply_rules(self, lemma: str, tag: str) -> str:
        """Apply the most frequent rule for the longest known ending of `lemma`."""
        if tag not in self._rules_by_tag:
            self._rules_by_tag[tag] = _index_rules(self.lexicon.get(tag, {}))
        for ending in _list_endings(lemma):
            for rule in self._rules_by_tag[tag].get(ending, ()):
                if form := rule.apply(lemma):
                    return form
        return lemma


def capitalize(word: str) -> str:
    """Unlike `str.capitalize`, change only the first character."""
    return word[:1].upper() + word[1:]


def decapitalize(word: str) -> str:
    return word[:1].lower() + word[1:]


def _list_endings(word: str) -> list[str]:
    """Return the suffixes of `word`, from the longest that rules depend on to the empty one."""
    return [word[start:] for start in range(max(0, len(word) - _MAX_CONTEXT_LENGTH), len(word) + 1)]


def _index_rules(forms: Mapping[str, str]) -> dict[str, list[EditRule]]:
    """Return the rules of each lemma ending in `forms`, those of the most lemmas first."""
    counts: dict[str, Counter[EditRule]] = defaultdict(Counter)
    for lemma, form in forms.items():
        if max(len(lemma), len(form)) <= _MAX_RULE_WORD_LENGTH:
            rule = EditRule.from_pair(lemma, form)
            for ending in _list_endings(lemma):
                if len(ending) >= len(rule.old_suffix):
                    counts[ending][rule] += 1
    return {ending: [rule for rule, _ in rules.most_common()] for ending, rules in counts.items()}
