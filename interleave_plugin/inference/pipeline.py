"""From input lines to output lines: sentence splitting, tagging, encoding, decoding, joining.

`Translator` and `ExportedTranslator` share it, and differ only in the decoding function.
"""

from __future__ import annotations

import heapq
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, product, tee
from typing import NamedTuple

from interleave_plugin.corpus.sentence import Sentence, clean_text
from interleave_plugin.corpus.source_encoding import SourceEncoder
from interleave_plugin.decoding.constraints.rules import TagPattern
from interleave_plugin.inference.results import DecodingReport, LineResult, Translation
from interleave_plugin.inference.sentence_splitting import SentenceSplitter, join_sentences
from interleave_plugin.io.lines import PathLike, get_display_name, make_line_error

logger = logging.getLogger(__name__)
CHUNK_SIZE = 4000
"""Lines decoded at once: enough for batches of similar length on every core."""


class InputLine(NamedTuple):
    sentence: Sentence
    tag_pattern: TagPattern | None = None


class EncodedSentence(NamedTuple):
    tokens: list[int]
    """With EOS."""
    word_indices: list[int] | None
    tag_pattern: TagPattern | None


DecodeFunction = Callable[[list[EncodedSentence]], list[list[Translation]]]


@dataclass
class TranslationPipeline:
    """`report` describes the latest call of `translate_lines`."""

    encoder: SourceEncoder
    splitter: SentenceSplitter
    max_source_positions: int
    is_sampling: bool = False
    report: DecodingReport = field(default_factory=DecodingReport)

    def translate_lines(
        self,
        lines: Iterable[InputLine],
        decode: DecodeFunction,
        path: PathLike = "input",
        has_words: bool = False,
        chunk_size: int = CHUNK_SIZE,
    ) -> Iterator[LineResult]:
        """Yield one result for each of `lines`, reading `chunk_size` of them at a time.

        `path` is for messages. Unless `has_words`, the tagger runs if the model needs words.
        """
        self.report, self.encoder.unseen_tag_count = DecodingReport(), 0
        # The tagger reads ahead of the decoder, so each has its own copy of the stream.
        split_lines, tagger_lines = tee((line, self._split_line(line, path)) for line in lines)
        sentences: Iterator[Sentence] = chain.from_iterable(parts for _, parts in tagger_lines)
        if not has_words:
            sentences = self.encoder.add_words(sentences, path)
        while chunk := list(islice(split_lines, chunk_size)):
            groups = [list(islice(sentences, len(parts))) for _, parts in chunk]
            encoded = [
                self._encode_sentence(sentence, line.tag_pattern, path)
                for (line, _), group in zip(chunk, groups)
                for sentence in group
            ]
            outputs = iter(decode(encoded))
            for group in groups:
                result = LineResult(group, self._merge_outputs(list(islice(outputs, len(group)))))
                self.report.add_result(result)
                yield result
        self.report.log_summary()
        if count := self.encoder.unseen_tag_count:
            logger.info("%d source tag(s) that training never saw backed off", count)

    def validate_line(self, line: InputLine, path: PathLike) -> None:
        """Raise the error that translating `line` would. It must need no tagger."""
        is_forced = line.tag_pattern is not None
        for sentence in [line.sentence] if is_forced else self.splitter.split_line(line.sentence):
            self._encode_sentence(sentence, line.tag_pattern, path)

    def _split_line(self, line: InputLine, path: PathLike) -> list[Sentence]:
        sentences = self.splitter.split_line(line.sentence)
        if line.tag_pattern is not None and len(sentences) > 1:
            location = f"{get_display_name(path)}, line {line.sentence.line}"
            logger.warning("%s: not split into sentences, since its tags are forced", location)
            return [line.sentence]
        return sentences

    def _encode_sentence(
        self, sentence: Sentence, tag_pattern: TagPattern | None, path: PathLike
    ) -> EncodedSentence:
        if tag_pattern is not None and not sentence.text:
            raise make_line_error(path, sentence.line, "is empty, but --force-tags has tags for it")
        tokens, word_indices = self.encoder.encode(sentence, path)
        if len(tokens) > (limit := self.max_source_positions):
            message = f"has {len(tokens):,} tokens, and this model's limit is {limit:,}"
            raise make_line_error(path, sentence.line, message)
        return EncodedSentence(tokens, word_indices, tag_pattern)

    def _merge_outputs(self, outputs: list[list[Translation]]) -> list[Translation]:
        """Combine the n-best lists of a line's sentences into one n-best list."""
        if len(outputs) == 1:
            return outputs[0]
        if self.is_sampling:
            return list(map(_join_translations, zip(*outputs)))
        nbest = max(map(len, outputs))
        combinations: list[tuple[Translation, ...]] = [()]
        for ranked in outputs:
            extended = ((*prefix, last) for prefix, last in product(combinations, ranked))
            combinations = heapq.nsmallest(nbest, extended, key=_get_rank_key)
        return list(map(_join_translations, combinations))


def create_input_lines(texts: Iterable[str]) -> Iterator[InputLine]:
    """Clean and number raw `texts`."""
    for line_number, text in enumerate(texts, 1):
        yield InputLine(Sentence(clean_text(text), None, line_number))


def _get_rank_key(parts: Sequence[Translation]) -> tuple[int, int, float]:
    """Rank as the search does: outputs at a limit come last."""
    return (
        sum(part.at_length_limit for part in parts),
        sum(part.at_word_limit for part in parts),
        -sum(part.score for part in parts),
    )


def _join_translations(parts: Sequence[Translation]) -> Translation:
    texts, scores, *flags = zip(*parts)
    return Translation(join_sentences(texts), sum(scores) / len(scores), *map(any, flags))
