"""The tokenizer that a multi-task checkpoint uses."""

import pytest
from support.paths import PUBLIC_DATA, needs_public_data

from interleave_plugin.corpus.formats.conllu import read_conllu
from interleave_plugin.corpus.tagging.rule_tokenizer import tokenize_by_rules
from interleave_plugin.corpus.tagging.trained.tokenizer import list_word_spans


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(Don't pay $1,200.50, e.g. at 9:30...)", "( Don't pay $ 1,200.50 , e.g. at 9:30 ... )"),
        (
            "See www.example.org/a?b=1, or a.b@example.org.",
            "See www.example.org/a?b=1 , or a.b@example.org .",
        ),
        ("„Baden-Baden“", "„ Baden - Baden “"),
        ("यह किताब है।", "यह किताब है ।"),
        ("ok👍🏽👍", "ok 👍🏽 👍"),
    ],
)
def test_tokens(text, expected):
    assert [text[start:end] for start, end in tokenize_by_rules(text)] == expected.split()


@needs_public_data
def test_most_tokens_of_a_treebank_are_found():
    sentences = list(read_conllu(PUBLIC_DATA / "ud" / "en_pud-ud-test.conllu.gz"))
    correct = [set(tokenize_by_rules(s.text)) & set(list_word_spans(s.words)) for s in sentences]
    assert sum(map(len, correct)) > 0.98 * sum(len(sentence.words) for sentence in sentences)
