"""Text, tables of pairs or CoNLL-U to a fairseq data-bin."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from interleave_plugin.corpus import paths
from interleave_plugin.corpus.prepare.corpus_loader import LoadedSplit, load_split
from interleave_plugin.corpus.prepare.corpus_reader import CorpusReader, create_readers
from interleave_plugin.corpus.prepare.diagnostics import describe_long_sentences, describe_overlap
from interleave_plugin.corpus.prepare.inputs import open_parallel_inputs
from interleave_plugin.corpus.prepare.summary import Summary, build_summary
from interleave_plugin.corpus.prepare.tagger_provenance import (
    add_tagger_records,
    describe_tagger_mismatches,
)
from interleave_plugin.corpus.prepare_options import PrepareOptions
from interleave_plugin.errors import InputError
from interleave_plugin.io.atomic import create_directory_atomically
from interleave_plugin.vocabulary.length_statistics import LengthStatistics
from interleave_plugin.vocabulary.manifest import MANIFEST_FILE, Manifest, read_manifest
from interleave_plugin.vocabulary.source_factors import select_frequent_words, select_lemma_symbols
from interleave_plugin.vocabulary.special_symbols import SPECIAL_SYMBOLS
from interleave_plugin.vocabulary.subword_nmt import SubwordNmtModel
from interleave_plugin.vocabulary.subwords import SentencePieceModel, SubwordModel
from interleave_plugin.vocabulary.tags import LEMMA_SCHEME

Splits = dict[str, LoadedSplit]
_HOLDOUT_SPLITS = ("train", "valid", "test")


def prepare(options: PrepareOptions) -> Summary:
    """Write the data-bin `options.destdir` atomically, and return a summary of its contents."""
    options.validate()
    base_manifest = None if options.like is None else read_manifest(options.like)
    if base_manifest is not None:
        options = _inherit_options(options, base_manifest)
    subwords = _load_subwords(options) if base_manifest is None else base_manifest.subwords
    with create_directory_atomically(options.destdir) as directory:
        inputs = open_parallel_inputs(options)
        is_pretokenized = subwords is not None and subwords.is_pretokenized
        corpora = create_readers(options, inputs, is_pretokenized, base_manifest)
        parallel, labelled = _load_corpora(options, corpora, directory)
        if options.target_tags == LEMMA_SCHEME.name:
            _lemmatize_targets(parallel, base_manifest)
        manifest = base_manifest or _build_manifest(options, subwords, parallel, labelled)
        if "train" in parallel:
            parallel["train"].dropped += inputs.dropped
            manifest = _add_training_statistics(manifest, parallel["train"])
        manifest = add_tagger_records(manifest, corpora)
        _write_data_bin(directory, manifest, parallel, labelled)
        notes = inputs.notes
        if options.holdout is not None:
            _write_holdout_text(directory, manifest, parallel)
            text_directory = Path(options.destdir, paths.HOLDOUT_DIRECTORY)
            notes.append(f"the text of train, valid and test is in {text_directory}")
        notes += describe_tagger_mismatches(manifest, corpora[0])
        notes += describe_overlap(parallel, options.like)
        notes += describe_long_sentences(manifest, parallel, labelled)
        return build_summary(manifest, parallel, labelled, options.size_to_learn, notes)


def _inherit_options(options: PrepareOptions, manifest: Manifest) -> PrepareOptions:
    """Return `options` with the languages and schemes of the `--like` manifest."""

    def inherit(flag: str, given: str | None, stored: str) -> str:
        if given not in (None, stored):
            raise InputError(f"{flag} {given} conflicts with {options.like}, which has {stored}")
        return stored

    for name in options.aux.keys() - manifest.label_sets.keys():
        raise InputError(f"--aux {name}: {options.like} has no such label set")
    return dataclasses.replace(
        options,
        source_lang=inherit("--source-lang", options.source_lang, manifest.source_lang),
        target_lang=inherit("--target-lang", options.target_lang, manifest.target_lang),
        source_tags=inherit("--source-tags", options.source_tags, manifest.source_tags.scheme.name),
        target_tags=inherit("--target-tags", options.target_tags, manifest.target_tags.scheme.name),
    )


def _load_subwords(options: PrepareOptions) -> SubwordModel | None:
    if options.bpe_codes is not None:
        return SubwordNmtModel.load(options.bpe_codes)
    return None if options.spm_model is None else SentencePieceModel.load(options.spm_model)


def _load_corpora(
    options: PrepareOptions, corpora: Sequence[Sequence[CorpusReader]], directory: Path
) -> tuple[Splits, dict[str, Splits]]:
    """Return the splits of the parallel corpus, and those of each labelled corpus by name."""
    tagging_readers = [reader for readers in corpora for reader in readers if reader.needs_tagger]
    if tagging_readers:
        _validate_inputs(options, corpora, directory)
    for reader in tagging_readers:
        reader.load_tagger()
    parallel, *labelled = (
        {
            split: load_split(directory, split, readers, options.max_words)
            for split in readers[0].inputs
        }
        for readers in corpora
    )
    return parallel, dict(zip(options.aux, labelled))


def _validate_inputs(
    options: PrepareOptions, corpora: Sequence[Sequence[CorpusReader]], directory: Path
) -> None:
    """Read everything without taggers, so that an input error does not follow hours of tagging."""
    for readers in corpora:
        for split in readers[0].inputs:
            if all(side.is_rereadable for reader in readers for side in reader.inputs[split]):
                dry_readers = [reader.make_dry_run(split) for reader in readers]
                loaded = load_split(directory, split, dry_readers, options.max_words)
                if readers is corpora[0] and split == "train" and options.size_to_learn is not None:
                    _train_subwords(options, loaded)


def _lemmatize_targets(parallel: Splits, base_manifest: Manifest | None) -> None:
    """The generator is that of `--like`, or else is learnt from the training split alone."""
    if base_manifest is None:
        training_target = parallel["train"].sides[1]
        training_target.train_lemma_coding()
        tags = training_target.build_tag_set()
    else:
        tags = base_manifest.target_tags
    for loaded in parallel.values():
        loaded.sides[1].replace_forms_by_lemmas(tags)


def _train_subwords(options: PrepareOptions, train: LoadedSplit) -> SubwordModel:
    try:
        return SentencePieceModel.train(train.raw_token_counts, options.size_to_learn or 0)
    except RuntimeError as error:
        files = " and ".join(str(path) for corpus in options.splits["train"] for path in corpus)
        raise InputError(f"{files}: sentencepiece found no words to learn from ({error})") from None


def _build_manifest(
    options: PrepareOptions,
    subwords: SubwordModel | None,
    parallel: Splits,
    labelled: dict[str, Splits],
) -> Manifest:
    train = parallel["train"]
    if subwords is None:
        subwords = _train_subwords(options, train)
    elif isinstance(subwords, SubwordNmtModel):
        subwords = subwords.add_characters(train.raw_token_counts)
    elif isinstance(subwords, SentencePieceModel) and options.trim_spm_model:
        # Test data must not influence the model, so it does not choose pieces either.
        subwords = subwords.trim(
            token
            for splits in (parallel, *labelled.values())
            for split in ("train", "valid")
            for side in splits[split].sides
            for token in side.count_tokens()
        )
    source_tags, target_tags = (side.build_tag_set() for side in train.sides)
    tag_symbols = dict.fromkeys(tag.symbol for tag in (*target_tags, *source_tags))
    lemma_symbols = select_lemma_symbols(train.sides[0].iterate_lemma_counts())
    manifest = Manifest(
        source_lang=str(options.source_lang),
        target_lang=str(options.target_lang),
        subwords=subwords,
        symbols=[*SPECIAL_SYMBOLS, *subwords.pieces, *tag_symbols, *lemma_symbols],
        source_tags=source_tags,
        target_tags=target_tags,
        label_sets={
            name: splits["train"].sides[0].build_tag_set() for name, splits in labelled.items()
        },
        target_word_counts={},
        lemma_count=len(lemma_symbols),
    )
    for dictionary in (manifest.symbols, *map(manifest.get_label_symbols, labelled)):
        symbol, count = Counter(dictionary).most_common(1)[0]
        if count > 1:
            raise InputError(f"the tag {symbol} clashes with another symbol; rename it")
    source_words = select_frequent_words(train.sides[0].iterate_word_counts(manifest, source_tags))
    return dataclasses.replace(manifest, source_words=source_words)


def _add_training_statistics(manifest: Manifest, train: LoadedSplit) -> Manifest:
    """Return `manifest` with the length statistics of `train`, and its word counts added."""
    source, target = train.sides
    word_counts = Counter(manifest.target_word_counts)
    if manifest.target_tags:
        word_counts = target.count_forms() + word_counts
    word_lengths: Counter[int] = Counter()
    for token, count in target.count_tokens().items():
        word_lengths[len(manifest.subwords.split(token))] += count
    length_statistics = LengthStatistics.from_lengths(
        source.compute_lengths(manifest, manifest.source_tags),
        target.compute_lengths(manifest, manifest.target_tags),
        source.compute_lengths(manifest, None),
        word_lengths,
    )
    return dataclasses.replace(
        manifest, target_word_counts=dict(word_counts), length_statistics=length_statistics
    )


def _write_data_bin(
    directory: Path, manifest: Manifest, parallel: Splits, labelled: dict[str, Splits]
) -> None:
    # Importing torch takes seconds, so it follows all input checks.
    from interleave_plugin.corpus.prepare import binarize

    (directory / MANIFEST_FILE).write_text(manifest.to_json(), encoding="utf-8")
    manifest.subwords.save(directory)
    for lang in manifest.languages:
        binarize.write_dictionary(paths.get_dictionary_path(directory, lang), manifest.symbols)
    for split, loaded in parallel.items():
        for lang, side, tags in zip(manifest.languages, loaded.sides, manifest.tag_sets):
            prefix = paths.get_parallel_prefix(directory, split, manifest.languages, lang)
            binarize.write_interleaved(prefix, side, manifest, tags)
    for name, splits in labelled.items():
        for split, loaded in splits.items():
            prefixes = paths.get_labelled_prefixes(directory, split, name)
            binarize.write_labelled(prefixes, loaded.sides[0], manifest, name)


def _write_holdout_text(directory: Path, manifest: Manifest, parallel: Splits) -> None:
    """Write the splits as plain text, which `translate` and `score` need."""
    (directory / paths.HOLDOUT_DIRECTORY).mkdir()
    for split in _HOLDOUT_SPLITS:
        for lang, side in zip(manifest.languages, parallel[split].sides):
            path = directory / paths.HOLDOUT_DIRECTORY / f"{split}.{lang}"
            with path.open("w", encoding="utf-8", newline="\n") as stream:
                stream.writelines(text + "\n" for text in side.iterate_texts())
