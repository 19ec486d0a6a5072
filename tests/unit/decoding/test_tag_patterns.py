"""The format of `--force-tags`."""

import pytest

from interleave_plugin.decoding.constraints.tag_patterns import ForcedTags, TagPatternParser
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import SPECIAL_SYMBOLS

NOMINATIVE, DATIVE = "<NOUN_Case=Nom|Number=Plur>", "<NOUN_Case=Dat|Number=Plur>"
SINGULAR, BARE = "<NOUN_Case=Nom|Number=Sing>", "<NOUN__>"
VERB, FINITE = "<VERB_Number=Plur>", "<VERB_Number=Plur|Person=3>"
TAGS = [NOMINATIVE, DATIVE, SINGULAR, BARE, VERB, FINITE]


def parse_line(line):
    symbols = [*SPECIAL_SYMBOLS, *TAGS, "Hund"]
    vocabulary = Vocabulary.from_pattern(symbols, "<(?P<pos>[A-Z]+)_.*>", None)
    (pattern,), _ = TagPatternParser(vocabulary, 10).parse_lines([(7, line)], "tags.txt")
    return pattern and [{symbols[token] for token in tag_set} for tag_set in pattern]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (" \t", None),
        (f"{DATIVE} Hunden {BARE} 10 000 < > -> a=b", [{DATIVE}, {BARE}]),
        ("<NOUN_Number=Plur|Case=Dat>", [{DATIVE}]),
        ("<NOUN>", [{NOMINATIVE, DATIVE, SINGULAR, BARE}]),
        ("<NOUN_Number=Plur>Hunde<*>", [{NOMINATIVE, DATIVE}, set(TAGS)]),
        ("< NOUN__ >", [{BARE}]),
        ("<*_Number=Plur>", [{NOMINATIVE, DATIVE, VERB, FINITE}]),
        (f"{VERB} <VERB>", [{VERB}, {VERB, FINITE}]),
    ],
)
def test_items_resolve_to_tag_sets(line, expected):
    assert parse_line(line) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("<NOUN_Case=Dat|Number=Sing>", "matches no tag.*nearest: <NOUN_Case="),
        ("<VERB> <noun>", "<noun> matches no tag.*nearest: <NOUN>"),
        ("<VERB> <NOUN Hund", "<NOUN lacks an angle bracket"),
        ("<VERB> NOUN_Case=Nom> Hund", "lacks an angle bracket"),
        ("<VERB> <NOUN_Case=Nom Number=Plur>", "contains a space"),
        ("<VERB> NOUN_Case=Nom Hund", "lacks an angle bracket"),
        ("NOUN VERB", "angle bracket"),
        ("Ein Hund", "has no tag"),
    ],
)
def test_a_mistyped_line_is_an_error(line, message):
    with pytest.raises(InputError, match=f"tags.txt, line 7: .*{message}"):
        parse_line(line)


def test_surplus_blank_lines_at_the_end_are_ignored():
    pattern = [frozenset([4])]
    pairs = ForcedTags([pattern, None, None], "tags.txt").pair_with(["A dog."], "input.txt")
    assert list(pairs) == [("A dog.", pattern)]
