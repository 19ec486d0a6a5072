"""Tables of sentence pairs, as editors and spreadsheets save them."""

import csv
import io
import random

import pytest

from interleave_plugin.corpus.formats.pairs import read_pairs
from interleave_plugin.errors import InputError

PAIRS = [
    ("Yes, I do.", "Ja; gern."),
    ('"Go," he said.', '"Geh", sagte er.'),
    ('"Why?"', "„Warum?“"),
    ("It is 5 m.", "Es sind 5 m."),
]


def format_table(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows(rows)
    return stream.getvalue()


def format_plain_tsv(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="a.tsv", languages=("en", "de"), columns=None):
        (tmp_path / name).write_bytes(content.encode())
        table = read_pairs(tmp_path / name, languages, columns)
        return [(source.text, target.text) for source, target in table.pairs]

    return write_and_read


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    ("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.csv", "\t"), ("a.tsv", "\t")]
)
def test_spreadsheet_exports(read, name, delimiter, quoting):
    assert read("\ufeff" + format_table(PAIRS, delimiter, quoting), name) == PAIRS
    multiline = [("a\nb", "c"), ("d", "e")]
    assert read(format_table(multiline, delimiter, quoting), name) == [("a b", "c"), ("d", "e")]


def test_a_declared_delimiter(read):
    assert read("sep=|\r\n" + format_table(PAIRS, "|"), "a.csv") == PAIRS


@pytest.mark.parametrize(
    "pairs", [PAIRS, [('"Why?"', '"Warum?"'), ("a", "b")], [('"a', "„b"), ('c"', "d“")]]
)
def test_quotes_in_plain_tsv_are_text(read, pairs):
    assert read(format_plain_tsv(pairs)) == pairs


def test_random_tables_round_trip(read):
    rng = random.Random(1)
    for delimiter in ",;\t" * 30:
        pairs = [
            tuple("a" + "".join(rng.choices('b,;"', k=rng.randint(0, 4))) for _ in range(2))
            for _ in range(20)
        ]
        assert read(format_table(pairs, delimiter), "a.csv") == pairs


@pytest.mark.parametrize(
    "header",
    [
        ("en", "de"),
        ("EN", "DE"),
        ("eng", "deu"),
        ("en-US", "de_DE"),
        ("English", "German"),
        ("Englisch", "Deutsch"),
        ("English sentence", "text_de"),
        ("Source (English)", "German (Germany)"),
        ("source", "target"),
        ("Original", "Translation"),
    ],
)
def test_a_header_chooses_the_columns(read, header):
    assert read(format_plain_tsv([header, *PAIRS])) == PAIRS
    rows = [("a note", target, source) for source, target in [header, *PAIRS]]
    assert read("My corpus\n\n" + format_plain_tsv(rows)) == PAIRS


def test_a_header_with_two_variants_of_a_language(read):
    content = "pt-PT\tpt-BR\ncomboio\ttrem\n"
    assert read(content, languages=("pt-BR", "pt-PT")) == [("trem", "comboio")]


def test_a_first_pair_that_resembles_a_header_is_data(read):
    for first_pair in ("English", "Englisch"), ("Hi", "Hallo"), ("No", "Ne"):
        assert read(format_plain_tsv([first_pair, *PAIRS])) == [first_pair, *PAIRS]


@pytest.mark.parametrize(
    "make_row",
    [
        lambda index, source, target: (index, source, target),
        lambda index, source, target: (f"s{index}", source, 90 + index, target),
        lambda index, source, target: ("news", source, target, 0.5 + index),
        lambda index, source, target: (source, target, f"CC-BY 2.0 Attribution: #{index} (CM)"),
        lambda index, source, target: (source, target, "check this" * (index == 0), ""),
    ],
    ids=["number", "ids", "domain", "attribution", "note"],
)
def test_extra_columns_are_ignored(read, make_row):
    pairs = PAIRS * 2
    assert read(format_plain_tsv(make_row(i, *pair) for i, pair in enumerate(pairs))) == pairs


def test_a_label_above_numbers_marks_an_unknown_header(read):
    rows = [("Nr.", "Satz", "Übersetzung"), *((i, *pair) for i, pair in enumerate(PAIRS))]
    assert read(format_plain_tsv(rows)) == PAIRS


def test_without_a_header_the_languages_are_identified(read):
    pairs = [
        (f"We have {n} children at home.", f"Wir haben {n} Kinder zu Hause.") for n in range(20)
    ]
    content = format_plain_tsv(pairs)
    assert read(content) == read(content, languages=("hsb", "de")) == pairs
    assert read(content, languages=("de-AT", "eng")) == [pair[::-1] for pair in pairs]
    assert read(content, languages=("de", "en"), columns=("1", "2")) == pairs
    with pytest.raises(
        InputError, match="column 2 looks like the source, de; give `--columns 2 1`"
    ):
        read(content, languages=("de", "hsb"))


def test_explicit_columns(read):
    content = "x y\tone\ttwo\na\tb\tc\n"
    assert read(content, columns=("3", "1")) == [("two", "x y"), ("c", "a")]
    assert read(content, columns=("TWO", "one")) == [("c", "b")]
    assert read("en\tde\na\tb\n", columns=("2", "1")) == [("b", "a")]


def test_missing_cells_are_empty_sentences(read):
    assert read("a\tb\nc\n\n\td\n\t\n\n") == [("a", "b"), ("c", ""), ("", ""), ("", "d")]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("Just text.\nMore text.\n", "a.tsv", "no row has two columns"),
        ("", "a.csv", "no row has two columns"),
        ("a,b\n", "a.tsv", "no row has two columns"),
        ("en\tde\n", "a.tsv", "no row has both"),
        ("a\tb\nc\td\ne\tf\tg\n", "a.tsv", "line 3: found 3 columns, but other rows have 2"),
        ("a,b,c\nd,e\nf,g\n", "a.csv", "line 1: found 3 columns, but other rows have 2"),
        ("en,de\nYes, I do,Ja\nNo, sir,Nein\n", "a.csv", "line 2: found 3 columns"),
        ('a,b\n"c,d\ne,f\n', "a.csv", "line 2: a quoted cell is not closed"),
        ("the cat\tle chat\tdie Katze\na dog\tun chien\tein Hund\n", "a.tsv", "--columns"),
        ("1\tthe cat\n2\ta dog\n", "a.tsv", "--columns"),
        ("English\tFrench\nthe cat\tle chat\n", "a.tsv", "names 'French', but no column for de"),
        ("", "a.xlsx", "CSV UTF-8"),
        ("", "a.conllu", "one language"),
    ],
)
def test_invalid_and_ambiguous_tables(read, content, name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(content, name)
