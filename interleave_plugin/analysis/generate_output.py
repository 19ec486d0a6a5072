"""Parsing of the raw output of `fairseq-generate` and `fairseq-interactive`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from interleave_plugin.analysis.residual_markup import remove_markup
from interleave_plugin.analysis.systems import Document
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import make_line_error

# The reader has collapsed white space, so spaces separate the fields instead of tabs.
_SCORE = r"-?(?:[0-9]+\.[0-9]+|[0-9.]+e[-+][0-9]+|inf|nan)"
_SCORED_LINE = re.compile(rf"([HD])-([0-9]{{1,9}}) {_SCORE}(?: (.*))?")
_UNSCORED_LINE = re.compile(r"([ST])-([0-9]{1,9})(?: (.*))?")


def is_generate_output(lines: Sequence[Sentence]) -> bool:
    """Whether `lines` are fairseq's output. One line like `H-1 2.5 million visas` is not enough."""
    prefixes = [match[1] for line in lines if (match := _SCORED_LINE.fullmatch(line.text))]
    if len(set(prefixes)) == 2:
        return True
    unscored_count = sum(bool(_UNSCORED_LINE.fullmatch(line.text)) for line in lines)
    return len(prefixes) > len(lines) / 2 or len(prefixes) + unscored_count == len(lines) > 1


def extract_sentences(output: Document, prefix: str) -> Document:
    """Return the first line with `prefix` (S, T or D) of each sentence id, sorted by id."""
    sentences_by_id = _collect_first_lines(output, prefix)
    if not sentences_by_id and prefix == "D":
        # The file is the result of `grep ^H`.
        prefix, sentences_by_id = "H", _collect_first_lines(output, "H")
    if not sentences_by_id:
        raise InputError(f"{output.origin}: this output of fairseq has no {prefix}- lines")
    sentence_ids = range(len(sentences_by_id))
    for sentence_id in sentence_ids:
        if sentence_id not in sentences_by_id:
            raise InputError(
                f"{output.origin}: has {len(sentence_ids):,} sentences but no "
                f"{prefix}-{sentence_id} line; fairseq skipped that sentence or did not finish"
            )
    document = output._replace(sentences=[sentences_by_id[index] for index in sentence_ids])
    # fairseq prints the source as the model sees it. It is only displayed, never scored.
    return remove_markup(document) if prefix == "S" else document


def _collect_first_lines(output: Document, prefix: str) -> dict[int, Sentence]:
    pattern = _SCORED_LINE if prefix in "HD" else _UNSCORED_LINE
    sentences_by_id: dict[int, Sentence] = {}
    previous_id = None
    for line in output.sentences:
        match = pattern.fullmatch(line.text)
        if not match or match[1] != prefix:
            continue
        sentence_id = int(match[2])
        if sentence_id not in sentences_by_id:
            sentences_by_id[sentence_id] = Sentence(match[3] or "", None, line.line)
        elif sentence_id != previous_id:
            message = f"{prefix}-{sentence_id} is repeated; does the file hold two runs of fairseq?"
            raise make_line_error(output.origin, line.line, message)
        previous_id = sentence_id
    return sentences_by_id
