"""Synthetic German text to CoNLL-U, by looking its words up in the training corpus.

The error classes need lemmas. On real text, `interleave report --lang de` finds them with a tagger.
"""

from __future__ import annotations

import argparse
import re

from interleave_plugin.corpus.formats.conllu import format_conllu
from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.corpus.sentence import apply_text_spacing
from interleave_plugin.vocabulary.word import Word


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank")
    parser.add_argument("text")
    args = parser.parse_args()
    known = {word.form: word for one in read_sentences(args.treebank) for word in one.words or ()}
    for sentence in read_sentences(args.text):
        forms = re.findall(r"\w+|\S", sentence.text)
        words = apply_text_spacing(
            sentence.text, [known.get(form, Word(form, form)) for form in forms]
        )
        print(format_conllu(sentence._replace(words=words), sentence.line), end="")


if __name__ == "__main__":
    main()
