"""Text and CoNLL-U as users save them."""

import bz2
import gzip
import io
import lzma
import sys
import unicodedata

import conllu
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.paths import PUBLIC_DATA
from support.prepared_files import format_row

from interleave_plugin.corpus.formats.conllu import format_conllu
from interleave_plugin.corpus.formats.readers import is_conllu, read_sentences
from interleave_plugin.corpus.sentence import Sentence, apply_text_spacing, clean_text
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import open_atomic
from interleave_plugin.vocabulary.word import Word

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
characters = st.characters(codec="utf-8", exclude_characters="\0\n\ufeff")


TEXT = "Die Bären gehen.\n\nEr ging. Sie blieb.\n"
TREEBANK = (
    "# text = Geh zum Bären.\n"
    + format_row(1, "Geh", "VERB")
    + format_row("2-3", "zum", "_")
    + format_row(2, "zu", "ADP", "Case=Dat", lemma="zu")
    + format_row(3, "dem", "DET", "Case=Acc|Gender=Masc", lemma="der")
    + format_row(4, "Bären", "NOUN", "Case=Dat|Number=Sing", "SpaceAfter=No")
    + format_row(5, ".", "PUNCT")
    + "\n# text = Ja\n"
    + format_row(1, "Ja", "INTJ")
    + "\n"
)
VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "no final newline": lambda text: text.rstrip("\n"),
    "nfd": lambda text: unicodedata.normalize("NFD", text),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="corpus.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_sentences(path))

    return write_and_read


def strip_line_numbers(sentences):
    return [sentence[:2] for sentence in sentences]


def test_each_line_is_a_sentence(read):
    assert read(TEXT) == [
        Sentence("Die Bären gehen.", None, 1),
        Sentence("", None, 2),
        Sentence("Er ging. Sie blieb.", None, 3),
    ]
    assert read("") == read("", "empty.conllu") == []


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("content", "name"), [(TEXT, "a.de"), (TREEBANK, "a.conllu")], ids=["text", "conllu"]
)
def test_variants_read_like_the_clean_file(read, variant, content, name):
    assert read(VARIANTS[variant](content), name) == read(content, name)


def test_gzip_and_unusual_paths(read):
    assert read(gzip.compress(TEXT.encode()), "größer, neu.de.gz") == read(TEXT)
    assert read(gzip.compress(TREEBANK.encode()), "A.CONLLU.GZ") == read(TREEBANK, "a.conllu")


def test_standard_input(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode()), "ascii"))
    assert list(read_sentences("-")) == read(TEXT)


@pytest.mark.parametrize("character", ["\u2028", "\u2029", "\x85", "\f", "\v", "\r", "\t", "\x1c"])
def test_only_a_line_feed_ends_a_line(read, character):
    assert [sentence.text for sentence in read(f"a{character}b\nc\n")] == ["a b", "c"]


@pytest.mark.parametrize(
    "line",
    ["Wie geht´s bei ½ m² in Łódź 🙂", "a|b <NOUN> </s> <unk> @@ #1 ▁ &amp;", "ja " * 299 + "ja"],
    ids=["signs", "markers", "long"],
)
def test_text_is_unchanged(read, line):
    assert [sentence.text for sentence in read(line)] == [line]


@pytest.mark.parametrize("name", ["a.de", "a.conllu"])
@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le", "utf-16-be"])
def test_other_encodings_are_rejected(read, encoding, name):
    with pytest.raises(InputError, match=rf"{name}, line 1: .*UTF-8 is needed"):
        read(TREEBANK.encode(encoding), name)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"gut\n" * 5000 + b"B\xe4r\n", "a.de", "a.de, line 5001: not valid UTF-8"),
        ("gut\n" + "x" * 2**20, "a.de", "a.de, line 2: the limit is 100,000 bytes"),
        (gzip.compress(TEXT.encode())[:-6], "a.gz", "a.gz: not a complete gzip file"),
        (TEXT, "a.gz", "a.gz: not a complete gzip file"),
        (TREEBANK, "a.txt", "a.txt, line 2: this is CoNLL-U"),
        (TEXT, "a.conllu", "a.conllu, line 1: CoNLL-U needs 10 tab-separated columns, found 1"),
        (format_row(1, "a") + format_row(2, "b")[:-3], "a.conllu", "a.conllu, line 2: .* found 9"),
        (format_row(1, "a") + format_row(1, "b"), "a.conllu", "line 2: expected word 2, found '1'"),
        (format_row(1, "a") + format_row(3, "b"), "a.conllu", "line 2: expected word 2, found '3'"),
        (format_row("1-2", "im") + format_row(1, "in"), "a.conllu", "line 1: the range 1-2 lacks"),
        (TREEBANK.replace("\n", "\r"), "a.conllu", "line 1: lines end in a carriage return"),
        (format_row(1, " "), "a.conllu", "line 1: the word's form is empty"),
        ("\n" + format_row(1, "a") * 20_001, "a.conllu", "line 2: the limit is 20,000 rows"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and "\n" not in value else "",
)
def test_errors_name_the_file_and_line(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_missing_files_and_directories_are_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.de: No such file"):
        list(read_sentences(tmp_path / "absent.de"))
    with pytest.raises(InputError, match="Is a directory"):
        list(read_sentences(tmp_path))


def test_a_multi_word_token_is_one_word(read):
    first, second = read(TREEBANK, "a.conllu")
    assert (first.text, first.line, second.line) == ("Geh zum Bären.", 1, 9)
    assert first.words[1] == Word("zum", "zu+der", "ADP+DET", "_", "Case=Dat|Gender=Masc")
    assert len(first.words) == 4


def test_unusual_rows(read):
    rows = format_row("0.1", "ghost") + format_row(
        1, "10 000", features="Number[psor]=Sing|Number=Plur"
    )
    rows += format_row("1.1", "ghost") + format_row(2, "_") + format_row(3, "#")
    (sentence,) = read(rows, "a.conllu")
    assert [word.form for word in sentence.words] == ["10 000", "_", "#"]
    assert sentence.words[0].features == "Number=Plur|Number[psor]=Sing"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# text = Geh zum Bären.\n", ""),
        ("\n\n", "\n\n\n \n"),
        ("Case=Dat|Number=Sing", "Number=Sing|Case=Dat"),
        ("Case=Dat|Number=Sing", "Case=Dat|Reading=クマ|Number=Sing"),
        ("INTJ\t_\t_", "INTJ\t_\tReading=ハイ"),
        ("SpaceAfter=No", "_"),
        ("# text = Ja", "# text_en = Yes\n#text=Ja"),
    ],
)
def test_variants_of_a_treebank(read, old, new):
    changed = read(TREEBANK.replace(old, new), "a.conllu")
    assert strip_line_numbers(changed) == strip_line_numbers(read(TREEBANK, "a.conllu"))


def test_space_after_is_a_whole_attribute(read):
    rows = format_row(1, "a", misc="CorrectSpaceAfter=No") + format_row(
        2, "b", misc="X=1|SpaceAfter=No"
    )
    assert read(rows + format_row(3, "c"), "a.conllu")[0].text == "a bc"


def test_comments_alone_are_an_empty_sentence(read):
    sentences = read(format_row(1, "a") + "\n# sent_id = 2\n\n" + format_row(1, "b"), "a.conllu")
    assert [(s.text, len(s.words)) for s in sentences] == [("a", 1), ("", 0), ("b", 1)]


def test_a_text_that_does_not_match_the_forms_changes_no_word():
    words = [Word("a"), Word("b")]
    assert apply_text_spacing("ab c", words) == apply_text_spacing("ax", words) == words


@seeded
@given(st.lists(st.text(characters, max_size=20), max_size=5))
def test_any_lines_keep_their_order_and_characters(tmp_path_factory, lines):
    lines = ["first", *lines]
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes("".join(line + "\n" for line in lines).encode())
    expected = [unicodedata.normalize("NFC", line).split() for line in lines]
    assert [
        sentence.text.split(" ") if sentence.text else [] for sentence in read_sentences(path)
    ] == expected


labels = st.text(characters, min_size=1, max_size=6).map(clean_text).filter(bool)
words = st.builds(Word, labels, labels, labels, labels, st.just("A=b"), st.booleans(), st.just("_"))


@seeded
@given(st.lists(st.lists(words, max_size=4), max_size=3))
def test_any_words_round_trip_through_conllu(tmp_path_factory, word_lists):
    path = tmp_path_factory.getbasetemp() / "any.conllu"
    sentences = [Sentence.from_words(words) for words in word_lists]
    path.write_bytes("".join(format_conllu(s, i) for i, s in enumerate(sentences)).encode())
    assert strip_line_numbers(read_sentences(path)) == strip_line_numbers(sentences)


def iterate_surface_tokens(tokens):
    """Form and POS of each word, according to the `conllu` package."""
    upos = {token["id"]: token["upos"] for token in tokens}
    covered = 0
    for token in tokens:
        index = token["id"]
        first, kind, last = (index, "-", index) if isinstance(index, int) else index
        if kind == "-" and first > covered:
            yield clean_text(token["form"]), "+".join(upos[i] for i in range(first, last + 1))
            covered = last


@pytest.mark.parametrize(
    "path",
    sorted([*PUBLIC_DATA.glob("ud/*.gz"), *PUBLIC_DATA.glob("conllu-valid/*.conllu")]),
    ids=lambda path: path.name,
)
def test_real_treebanks_agree_with_the_conllu_package(path):
    actual = list(read_sentences(path))
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as stream:
        expected = list(conllu.parse_incr(stream, fields=["id", "form", "lemma", "upos"]))
    assert len(actual) == len(expected)
    for sentence, tokens in zip(actual, expected):
        assert [(word.form, word.upos) for word in sentence.words] == list(
            iterate_surface_tokens(tokens)
        )
        assert sentence.text == clean_text(tokens.metadata["text"])


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files_are_read_and_written(read, tmp_path, suffix, module):
    compressed = module.compress(TREEBANK.encode())
    assert read(compressed, f"a.conllu.{suffix}") == read(TREEBANK, "a.conllu")
    for damaged in compressed[:-6], TREEBANK:
        with pytest.raises(InputError, match=f"a.conllu.{suffix}: not a complete"):
            read(damaged, f"a.conllu.{suffix}")
    with open_atomic(tmp_path / f"out.{suffix}") as stream:
        stream.write(TEXT)
    assert module.decompress((tmp_path / f"out.{suffix}").read_bytes()) == TEXT.encode()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (TREEBANK, "a.conllu"),
        (
            "\ufeff\n# a comment\n"
            + format_row("1-2", "im")
            + format_row(1, "in")
            + format_row(2, "dem"),
            "a.conllu",
        ),
        ("#tbt\n\n1\tone\n", "a.txt"),
        ("", "a.txt"),
    ],
    ids=["conllu", "range-first", "text", "empty"],
)
def test_the_format_of_standard_input_is_detected(read, monkeypatch, content, name):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert is_conllu("-") == is_conllu(name)
    assert list(read_sentences("-")) == read(content, name)
    assert is_conllu("-") == is_conllu(name)


@pytest.mark.parametrize(
    "content", ["a\rb\rc", "a\rb\rc\n", "a\rb\r\n\n", "a b\r" * 30_000], ids=len
)
def test_carriage_returns_as_the_only_line_ends_are_rejected(read, content):
    with pytest.raises(InputError, match="line 1: lines end in a carriage return"):
        read(content)


@pytest.mark.parametrize(
    ("name", "columns", "row"),
    [
        ("a.conllup", "ID FORM UPOS HEAD DEPREL MISC", "1 cat NOUN 0 root _"),
        ("a.conllu", "UPOS FORM", "NOUN cat"),
        (
            "a.cupt",
            "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC PARSEME:MWE",
            "1 cat _ NOUN _ _ 0 root _ _ *",
        ),
    ],
)
@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_conllu_plus_is_read_by_its_columns(read, name, columns, row, separator):
    content = f"# global.columns = {columns}{separator}" + (row.replace(" ", "\t") + "\n\n") * 2
    assert [s.words for s in read(content, name)] == [[Word("cat", upos="NOUN")]] * 2
    with pytest.raises(InputError, match="line 1: this is CoNLL-U Plus"):
        read(content)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("1\tcat" + "\t_" * 12, "a.txt", "this is CoNLL-2009"),
        ("1\tcat" + "\t_" * 12, "a.conllu", "if this is CoNLL-2009"),
        ("1\tcat" + "\t_" * 9, "a.cupt", "global.columns"),
        ("1\tcat" + "\t_" * 4, "a.txt", "this is a column format"),
        ("1 cat" + " _" * 8, "a.txt", "CoNLL-U with spaces"),
        ("A DET\ncat NOUN\n\nGo VERB\n", "a.txt", "line 4: this is a column file"),
        ("In\tO\nNew\tB-LOC\nYork\tI-LOC\n", "a.txt", "line 3: this is a column file"),
    ],
)
def test_other_column_formats_are_rejected_by_name(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)
