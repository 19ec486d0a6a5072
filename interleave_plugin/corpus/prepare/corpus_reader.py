"""Reads one side of a corpus for `prepare`, and tags it if it is plain text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from interleave_plugin.corpus.prepare.inputs import InputSide, ParallelInputs
from interleave_plugin.corpus.prepare_options import PrepareOptions
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging import (
    Tagger,
    load_tagger,
    load_tokenizer,
    resolve_options,
    validate_tagger_input,
)
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, make_line_error
from interleave_plugin.vocabulary.manifest import Manifest
from interleave_plugin.vocabulary.tags import (
    LABEL_SETS,
    NO_TAGS,
    TAG_SCHEMES,
    UNTAGGED_SCHEME,
    LemmaScheme,
    TagScheme,
)
from interleave_plugin.vocabulary.word import UNSET, Word

_SIDE_NAMES = ("source", "target")


@dataclass(frozen=True)
class CorpusReader:
    name: str
    """`source`, `target` or the name of a label set."""
    scheme: TagScheme
    inputs: Mapping[str, Sequence[InputSide]]
    """The inputs of each split, in order."""
    load_tagger: Callable[[], Tagger]
    needs_tokenized_text: bool = False
    dry_run: bool = False

    @property
    def needs_tagger(self) -> bool:
        return any(map(self._lacks_tags, self.inputs))

    def read(self, side: InputSide) -> Iterable[Sentence]:
        """Return the sentences of `side`, with words if the scheme needs them."""
        sentences = side.read()
        # Text that is already segmented would be tagged, or segmented again, piece by piece.
        if self.dry_run or (self.needs_tokenized_text and not self.scheme.has_tags):
            return validate_tagger_input(sentences, side.path)
        if not self.scheme.has_tags:
            return sentences
        if not side.has_words:
            sentences = self._annotate(sentences, side)
        elif self.needs_tokenized_text:
            sentences = _require_tokenized_text(sentences, side.path)
        if side.has_words and self.scheme.needs_pos:
            error = make_missing_pos_error(side.path, self.scheme)
            sentences = _require_column(sentences, lambda x: self.scheme.get_tag(x).pos, error)
        if isinstance(self.scheme, LemmaScheme):
            error = _make_missing_lemma_error(side)
            sentences = _require_column(sentences, lambda word: word.lemma, error)
        return sentences

    def make_dry_run(self, split: str) -> CorpusReader:
        """Return a reader that raises the same input errors on `split`, but loads no tagger."""
        if not self._lacks_tags(split):
            return self
        return replace(self, scheme=UNTAGGED_SCHEME, dry_run=True)

    def _annotate(self, sentences: Iterable[Sentence], side: InputSide) -> Iterator[Sentence]:
        tagger = self.load_tagger()
        sentence_count = 0
        for sentence in tagger.annotate(sentences, side.path):
            sentence_count += 1
            yield sentence
        if sentence_count:
            side.tagger_counts[tagger.record] = sentence_count

    def _lacks_tags(self, split: str) -> bool:
        return self.scheme.has_tags and not all(side.has_words for side in self.inputs[split])


def create_readers(
    options: PrepareOptions,
    inputs: ParallelInputs,
    is_pretokenized: bool,
    base_manifest: Manifest | None,
) -> list[list[CorpusReader]]:
    """Return the two readers of the parallel corpus, then one for each labelled corpus.

    `is_pretokenized` says that the subword model needs words that are the text's tokens.
    `base_manifest`, that of `--like`, supplies the default tagger of each side.
    """
    languages = (str(options.source_lang), str(options.target_lang))
    models = (options.source_model, options.target_model)
    records = (
        (base_manifest.source_tagger, base_manifest.target_tagger)
        if base_manifest
        else (None, None)
    )
    pretokenized = is_pretokenized or options.tagger.pretokenized

    @cache
    def load(side_index: int, needs_pos: bool) -> Tagger:
        model = models[side_index] or options.tagger.model
        tagger_options = replace(options.tagger, model=model, pretokenized=pretokenized)
        tagger_options = resolve_options(tagger_options, records[side_index])
        return (load_tagger if needs_pos else load_tokenizer)(languages[side_index], tagger_options)

    parallel, labelled = [], []
    for index, scheme_name in enumerate((options.source_tags, options.target_tags)):
        scheme = TAG_SCHEMES[scheme_name or NO_TAGS]
        sides = {
            split: [corpus[index] for corpus in corpora] for split, corpora in inputs.splits.items()
        }
        load_side = partial(load, index, scheme.needs_pos)
        parallel.append(CorpusReader(_SIDE_NAMES[index], scheme, sides, load_side, is_pretokenized))
    for name, paths in options.aux.items():
        sides = {
            split: [InputSide.from_labelled_path(path, LABEL_SETS[name])]
            for split, path in zip(("train", "valid", "test"), paths)
        }
        # Labelled corpora are in the source language.
        labelled.append(CorpusReader(name, LABEL_SETS[name], sides, partial(load, 0, True)))
    tagging_readers = [reader for reader in parallel + labelled if reader.needs_tagger]
    _reject_unused_flags(options, tagging_readers, pretokenized)
    return [parallel, *([reader] for reader in labelled)]


def make_missing_pos_error(path: PathLike, scheme: TagScheme) -> InputError:
    """Return the error for a file that lacks the column which `scheme` needs."""
    return InputError(f"{path}: has no POS tags: its {scheme.column} column is _ throughout")


def _make_missing_lemma_error(side: InputSide) -> InputError:
    cause = "its LEMMA column is _ throughout" if side.has_words else "its tagger predicts none"
    return InputError(f"{side.path}: has no lemmas: {cause}; use the tag scheme msd")


def _reject_unused_flags(
    options: PrepareOptions, tagging_readers: Sequence[CorpusReader], pretokenized: bool
) -> None:
    side_models = {"source": options.source_model, "target": options.target_model}
    given_flags = options.tagger.given_flags
    given_flags += [f"--{side}-model" for side, model in side_models.items() if model is not None]
    used_flags = {"--pretokenized"} if tagging_readers else set()
    for reader in tagging_readers:
        side = "target" if reader.name == "target" else "source"
        # Splitting at spaces needs no model.
        if reader.scheme.needs_pos or not pretokenized:
            used_flags |= {"--tagger", f"--{side}-model" if side_models[side] else "--model"}
    if unused_flags := ", ".join(flag for flag in given_flags if flag not in used_flags):
        reason = (
            "no file is tagged with it"
            if tagging_readers
            else "nothing is tagged here, since every side is CoNLL-U or has no tags"
        )
        raise InputError(f"{unused_flags} would have no effect: {reason}")


def _require_tokenized_text(sentences: Iterable[Sentence], path: PathLike) -> Iterator[Sentence]:
    for sentence in sentences:
        forms = [word.form for word in sentence.words or ()]
        for form, token in zip(forms, sentence.text.split()):
            if form != token:
                message = (
                    f"BPE codes need each word to be one token, but the text has {token!r} and "
                    f"the word is {form!r}; annotate the tokenised text with --pretokenized"
                )
                raise make_line_error(path, sentence.line, message)
        yield sentence


def _require_column(
    sentences: Iterable[Sentence], get_value: Callable[[Word], str], error: InputError
) -> Iterator[Sentence]:
    """Yield `sentences`, then raise `error` if they have words and none of these has a value."""
    has_words = has_value = False
    for sentence in sentences:
        if sentence.words and not has_value:
            has_words = True
            has_value = any(get_value(word) != UNSET for word in sentence.words)
        yield sentence
    if has_words and not has_value:
        raise error
