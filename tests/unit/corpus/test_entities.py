"""Entity files in the layouts that corpora use."""

import gzip

import pytest
from support.paths import PUBLIC_DATA

from interleave_plugin.corpus.formats.conllu import format_conllu
from interleave_plugin.corpus.formats.entities import read_entities, to_iob2
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.word import Word

EXPECTED = [
    [("1", "O"), ("New", "B-LOC"), ("York", "I-LOC"), ("Rom", "B-LOC")],
    [("#", "O"), ("Jörg", "B-PER"), ("#", "O")],
]
LAYOUTS = {
    "germeval": "#\tsource\t[2010-07-04]\t\n1\t1\tO\tO\n2\tNew\tB-LOC\tO\n3\tYork\tI-LOC\tB-LOC\n"
    "4\tRom\tB-LOC\tO\t\n\n#\tsource\t[2010]\n1\t#\tO\tO\n2\tJörg\tB-PER\tO\n3\t#\tO\tO\n\n",
    "universal ner": "# newdoc\n# text = 1 New York Rom\n1\t1\tO\t-\t-\n2\tNew\tB-LOC\t-\tx\n"
    "3\tYork\tI-LOC\t-\tx\n4\tRom\tB-LOC\t-\tx\n\n1\t#\tO\t-\t-\n2\tJörg\tB-PER\t-\t-\n3\t#\tO\t-\t-\n",
    "conll-2003": "-DOCSTART- -X- -X- O\n\n1 CD I-NP O\nNew NNP I-NP I-LOC\nYork NNP I-NP I-LOC\n"
    "Rom NNP I-NP B-LOC\n\n-DOCSTART- -X- O O\n\n# # O O\nJörg NNP I-NP I-PER\n# # O O\n",
    "two columns": "1\tO\nNew\tB-LOC\nYork\tI-LOC\nRom\tB-LOC\n\n#\tO\nJörg\tB-PER\n#\tO\n",
    "spaces, iobes": "# a note\n1 O\nNew B-LOC\nYork E-LOC\nRom S-LOC\n\n# O\nJörg S-PER\n# O\n",
}
LAYOUTS["conll-2003 with tabs"] = LAYOUTS["conll-2003"].replace(" ", "\t")


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (tmp_path / "a.tsv").write_bytes(content.encode())
        return list(read_entities(tmp_path / "a.tsv"))

    return write_and_read


def get_labelled_forms(sentences):
    return [[(word.form, word.entity) for word in sentence.words] for sentence in sentences]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_entities(read, layout):
    assert get_labelled_forms(read(LAYOUTS[layout])) == EXPECTED
    assert get_labelled_forms(read("\ufeff" + LAYOUTS[layout].replace("\n", " \r\n"))) == EXPECTED


def test_a_file_may_begin_with_a_hash_as_a_word(read):
    assert get_labelled_forms(read("#\tO\n\n#tbt\tO\n10 000\tO\n")) == [
        [("#", "O")],
        [("#tbt", "O"), ("10 000", "O")],
    ]


def test_a_text_comment_gives_the_spacing(read):
    first, second = read("# text = Hi, Jo!\nHi\tO\n,\tO\nJo\tB-PER\n!\tO\n\nHi\tO\n!\tO\n")
    assert (first.text, second.text, second.line) == ("Hi, Jo!", "Hi !", 7)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("I-A I-A B-A I-B O I-B", "B-A I-A B-A B-B O B-B"),
        ("S-A I-A E-A E-A", "B-A B-A I-A B-A"),
        ("B-A L-A U-A B-work-of-art I-work-of-art", "B-A I-A B-A B-work-of-art I-work-of-art"),
    ],
)
def test_labels_become_iob2(labels, expected):
    assert to_iob2(labels.split()) == expected.split()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tO\nb\n", "line 2: expected a word and its entity label"),
        ("a\tO\nb\tPER\n", "line 2: 'PER' is not an entity label"),
        ("a\tO\n\n#\tPER\n", "line 3: 'PER' is not an entity label"),
        ("a NN I-NP O\nb NN I-NP\n", "line 2: found 3 columns, but the first row has 4"),
        ("a\tO\n\tO\n", "line 2: the word is empty"),
        ("1\ta\tO\n1\tb\tO\n", "line 2: expected word 2, found '1'"),
        ("1\ta\tPER\tO\n2\tb\tO\tO\n", "line 1: 'PER' is not an entity label"),
        ("0 a O\n\n1 b O\n\n0 c O\n", "line 3: expected word 0, found '1'"),
        ("Just some text.\n", "line 1: 'text.' is not an entity label"),
    ],
)
def test_errors_name_the_line(read, content, message):
    with pytest.raises(InputError, match=f"a.tsv, {message}"):
        read(content)


@pytest.mark.parametrize(
    "path",
    sorted([*PUBLIC_DATA.glob("germeval2014/*.gz"), *PUBLIC_DATA.glob("uner/*.gz")]),
    ids=lambda p: p.name,
)
def test_real_corpora_keep_every_word_and_label(path):
    lines = gzip.decompress(path.read_bytes()).decode().split("\n")
    labels = [line.split("\t")[2] for line in lines if line[:1].isdigit()]
    sentences = list(read_entities(path))
    assert len(sentences) == sum(line.startswith("1\t") for line in lines)
    assert [word.entity for sentence in sentences for word in sentence.words] == to_iob2(labels)


@pytest.mark.parametrize(
    "content",
    [
        "0\tBonn\tB-ORG\n1\tAG\tI-ORG\n2\twins\tO\n",
        "0.0\tBonn\tB-ORG\n1.0\tAG\tI-ORG\n2.0\twins\tO\n",
        "7 1 Bonn B-ORG\n7 2 AG I-ORG\n7 3 wins O\n",
        "1\tBonn\tNNP\tB-ORG\n2\tAG\tNNP\tI-ORG\n3\twins\tVBZ\tO\n",
        "Bonn\tB-ORG\tB-LOC\nAG\tI-ORG\tO\nwins\tO\tO\n",
        "Bonn\tB-LOC\tB-ORG\nAG\tO\tI-ORG\nwins\tO\tO\n",
        "Bonn NNP B-ORG B-NP\nAG NNP I-ORG I-NP\nwins VBZ O B-VP\n",
        "# global.columns = FORM _ NER\nBonn B-LOC B-ORG\nAG I-LOC I-ORG\nwins O O\n",
    ],
    ids=[
        "from-0",
        "floats",
        "two-indices",
        "pos",
        "nested",
        "inner-first",
        "chunks-last",
        "declared",
    ],
)
def test_the_word_and_the_outer_entity_columns_are_found(read, content):
    assert get_labelled_forms(read(content)) == [
        [("Bonn", "B-ORG"), ("AG", "I-ORG"), ("wins", "O")]
    ]


def test_a_first_word_that_is_a_number_is_no_index(read):
    assert get_labelled_forms(read("1 CD O\ncat NN O\n")) == [[("1", "O"), ("cat", "O")]]


def test_ambiguous_columns_are_an_error_that_says_how_to_choose(read):
    with pytest.raises(InputError, match=r"columns 2 and 3 .* `# global.columns = FORM NER _`"):
        read("Bonn B-LOC B-ORG\nwins O O\n")


@pytest.mark.parametrize(
    "content", ["B-NP B-ORG NNP EU\nB-VP O VBZ rejects\n", "PROPN B-ORG EU\nVERB O rejects\n"]
)
def test_labels_are_not_read_as_words(read, content):
    with pytest.raises(InputError, match="column 1 holds labels, where the words are expected"):
        read(content)
    declaration = f"# global.columns = _ NER {'_ ' * ('NNP' in content)}FORM\n"
    assert get_labelled_forms(read(declaration + content)) == [[("EU", "B-ORG"), ("rejects", "O")]]


def test_entities_round_trip_through_conllu(tmp_path):
    words = [Word("Jo", entity="B-PER", space_after=False), Word("!", entity="O")]
    path = tmp_path / "a.conllu"
    path.write_text(format_conllu(Sentence.from_words(words), 1))
    assert "\tNER=B-PER|SpaceAfter=No\n" in path.read_text()
    assert [sentence.words for sentence in read_entities(path)] == [words]
    path.write_text(format_conllu(Sentence.from_words([Word("Jo")]), 1))
    with pytest.raises(InputError, match="has no entity labels"):
        list(read_entities(path))
