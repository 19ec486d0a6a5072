"""Lemmas by dictionary lookup and, for unseen words, by ranking edit rules.

The ranker scores the rule and also the lemma that it produces: whether that is a known lemma, and
whether it occurs in the unannotated text.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TypeVar

from interleave_plugin.corpus.tagging.trained.crfsuite import train_classifier
from interleave_plugin.corpus.tagging.trained.features import get_shape
from interleave_plugin.corpus.tagging.trained.text_statistics import TextStatistics, list_splits
from interleave_plugin.vocabulary.edit_rule import EditRule
from interleave_plugin.vocabulary.word import UNSET, Word

Key = TypeVar("Key", bound=Hashable)
_Candidate = tuple[str, list[str]]
_L2_PENALTY = 1.0
_MAX_RULE_CANDIDATES = 8
_MAX_STEM_CANDIDATES = 3
_MAX_TRAINING_ENTRIES = 20_000
_CONTEXT_LENGTHS = (0, 1, 2, 3)
_CACHE_SIZE = 1 << 16


class LexiconEntry(NamedTuple):
    form: str
    upos: str
    features: str
    lemma: str


class Lemmatizer:
    """Predicts a lemma from a form and its tag.

    Args:
        lexicon: The entries of the main treebank, most frequent first.
        auxiliary_lexicon: Those of the other treebanks, which only propose candidates.
        statistics: The statistics of the unannotated text.
        weights: The ranker's weights.
    """

    def __init__(
        self,
        lexicon: Sequence[LexiconEntry],
        auxiliary_lexicon: Sequence[LexiconEntry],
        statistics: TextStatistics,
        weights: dict[str, float],
    ) -> None:
        self.lexicon, self.auxiliary_lexicon, self.weights = lexicon, auxiliary_lexicon, weights
        self._statistics = statistics
        self._lemmas = _index_lemmas(lexicon)
        self._auxiliary_lemmas = _index_lemmas(auxiliary_lexicon)
        self._lemma_spellings = {(e.lemma.lower(), e.upos): e.lemma for e in reversed(lexicon)}
        self._casings = _select_commonest(
            ((entry.upos, get_shape(entry.form)), _get_casing(entry)) for entry in lexicon
        )
        self._forms_by_lemma: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._rule_counts: dict[tuple[str, ...], dict[EditRule, int]] = defaultdict(Counter)
        for form, upos, features, lemma in lexicon:
            word, lemma = form.lower(), lemma.lower()
            self._forms_by_lemma[lemma].add((word, upos))
            rule = EditRule.from_pair(word, lemma)
            self._rule_counts[upos, rule.old_suffix][rule] += 1
            self._rule_counts[upos, features, rule.old_suffix][rule] += 1
        self._entries_by_stem: dict[str, list[LexiconEntry]] = defaultdict(list)
        for entry in lexicon:
            for stem, _ in list_splits(entry.form.lower()):
                self._entries_by_stem[stem].append(entry)
        self._lemma_ending_counts = Counter(
            (upos, lemma[-2:]) for lemma, upos in self._lemma_spellings
        )
        self._max_suffix_length = max((len(key[-1]) for key in self._rule_counts), default=0)
        self.predict = lru_cache(_CACHE_SIZE)(self._predict_lemma)

    def _predict_lemma(self, form: str, upos: str, features: str) -> str:
        if not self.lexicon:
            return UNSET
        word = form.lower()
        for key in ((form, upos, features), (word, upos, features), (word, upos)):
            if key in self._lemmas:
                return self._lemmas[key]
        candidates = self.collect_candidates(word, upos, features)
        lemma = max(candidates, key=lambda c: sum(self.weights.get(f, 0.0) for f in candidates[c]))
        if (lemma, upos) in self._lemma_spellings:
            return self._lemma_spellings[lemma, upos]
        return _apply_casing(self._casings.get((upos, get_shape(form)), "copy"), form, lemma)

    def collect_candidates(
        self, word: str, upos: str, features: str, excluded: EditRule | None = None
    ) -> dict[str, list[str]]:
        """Return the possible lemmas of the lower-cased `word`, each with its ranking features.

        In training, `excluded` is the word's own rule. Its counts are lowered by one, so that the
        word looks unseen.
        """
        candidates: dict[str, list[str]] = defaultdict(list)
        for lemma, names in chain(
            self._propose_by_rules(word, upos, features, excluded),
            self._propose_from_lexicon(word, upos),
            self._propose_from_text(word, upos),
        ):
            candidates[lemma] += names
        for lemma, names in candidates.items():
            names += self._describe_lemma(lemma, word, upos)
            names += (f"ending {lemma[-2:]} {upos} {item}" for item in features.split("|"))
        return candidates

    def _propose_by_rules(
        self, word: str, upos: str, features: str, excluded: EditRule | None
    ) -> Iterator[_Candidate]:
        """Apply the rules that are most frequent for the tag, and then for `upos`."""
        rules = {word: (0, 0, EditRule("", "", "", ""))}
        for start in range(max(1, len(word) - self._max_suffix_length), len(word) + 1):
            tag_counts = self._rule_counts.get((upos, features, word[start:]), {})
            for rule, count in self._rule_counts.get((upos, word[start:]), {}).items():
                own_count = int(rule == excluded)
                if count > own_count and (lemma := rule.apply(word)):
                    ranked = (max(0, tag_counts.get(rule, 0) - own_count), count - own_count, rule)
                    rules[lemma] = max(ranked, rules.get(lemma, ranked))
        lemmas = sorted(rules, key=rules.__getitem__, reverse=True)[:_MAX_RULE_CANDIDATES]
        for rank, lemma in enumerate(lemmas):
            tag_count, count, rule = rules[lemma]
            name, stem = "\t".join(rule), rule.get_stem(word)
            names = [
                f"rank {min(rank, 3)}",
                f"tag count {tag_count.bit_length()}",
                f"count {count.bit_length()}",
                f"length {len(rule.old_prefix)} {len(rule.old_suffix)} {tag_count > 0}",
                *(f"rule {name} {upos} {stem[len(stem) - n :]}" for n in _CONTEXT_LENGTHS),
                *(f"feature {name} {item}" for item in features.split("|")),
            ]
            yield lemma, names

    def _propose_from_lexicon(self, word: str, upos: str) -> Iterator[_Candidate]:
        """Propose the lemmas of the known forms that have the longest stem in common."""
        if lemma := self._auxiliary_lemmas.get((word, upos)):
            yield lemma.lower(), ["auxiliary"]
        for stem, ending in reversed(list_splits(word)):
            entries = self._entries_by_stem.get(stem, ())
            others = [entry for entry in entries if entry.form.lower() != word]
            matches = {entry.lemma.lower(): entry for entry in others[_MAX_STEM_CANDIDATES::-1]}
            for lemma, entry in matches.items():
                same_upos, other_length = entry.upos == upos, len(entry.form) - len(stem)
                names = [
                    f"stem {min(len(stem), 6)} {same_upos}",
                    f"stem endings {len(ending)} {other_length} {same_upos}",
                    f"stem upos {upos} {entry.upos}",
                ]
                yield lemma, names
            if matches:
                return

    def _propose_from_text(self, word: str, upos: str) -> Iterator[_Candidate]:
        """Propose the related words of the unannotated text that end most like lemmas."""
        related = {
            other: self._lemma_ending_counts[upos, other[-2:]]
            for other in self._statistics.list_related_words(word)
        }
        lemmas = sorted(related, key=related.__getitem__, reverse=True)[:_MAX_STEM_CANDIDATES]
        for rank, lemma in enumerate(lemmas):
            if lemma != word and related[lemma] > 1:
                yield lemma, [f"text rank {rank}", f"text endings {word[-2:]} {lemma[-2:]}"]

    def _describe_lemma(self, lemma: str, word: str, upos: str) -> list[str]:
        known_upos = {u for form, u in self._forms_by_lemma.get(lemma, ()) if form != word}
        count = self._statistics.counts.get(lemma, 0)
        in_text = "same" if lemma == word else min(count, 2)
        return [
            "bias",
            f"known {bool(known_upos)} {upos in known_upos}",
            f"in text {in_text}",
            f"in text {in_text} {upos}",
            *(f"lemma suffix {lemma[-length:]} {upos}" for length in (1, 2, 3, 4)),
        ]


def train_lemmatizer(
    words: Iterable[Word], auxiliary_words: Iterable[Word], statistics: TextStatistics
) -> Lemmatizer:
    """Fit a lemmatizer to those of `words` that have a lemma. With none, it predicts `_`."""
    lemmatizer = Lemmatizer(_build_lexicon(words), _build_lexicon(auxiliary_words), statistics, {})

    def generate_examples() -> Iterator[tuple[list[str], bool]]:
        # The rarest entries are the most similar to unseen words.
        for form, upos, features, lemma in lemmatizer.lexicon[-_MAX_TRAINING_ENTRIES:]:
            word, lemma = form.lower(), lemma.lower()
            rule = EditRule.from_pair(word, lemma)
            candidates = lemmatizer.collect_candidates(word, upos, features, rule)
            for candidate, names in candidates.items():
                yield names, candidate == lemma

    lemmatizer.weights = train_classifier(generate_examples(), _L2_PENALTY)
    return lemmatizer


def _build_lexicon(words: Iterable[Word]) -> list[LexiconEntry]:
    counts = Counter(
        LexiconEntry(word.form, word.upos, word.features, word.lemma)
        for word in words
        if word.lemma != UNSET
    )
    return [entry for entry, _ in counts.most_common()]


def _index_lemmas(lexicon: Sequence[LexiconEntry]) -> dict[tuple[str, ...], str]:
    """Map each lookup key to the lemma of its most frequent entry."""
    lemmas: dict[tuple[str, ...], str] = {}
    for form, upos, features, lemma in lexicon:
        for key in ((form, upos, features), (form.lower(), upos, features), (form.lower(), upos)):
            lemmas.setdefault(key, lemma)
    return lemmas


def _select_commonest(pairs: Iterable[tuple[Key, str]]) -> dict[Key, str]:
    return {key: value for (key, value), _ in reversed(Counter(pairs).most_common())}


def _get_casing(entry: LexiconEntry) -> str:
    """Return the argument of `_apply_casing` that best reproduces the entry's lemma."""
    for casing in ("copy", "lower"):
        if _apply_casing(casing, entry.form, entry.lemma.lower()) == entry.lemma:
            return casing
    return "capitalize"


def _apply_casing(casing: str, form: str, lemma: str) -> str:
    """Case the lower-cased `lemma`. `copy` keeps the spelling of its common prefix with `form`."""
    if casing == "copy":
        length = max(n for n in range(len(form) + 1) if lemma.startswith(form[:n].lower()))
        return form[:length] + lemma[len(form[:length].lower()) :]
    return lemma if casing == "lower" else lemma.capitalize()
