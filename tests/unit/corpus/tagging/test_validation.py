"""Which plain text and language codes a tagger accepts."""

import pytest

from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging.languages import get_primary_language, list_lookup_codes
from interleave_plugin.corpus.tagging.validation import validate_tagger_input
from interleave_plugin.errors import InputError


def validate_lines(lines):
    sentences = (Sentence(text, None, number) for number, text in enumerate(lines, 1))
    return [sentence.text for sentence in validate_tagger_input(sentences, "in.de")]


@pytest.mark.parametrize(
    ("lines", "line_number"),
    [
        (["Der Hu@@ nd bellt ."], 1),
        (["▁Der ▁Hu nd ▁bell t ."], 1),
        (["", "▁ 1 ▁Hund"], 2),
        ([*["Ja ."] * 4, "Der Hu@@ nd ."] * 20, 5),
    ],
)
def test_subword_segmented_text_is_rejected(lines, line_number):
    with pytest.raises(InputError, match=f"in.de, line {line_number}: .* segmented into subwords"):
        validate_lines(lines)


@pytest.mark.parametrize(
    "lines",
    [
        ["a|b <NOUN> </s> <unk> @@ #1 ▁ &amp;"] * 5,
        ["@@ -1,3 +1,4 @@ def main", "▁▂▃ ist ein Diagramm"],
        ["BPE schreibt Hu@@ nd.", *["Der Hund bellt."] * 50] * 4,
    ],
)
def test_incidental_markers_are_text(lines):
    assert validate_lines(lines) == lines


@pytest.mark.parametrize(
    ("code", "primary", "lookup_codes"),
    [
        ("pt-BR", "pt", ["pt-br", "pt"]),
        ("no", "nb", ["no", "nb"]),
        ("zh", "zh", ["zh-hans", "zh"]),
        ("zh-Hans-HK", "zh", ["zh-hans", "zh"]),
        ("zh-HK", "zh", ["zh-hant"]),
    ],
)
def test_language_codes(code, primary, lookup_codes):
    assert (get_primary_language(code), list_lookup_codes(code)) == (primary, lookup_codes)
