"""Raw text to raw text, from a checkpoint alone."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from interleave_plugin.corpus.formats.readers import is_conllu, read_sentences
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.source_encoding import SourceEncoder
from interleave_plugin.corpus.tagging import TaggerOptions
from interleave_plugin.decoding.constraints.tag_patterns import (
    ForcedTags,
    TagPatternParser,
)
from interleave_plugin.decoding.hypotheses import Hypothesis
from interleave_plugin.decoding.inputs import DecodingInput
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.errors import InputError
from interleave_plugin.inference.labelling import apply_labels
from interleave_plugin.inference.loading import Checkpoints, load_models
from interleave_plugin.inference.pipeline import (
    CHUNK_SIZE,
    EncodedSentence,
    InputLine,
    TranslationPipeline,
    create_input_lines,
)
from interleave_plugin.inference.results import DecodingReport, LineResult, Translation
from interleave_plugin.inference.sentence_splitting import SentenceSplitter
from interleave_plugin.io.lines import STANDARD_STREAM, PathLike, read_lines
from interleave_plugin.names import TRANSLATION
from interleave_plugin.vocabulary.tags import LABEL_SETS

_GPU_CHUNK_SIZE = 5 * CHUNK_SIZE


class Translator:
    """Translates or, with a label set as `task`, labels.

    The arguments are the options of `interleave translate`. `beam` defaults to 5, or to `nbest`
    if that is larger.
    """

    def __init__(
        self,
        checkpoint: Checkpoints,
        beam: int | None = None,
        lenpen: float = 1.0,
        keep_tags: bool = False,
        task: str = TRANSLATION,
        tagger: TaggerOptions | None = None,
        compute_dtype: str = "auto",
        cpu: bool = False,
        *,
        split_sentences: str = "auto",
        nbest: int = 1,
        brevity_penalty: float | None = None,
        no_repeat_ngram_size: int = 0,
        temperature: float = 1.0,
        sampling: bool = False,
        sampling_topk: int = -1,
        sampling_topp: float = -1.0,
        seed: int | None = None,
    ) -> None:
        options = SearchOptions(
            beam=_resolve_beam_size(beam, nbest, sampling),
            nbest=nbest,
            lenpen=lenpen,
            brevity_penalty=brevity_penalty,
            temperature=temperature,
            no_repeat_ngram_size=no_repeat_ngram_size,
            sampling=sampling,
            sampling_topk=sampling_topk,
            sampling_topp=sampling_topp,
            seed=1 if seed is None else seed,
        )
        if seed is not None and not sampling:
            raise InputError("--seed needs --sampling; beam search is deterministic")
        is_labelling = task != TRANSLATION
        if is_labelling and split_sentences == "always":
            raise InputError("--split-sentences is for translation; a line is labelled whole")
        if nbest > 1:
            # Hypotheses that differ only in tags or segmentation count once, so request them all.
            options = dataclasses.replace(options, nbest=options.beam)
        fairseq_task, models = load_models(checkpoint, compute_dtype=compute_dtype, cpu=cpu)
        manifest = fairseq_task.dictionaries.manifest
        assert manifest is not None
        self.generator = fairseq_task.create_generator(models, options, task)
        if keep_tags and (is_labelling or not manifest.target_tags):
            raise InputError("--keep-tags needs a translation model with target tags")
        self.task, self.keep_tags, self.nbest = task, keep_tags, nbest
        tagger = tagger or TaggerOptions()
        tagger = dataclasses.replace(tagger, cpu=cpu or tagger.cpu)
        self.encoder = SourceEncoder(manifest, is_labelling, tagger)
        self.pipeline = TranslationPipeline(
            self.encoder,
            SentenceSplitter(manifest, "never" if is_labelling else split_sentences),
            min(fairseq_task.cfg.max_source_positions, *(m.max_positions()[0] for m in models)),
            sampling,
        )
        self._chunk_size = CHUNK_SIZE if self.generator.device.type == "cpu" else _GPU_CHUNK_SIZE

    @property
    def report(self) -> DecodingReport:
        """The outputs of the latest call that reached a limit, were retried or were split."""
        return self.pipeline.report

    def translate(
        self, lines: str | Iterable[str], force_tags: str | Iterable[str] | None = None
    ) -> str | list[str]:
        """Return the best output for each of `lines`; for a single string, a single string.

        `force_tags` has one string for each line, in the format of `--force-tags`.
        """
        texts = [ranked[0].text for ranked in self.translate_nbest(lines, force_tags)]
        return texts[0] if isinstance(lines, str) else texts

    def translate_nbest(
        self, lines: str | Iterable[str], force_tags: str | Iterable[str] | None = None
    ) -> list[list[Translation]]:
        """As `translate`, but return up to `nbest` scored outputs for each line, the best first."""
        input_lines = create_input_lines([lines] if isinstance(lines, str) else lines)
        if force_tags is not None:
            tag_lines = [force_tags] if isinstance(force_tags, str) else force_tags
            forced_tags = self._tag_parser.parse_lines(enumerate(tag_lines, 1), "force_tags")
            input_lines = _attach_patterns(
                (each.sentence for each in input_lines), forced_tags, "input"
            )
        results = self.pipeline.translate_lines(
            input_lines, self._decode_sentences, chunk_size=self._chunk_size
        )
        return [result.translations for result in results]

    def translate_file(self, path: PathLike, force_tags: PathLike | None = None) -> Iterator[str]:
        """Yield the best output for each sentence of `path`: text, CoNLL-U or `-`.

        `force_tags` is the path of a `--force-tags` file.
        """
        return (result.translations[0].text for result in self.decode_file(path, force_tags))

    def decode_file(
        self, path: PathLike, force_tags: PathLike | None = None
    ) -> Iterator[LineResult]:
        """As `translate_file`, but yield each sentence with all its scored outputs."""
        forced_tags = None
        if force_tags is not None:
            if force_tags == path:
                raise InputError("--force-tags and the input must be different files")
            forced_tags = self._tag_parser.parse_lines(read_lines(force_tags), force_tags)
        uses_tagger = self.encoder.needs_words and not is_conllu(path)
        if not uses_tagger and (flags := self.encoder.options.given_flags):
            raise InputError(f"{', '.join(flags)}: not used, as this input needs no tagger")
        if os.path.isfile(path):
            # Report an error late in the file before any work or output.
            for line in _attach_patterns(read_sentences(path), forced_tags, path):
                if not uses_tagger:
                    self.pipeline.validate_line(line, path)
        is_terminal = path == STANDARD_STREAM and sys.stdin.isatty()
        if uses_tagger and is_terminal:
            self.encoder.tagger.batch_size = self.encoder.tagger.workers = 1
        yield from self.pipeline.translate_lines(
            _attach_patterns(read_sentences(path), forced_tags, path),
            self._decode_sentences,
            path,
            has_words=not uses_tagger,
            chunk_size=1 if is_terminal else self._chunk_size,
        )

    def label_file(self, path: PathLike) -> Iterator[Sentence]:
        """Yield the sentences of `path` with the labels of `task` on their words."""
        if self.task == TRANSLATION:
            raise InputError("CoNLL-U output needs --decode-task; tag translations with `annotate`")
        tags = {tag.label: tag for tag in self.generator.vocabulary.tags.values()}
        for (sentence,), (best, *_) in self.decode_file(path):
            labels = [tags[label] for label in best.text.split()]
            words = apply_labels(sentence.words or (), labels, LABEL_SETS[self.task])
            yield sentence._replace(words=words)

    @cached_property
    def _tag_parser(self) -> TagPatternParser:
        return self.generator.builder.create_tag_parser()

    def _decode_sentences(self, sentences: list[EncodedSentence]) -> list[list[Translation]]:
        inputs = [
            DecodingInput(
                np.array(tokens),
                word_indices=None if word_indices is None else np.array(word_indices),
                tag_pattern=tag_pattern,
            )
            for tokens, word_indices, tag_pattern in sentences
        ]
        return list(map(self._convert_hypotheses, self.generator.search(inputs)))

    def _convert_hypotheses(self, hypotheses: list[Hypothesis]) -> list[Translation]:
        """Return the first `nbest`. Those of beam search have distinct texts; samples need not."""
        translations: list[Translation] = []
        for each in hypotheses:
            text = self._format_tokens(each.tokens.tolist())
            if self.generator.options.sampling or all(text != seen.text for seen in translations):
                flags = each.at_length_limit, each.at_word_limit, each.is_retry
                translations.append(Translation(text, each.score, *flags))
        return translations[: self.nbest]

    def _format_tokens(self, tokens: list[int]) -> str:
        vocabulary = self.generator.vocabulary
        if not self.keep_tags:
            return vocabulary.decode_text(tokens)
        return " ".join(
            f"{vocabulary.symbols[tag]} {form}" for tag, form in vocabulary.decode_words(tokens)
        )


def _resolve_beam_size(beam: int | None, nbest: int, sampling: bool) -> int:
    if sampling and beam not in (None, nbest):
        raise InputError("--beam does not apply to --sampling; --nbest is the number of samples")
    if beam is not None:
        return beam
    return nbest if sampling else max(SearchOptions.beam, nbest)


def _attach_patterns(
    sentences: Iterable[Sentence], forced_tags: ForcedTags | None, path: PathLike
) -> Iterator[InputLine]:
    if forced_tags is None:
        return map(InputLine, sentences)
    return (InputLine(*pair) for pair in forced_tags.pair_with(sentences, path))
