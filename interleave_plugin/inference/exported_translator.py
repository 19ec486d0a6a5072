"""Translates raw text with a directory from `interleave export`, without fairseq."""

from __future__ import annotations

import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from interleave_plugin.corpus.source_encoding import SourceEncoder
from interleave_plugin.corpus.tagging import TaggerOptions
from interleave_plugin.decoding.length_limit import RETRY_SETTINGS, LengthLimit
from interleave_plugin.errors import InputError
from interleave_plugin.inference.pipeline import (
    EncodedSentence,
    TranslationPipeline,
    create_input_lines,
)
from interleave_plugin.inference.results import DecodingReport, Translation
from interleave_plugin.inference.sentence_splitting import SentenceSplitter
from interleave_plugin.io.lines import PathLike
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.side_vocabulary import Vocabulary
from interleave_plugin.vocabulary.special_symbols import EOS, SPECIAL_SYMBOLS

POSITIONS_FILE = "interleave_positions.json"
"""Holds `[max_source_positions, max_target_positions]`."""
_DEFAULT_POSITIONS = 1024
# CTranslate2 takes one length limit per call. Rounding it up lets more sentences share a call.
_LIMIT_MULTIPLE = 16


class ExportedTranslator:
    """`tagger` and `split_sentences` are as in `Translator`.

    `settings` are passed to `ctranslate2.Translator`.
    """

    def __init__(
        self,
        directory: PathLike,
        tagger: TaggerOptions | None = None,
        *,
        split_sentences: str = "auto",
        **settings: Any,
    ) -> None:
        import ctranslate2

        if (manifest := Manifest.from_directory(directory)) is None:
            raise InputError(f"{directory}: does not come from `interleave export`")
        self.engine = ctranslate2.Translator(os.fspath(directory), **settings)
        positions_path = Path(directory, POSITIONS_FILE)
        max_source_positions = self.max_target_positions = _DEFAULT_POSITIONS
        if positions_path.exists():
            max_source_positions, self.max_target_positions = json.loads(positions_path.read_text())
        tagger = tagger or TaggerOptions()
        tagger = dataclasses.replace(tagger, cpu=tagger.cpu or self.engine.device == "cpu")
        self.pipeline = TranslationPipeline(
            SourceEncoder(manifest, False, tagger),
            SentenceSplitter(manifest, split_sentences),
            max_source_positions,
        )
        self.vocabulary = Vocabulary.from_manifest(manifest, manifest.target_tags)
        self.length_limit = LengthLimit.from_manifest(manifest)

    @property
    def report(self) -> DecodingReport:
        """The outputs of the latest call that reached the limit, were retried or were split."""
        return self.pipeline.report

    def translate(
        self, lines: str | Iterable[str], beam: int = 5, batch_size: int = 64
    ) -> str | list[str]:
        """Return one output for each of `lines`; for a single string, a single string."""
        if isinstance(lines, str):
            return self.translate([lines], beam, batch_size)[0]
        decode = partial(self._decode_sentences, beam=beam, batch_size=batch_size)
        results = self.pipeline.translate_lines(create_input_lines(lines), decode)
        return [result.translations[0].text for result in results]

    def _decode_sentences(
        self, sentences: list[EncodedSentence], beam: int, batch_size: int
    ) -> list[list[Translation]]:
        symbols = self.vocabulary.symbols
        sources = [[symbols[token] for token in each.tokens[:-1]] for each in sentences]
        outputs = self._search(sources, beam, batch_size, no_repeat_ngram_size=0)
        for size, beam_factor in RETRY_SETTINGS:
            indices = [index for index, output in enumerate(outputs) if output.at_length_limit]
            # CTranslate2's n-grams include the tags.
            token_count = size * (2 if self.vocabulary.tags else 1)
            retries = self._search(
                [sources[i] for i in indices], beam * beam_factor, batch_size, token_count
            )
            for index, retry in zip(indices, retries):
                if not retry.at_length_limit:
                    outputs[index] = retry._replace(is_retry=True)
        return [[output] for output in outputs]

    def _search(
        self, sources: list[list[str]], beam: int, batch_size: int, no_repeat_ngram_size: int
    ) -> list[Translation]:
        """Return for each source the best hypothesis that ended by itself, or else the best."""
        indices_by_limit = defaultdict(list)
        for index, source in enumerate(sources):
            if source:
                limit = self.length_limit.compute_max_length(len(source))
                limit = -(-limit // _LIMIT_MULTIPLE) * _LIMIT_MULTIPLE
                indices_by_limit[min(limit, self.max_target_positions - 1)].append(index)
        futures: dict[int, Any] = {}
        for limit, indices in indices_by_limit.items():
            results = self.engine.translate_batch(
                [sources[index] for index in indices],
                asynchronous=True,
                beam_size=beam,
                num_hypotheses=beam,
                max_batch_size=batch_size,
                max_input_length=0,
                max_decoding_length=limit,
                no_repeat_ngram_size=no_repeat_ngram_size,
                return_scores=True,
                return_end_token=True,
            )
            futures.update(zip(indices, results))
        return [
            self._select_output(futures[index].result()) if source else Translation("", 0.0)
            for index, source in enumerate(sources)
        ]

    def _select_output(self, result: Any) -> Translation:
        eos = SPECIAL_SYMBOLS[EOS]
        symbols, score = min(zip(result.hypotheses, result.scores), key=lambda x: x[0][-1] != eos)
        has_ended = symbols[-1] == eos
        text = self.vocabulary.join(symbols[:-1] if has_ended else symbols)
        return Translation(text, score, at_length_limit=not has_ended)
