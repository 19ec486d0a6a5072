"""Files with a word and its POS tag in each row."""

import pytest

from interleave_plugin.corpus.formats.pos_columns import is_column_file, read_pos_columns
from interleave_plugin.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.txt"


@pytest.mark.parametrize(
    "content",
    [
        "A DET\ncat NOUN\n\n# SYM\n",
        "# a comment\nA\tDET\r\ncat\tNOUN\r\n\r\n\r\n#\tSYM",
        "1\tA\tDET\n2\tcat\tNOUN\n\n1\t#\tSYM\n",
        "A a DT DET O\ncat cat NN NOUN O\n\n# # SYM SYM O\n",
        "# global.columns = UPOS FORM\nDET A\nNOUN cat\n\nSYM #\n",
    ],
    ids=["spaces", "tabs", "indices", "more-columns", "declared"],
)
def test_every_layout_gives_the_same_tags(path, content):
    path.write_bytes(content.encode())
    assert is_column_file(path)
    tags = [[(word.form, word.upos) for word in s.words] for s in read_pos_columns(path)]
    assert tags == [[("A", "DET"), ("cat", "NOUN")], [("#", "SYM")]]


def test_xpos_is_the_column_that_is_not_upos(path):
    path.write_text("A DET DT\ncat NOUN NN\n")
    [sentence] = read_pos_columns(path, "XPOS")
    assert [word.xpos for word in sentence.words] == ["DT", "NN"]


@pytest.mark.parametrize(
    "content", ["", "Birds sing.\nCats purr.\n", "So I left.\nThe USA is large, I hear.\nOK\n"]
)
def test_plain_text_is_no_column_file(path, content):
    path.write_text(content)
    assert not is_column_file(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A DET\ncat\n", "line 2: expected a word and its POS tag"),
        ("A O\nRome B-LOC\n", "line 2: 'B-LOC' is not a POS tag"),
        ("A DT AT\ncat NN NN1\n", "columns 2 and 3 .* `# global.columns = FORM UPOS _`"),
    ],
)
def test_errors_name_the_cause(path, content, message):
    path.write_text(content)
    with pytest.raises(InputError, match=message):
        list(read_pos_columns(path))
