"""Write a synthetic English-German corpus, with gold tags, from a small grammar.

The German side agrees in case, gender and number, and each English sentence has exactly one
translation. Compound nouns are rare, so a test set holds words that training saw seldom or never.
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

# English singular and plural, German singular and plural, gender.
ANIMATE_NOUNS = [
    ("man", "men", "Mann", "Männer", "Masc"),
    ("dog", "dogs", "Hund", "Hunde", "Masc"),
    ("friend", "friends", "Freund", "Freunde", "Masc"),
    ("woman", "women", "Frau", "Frauen", "Fem"),
    ("cat", "cats", "Katze", "Katzen", "Fem"),
    ("mouse", "mice", "Maus", "Mäuse", "Fem"),
    ("child", "children", "Kind", "Kinder", "Neut"),
    ("horse", "horses", "Pferd", "Pferde", "Neut"),
]
OBJECT_NOUNS = [
    ("ball", "balls", "Ball", "Bälle", "Masc"),
    ("table", "tables", "Tisch", "Tische", "Masc"),
    ("lamp", "lamps", "Lampe", "Lampen", "Fem"),
    ("bag", "bags", "Tasche", "Taschen", "Fem"),
    ("book", "books", "Buch", "Bücher", "Neut"),
    ("picture", "pictures", "Bild", "Bilder", "Neut"),
]
LOCATION_NOUNS = [
    ("train", "trains", "Zug", "Züge", "Masc"),
    ("forest", "forests", "Wald", "Wälder", "Masc"),
    ("school", "schools", "Schule", "Schulen", "Fem"),
    ("house", "houses", "Haus", "Häuser", "Neut"),
]
COMPOUND_MODIFIERS = {
    "winter": "Winter",
    "summer": "Sommer",
    "city": "Stadt",
    "village": "Dorf",
    "mountain": "Berg",
    "night": "Nacht",
    "dream": "Traum",
    "paper": "Papier",
    "gold": "Gold",
    "stone": "Stein",
}
COMPOUND_RATE = 0.03
ADJECTIVES = {"small": "klein", "big": "groß", "good": "gut", "young": "jung", "red": "rot"}
FIRST_NAMES = ["Anna", "Maria", "Paul", "Peter"]
SURNAMES = ["Weber", "Fischer"]
TOWNS = ["Berlin", "Paris", "London", "New York", "San Diego"]

# English base and third person singular, German likewise, and the case of the German object.
VERBS = [
    ("see", "sees", "sehen", "sieht", "Acc"),
    ("find", "finds", "finden", "findet", "Acc"),
    ("love", "loves", "lieben", "liebt", "Acc"),
    ("paint", "paints", "malen", "malt", "Acc"),
    ("help", "helps", "helfen", "hilft", "Dat"),
    ("follow", "follows", "folgen", "folgt", "Dat"),
    ("sleep", "sleeps", "schlafen", "schläft", None),
    ("go", "goes", "gehen", "geht", None),
    ("run", "runs", "laufen", "läuft", None),
]
MOTION_VERBS = {"go", "run"}
PREPOSITIONS = {
    "with": ("mit", "Dat"),
    "without": ("ohne", "Acc"),
    "for": ("für", "Acc"),
    "in": ("in", "Dat"),
    "to": ("zu", "Dat"),
}
CONTRACTIONS = {("in", "dem"): "im", ("zu", "dem"): "zum", ("zu", "der"): "zur"}

# For each case: masculine, feminine, neuter, plural.
ARTICLES = {
    "the": {"Nom": "der die das die", "Acc": "den die das die", "Dat": "dem der dem den"},
    "a": {"Nom": "ein eine ein -", "Acc": "einen eine ein -", "Dat": "einem einer einem -"},
}
ADJECTIVE_ENDINGS = {
    "the": {"Nom": "e e e en", "Acc": "en e e en", "Dat": "en en en en"},
    "a": {"Nom": "er e es e", "Acc": "en e es e", "Dat": "en en en en"},
}


class Token(NamedTuple):
    form: str
    lemma: str = "_"
    upos: str = "_"
    xpos: str = "_"
    features: str = "_"
    entity: str = "O"
    parts: tuple[Token, ...] = ()


class Phrase(NamedTuple):
    en: list[Token]
    de: list[Token]
    number: str = "Sing"


def build_name_phrase(name: str, entity_type: str, case: str) -> Phrase:
    labelled = [(form, ("I-" if i else "B-") + entity_type) for i, form in enumerate(name.split())]
    return Phrase(
        [Token(form, form, "PROPN", "NNP", "Number=Sing", label) for form, label in labelled],
        [
            Token(form, form, "PROPN", "NE", f"Case={case}|Number=Sing", label)
            for form, label in labelled
        ],
    )


def sample_noun(rng: random.Random, entry: tuple[str, ...], case: str, number: str) -> Phrase:
    en_lemma, en_plural, lemma, de_plural, gender = entry
    en_form, xpos, form = (
        (en_plural, "NNS", de_plural) if number == "Plur" else (en_lemma, "NN", lemma)
    )
    if number == "Plur" and case == "Dat" and not form.endswith("n"):
        form += "n"
    en = [Token(en_form, en_lemma, "NOUN", xpos, f"Number={number}")]
    if rng.random() < COMPOUND_RATE:
        en_modifier, de_modifier = rng.choice(list(COMPOUND_MODIFIERS.items()))
        en.insert(0, Token(en_modifier, en_modifier, "NOUN", "NN", "Number=Sing"))
        form, lemma = de_modifier + form.lower(), de_modifier + lemma.lower()
    features = f"Case={case}|Gender={gender}|Number={number}"
    return Phrase(en, [Token(form, lemma, "NOUN", "NN", features)], number)


def sample_noun_phrase(
    rng: random.Random, nouns: list[tuple[str, str, str, str, str]], case: str
) -> Phrase:
    entry = rng.choice(nouns)
    number = rng.choice(["Sing", "Sing", "Plur"])
    article = rng.choice(["the", "the", "a"])
    column = 3 if number == "Plur" else ["Masc", "Fem", "Neut"].index(entry[-1])
    phrase = sample_noun(rng, entry, case, number)
    agreement = phrase.de[0].features
    if rng.random() < 0.35:
        english, stem = rng.choice(list(ADJECTIVES.items()))
        form = stem + ADJECTIVE_ENDINGS[article][case].split()[column]
        phrase.en.insert(0, Token(english, english, "ADJ", "JJ", "Degree=Pos"))
        phrase.de.insert(0, Token(form, stem, "ADJ", "ADJA", agreement))
    if article == "the" or number == "Sing":
        lemma, definite = ("der", "Definite=Def") if article == "the" else ("ein", "Definite=Ind")
        features = "|".join(sorted([*agreement.split("|"), definite]))
        form = ARTICLES[article][case].split()[column]
        phrase.en.insert(0, Token(article, article, "DET", "DT", definite))
        phrase.de.insert(0, Token(form, lemma, "DET", "ART", features))
    return phrase


def sample_animate_phrase(rng: random.Random, case: str) -> Phrase:
    if rng.random() < 0.8:
        return sample_noun_phrase(rng, ANIMATE_NOUNS, case)
    surname = rng.choice(["", "", *SURNAMES])
    return build_name_phrase(f"{rng.choice(FIRST_NAMES)} {surname}", "PER", case)


def sample_prepositional_phrase(rng: random.Random, english: str) -> Phrase:
    german, case = PREPOSITIONS[english]
    if english == "in" and rng.random() < 0.5:
        inner = build_name_phrase(rng.choice(TOWNS), "LOC", case)
    else:
        inner = (
            sample_noun_phrase(rng, LOCATION_NOUNS, case)
            if english in ("in", "to")
            else sample_animate_phrase(rng, case)
        )
    de = [Token(german, german, "ADP", "APPR"), *inner.de]
    if contraction := CONTRACTIONS.get((german, de[1].form)):
        de[:2] = [Token(contraction, parts=tuple(de[:2]))]
    return Phrase([Token(english, english, "ADP", "IN"), *inner.en], de)


def sample_verb_phrase(rng: random.Random, number: str) -> list[Phrase]:
    en_base, en_third, de_base, de_third, case = rng.choice(VERBS)
    en, xpos, de = (en_third, "VBZ", de_third) if number == "Sing" else (en_base, "VBP", de_base)
    features = f"Number={number}|Person=3|Tense=Pres"
    phrases = [
        Phrase(
            [Token(en, en_base, "VERB", xpos, features)],
            [Token(de, de_base, "VERB", "VVFIN", features)],
        )
    ]
    if case == "Acc" and rng.random() < 0.6:
        phrases.append(sample_noun_phrase(rng, OBJECT_NOUNS, case))
    elif case:
        phrases.append(sample_animate_phrase(rng, case))
    if en_base in MOTION_VERBS:
        phrases.append(sample_prepositional_phrase(rng, "to"))
    elif not case or rng.random() < 0.4:
        phrases.append(
            sample_prepositional_phrase(rng, rng.choice(["in", "in", "with", "without", "for"]))
        )
    return phrases


def sample_sentence_pair(rng: random.Random) -> Phrase:
    subject = sample_animate_phrase(rng, "Nom")
    phrases = [subject, *sample_verb_phrase(rng, subject.number)]
    mark = rng.choice("....!")
    en = [*(token for phrase in phrases for token in phrase.en), Token(mark, mark, "PUNCT", ".")]
    de = [*(token for phrase in phrases for token in phrase.de), Token(mark, mark, "PUNCT", "$.")]
    for side in (en, de):
        side[0] = side[0]._replace(form=side[0].form.capitalize())
    return Phrase(en, de)


def generate_distinct_pairs(seed: int) -> Iterator[Phrase]:
    rng, seen = random.Random(seed), set()
    while True:
        pair = sample_sentence_pair(rng)
        # Ignore the final punctuation, so that no test sentence nearly duplicates a training one.
        key = format_as_text(pair.en)[:-1]
        if key not in seen:
            seen.add(key)
            yield pair


def format_as_text(tokens: list[Token]) -> str:
    return " ".join(token.form for token in tokens[:-1]) + tokens[-1].form


def format_as_conllu(tokens: list[Token]) -> str:
    def format_row(identifier: object, token: Token, misc: str = "_") -> str:
        return "\t".join([str(identifier), *token[:5], "_", "_", "_", misc]) + "\n"

    rows, count = [f"# text = {format_as_text(tokens)}\n"], 0
    for position, token in enumerate(tokens):
        if token.parts:
            rows.append(format_row(f"{count + 1}-{count + len(token.parts)}", token))
        for word in token.parts or (token,):
            count += 1
            rows.append(
                format_row(count, word, "SpaceAfter=No" if position == len(tokens) - 2 else "_")
            )
    return "".join(rows)


def format_as_columns(tokens: list[Token]) -> str:
    return "".join(f"{token.form}\t{token.entity}\n" for token in tokens)


def write_entries(path: Path, entries: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(entry + "\n" for entry in entries)


def write_corpus(
    directory: str | Path, train: int = 4000, valid: int = 200, test: int = 200, seed: int = 1
) -> Path:
    """Write parallel text, a treebank and an entity corpus. No two share a sentence."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    pairs = generate_distinct_pairs(seed)
    # The small splits are drawn first: otherwise training would exhaust the short sentences.
    for split, size in (("test", test), ("valid", valid), ("train", train)):
        drawn = list(islice(pairs, 3 * size))
        parallel, treebank, entities = drawn[0::3], drawn[1::3], drawn[2::3]
        for lang in ("en", "de"):
            side = [getattr(pair, lang) for pair in parallel]
            write_entries(directory / f"{split}.{lang}", map(format_as_text, side))
            write_entries(directory / f"{split}.{lang}.conllu", map(format_as_conllu, side))
        write_entries(
            directory / f"treebank.{split}.conllu", (format_as_conllu(p.en) for p in treebank)
        )
        write_entries(
            directory / f"entities.{split}.tsv", (format_as_columns(p.en) for p in entities)
        )
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    for split, size in (("train", 4000), ("valid", 200), ("test", 200)):
        parser.add_argument(f"--{split}", type=int, default=size, help=f"sentences ({size})")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if min(args.train, args.valid, args.test) < 0:
        parser.error("a split cannot have fewer than 0 sentences")
    write_corpus(args.directory, args.train, args.valid, args.test, args.seed)


if __name__ == "__main__":
    main()
