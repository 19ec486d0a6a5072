"""`prepare` on tables, holdouts, several corpora and BPE codes, and the warnings that it prints."""

import io
import sys

import pytest
import sentencepiece
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe
from support.evaluation_files import random_lines
from support.prepared_files import (
    LANGUAGES,
    DataBin,
    PrepareCommand,
    format_row,
    format_treebank,
    get_corpus_flags,
    write_file,
)

from interleave_plugin.corpus.data_validation import validate_split
from interleave_plugin.corpus.prepare import prepare as prepare_from_python
from interleave_plugin.corpus.prepare_options import PrepareOptions
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.length_statistics import LengthStatistics
from interleave_plugin.vocabulary.tagged_tokens import read_tagged_tokens
from interleave_plugin.vocabulary.tagger_record import TaggerRecord

SOURCES, TARGETS = random_lines(60, seed=1), random_lines(60, seed=2)
PAIRS = list(zip(SOURCES, TARGETS))
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def write_lines(name, lines):
    return write_file(name, "".join(f"{line}\n" for line in lines))


def read_text_pairs(data, split):
    return list(zip(data.read_texts(split, "source"), data.read_texts(split, "target")))


def get_warnings(data):
    return [line for line in data.summary.splitlines() if line.startswith("warning:")]


@pytest.fixture
def prepare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_lines("src", SOURCES)
    write_lines("tgt", TARGETS)
    write_file("tgt.conllu", format_treebank(*TARGETS))
    write_file("pairs.tsv", TSV)
    return PrepareCommand(capsys)


# Tables, holdouts and several corpora


def test_a_table_gives_the_same_data_bin_as_two_files(prepare, monkeypatch):
    expected = prepare(*get_corpus_flags("src", "tgt")).read_files()
    write_lines("a.csv", ["id;German;English", *(f"7;{t};{s}" for s, t in PAIRS)])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TSV.encode())))
    data = prepare(*LANGUAGES, "--train", "a.csv", "--valid", "-")
    assert data.read_files() == expected
    assert "a.csv: en is column 3" in data.summary
    swapped = prepare(*LANGUAGES, "--train", "pairs.tsv", "--valid", "pairs.tsv", "--columns", 2, 1)
    assert swapped.read_texts() == SOURCES
    prepare_from_python(PrepareOptions("api", "en", "de", ("src", "tgt"), "pairs.tsv"))
    assert DataBin("api").read_files() == expected


def test_a_holdout_is_disjoint_seeded_and_written_as_text(prepare):
    variants = [(source, f"{target} !") for source, target in PAIRS[:20]]
    write_file("more.tsv", TSV + "a\t\n" + "".join(f"{s}\t{t}\n" for s, t in variants))
    flags = (*LANGUAGES, "--train", "src", "tgt", "--train", "more.tsv", "--holdout", 10)
    data = prepare(*flags)
    train, valid, test = (read_text_pairs(data, split) for split in ("train", "valid", "test"))
    assert (len(valid), len(test)) == (10, 10)
    assert sorted(train + valid + test) == sorted(PAIRS + variants)
    assert not {source for source, _ in train} & {source for source, _ in valid + test}
    assert data.get_summary_row("train", "de")[-1] == "60 duplicate, 1 empty"
    assert get_warnings(data) == []
    references = (data.directory / "holdout" / "test.de").read_text(encoding="utf-8")
    assert references.splitlines() == data.read_texts("test")
    assert prepare(*flags, "--seed", 1).read_files() == data.read_files()
    other = prepare(*flags, "--seed", 2, "--test", "pairs.tsv")
    assert read_text_pairs(other, "test") != test
    assert read_text_pairs(other, "test1") == PAIRS


def test_a_holdout_keeps_the_annotation(prepare):
    data = prepare(
        *LANGUAGES, "--train", "src", "tgt.conllu", "--holdout", 5, "--target-tags", "pos"
    )
    for words, text in zip(data.read_words("test"), data.read_texts("test")):
        assert words == [("<X>", form) for form in text.split()]
    assert set(read_text_pairs(data, "test")) < set(PAIRS)


def test_several_training_corpora_are_concatenated(prepare):
    tags = ("--target-tags", "dummy", "--pretokenized")
    flags = (*get_corpus_flags("src", "tgt.conllu"), "--train", "pairs.tsv", *tags)
    data = prepare(*flags)
    assert read_text_pairs(data, "train") == PAIRS * 2
    assert data.read_words()[:60] == data.read_words()[60:]
    # The totals match, so only a check of each corpus finds this misalignment.
    short = write_lines("short", SOURCES[1:])
    message = prepare.get_error_message(*flags, "--train", short, "tgt", "--train", "src", short)
    assert "short has 59 sentences and tgt has 60" in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train pairs.tsv", "--valid (or --holdout) are needed"),
        ("--train pairs.tsv --holdout 0", "at least 1"),
        ("--train pairs.tsv --holdout 30", "has 60 distinct pairs"),
        ("--train pairs.tsv --holdout 5 --valid pairs.tsv", "no --valid"),
        ("--train pairs.tsv --valid pairs.tsv --seed 2", "--seed would have no effect"),
        ("--train src tgt --holdout 5 --columns 1 2", "--columns would have no effect"),
        ("--train pairs.tsv --holdout 5 --columns 1 3", "--columns 3 matches no"),
        ("--train src --holdout 5", "src: no row has two columns"),
        ("--train src tgt src --holdout 5", "repeat the flag"),
        ("--train pairs.tsv pairs.tsv --holdout 5", "pairs.tsv: has several columns"),
        ("--train pairs.tsv --holdout 5 --trim-spm-model", "without --spm-model"),
        ("--train src pairs.tsv --holdout 5", "pairs.tsv: has several columns"),
        ("--train - - --holdout 5", "only once"),
        ("--train src tgt --holdout 5 --bpe-codes src", "src, line 1: not BPE codes"),
        ("--train src tgt --holdout 5 --bpe-codes src --vocab-size 9", "only one of"),
    ],
)
def test_invalid_arguments(prepare, flags, message):
    assert message in prepare.get_error_message(*LANGUAGES, *flags.split())


# Labelled corpora


def test_pos_columns_and_conllu_entities_need_no_tagger(prepare):
    write_file("pos", "A DET\ncat NOUN\n\nGo VERB\n")
    write_file(
        "ner.conllu", format_row(1, "in", misc="NER=O") + format_row(2, "Rom", misc="NER=B-LOC")
    )
    flags = get_corpus_flags("src", "tgt")
    data = prepare(*flags, "--aux", "pos", "pos", "pos", "--aux", "ner", "ner.conllu", "ner.conllu")
    assert data.read_labelled("train", "pos") == [[("DET", "A"), ("NOUN", "cat")], [("VERB", "Go")]]
    assert data.read_labelled("train", "ner") == [[("O", "in"), ("B-LOC", "Rom")]]
    assert "needs features" in prepare.get_error_message(*flags, "--aux", "msd", "pos", "pos")


# Warnings and records


def test_overlap_is_counted_by_line(prepare):
    write_lines("valid.tsv", ["a\tb", f"{SOURCES[3]}\tc", f"d\t{TARGETS[4]}"])
    write_lines("test.tsv", ["e\tf", "g\tb"])
    data = prepare(*LANGUAGES, "--train", "pairs.tsv", "--valid", "valid.tsv", "--test", "test.tsv")
    valid, test = get_warnings(data)
    assert "2 of 3 valid pairs share a side with train (1 sources, 1 targets)" in valid
    assert valid.endswith("valid.tsv, lines 2, 3")
    assert "1 of 2 test pairs share a side with valid" in test
    [later] = get_warnings(prepare("--like", data.directory, "--test", "valid.tsv"))
    assert f"2 of 3 test pairs share a side with the train of {data.directory}" in later


def test_pairs_over_the_position_limit_are_counted_by_line(prepare):
    # With a tag for each word and EOS, 511 words take 1,023 positions and 512 take 1,025.
    write_lines("long.tsv", ["\t", "x\t" + "a " * 511, "y\t" + "a " * 512])
    write_lines("valid.tsv", ["z\tz"])
    flags = ("--train", "pairs.tsv", "--train", "long.tsv", "--valid", "valid.tsv")
    data = prepare(*LANGUAGES, *flags, "--target-tags", "dummy", "--pretokenized")
    assert [len(tokens) for tokens in data.read_tokens("train", "target")[-2:]] == [1023, 1025]
    [warning] = get_warnings(data)
    assert "1 of 62 train sentences are over the default limit of 1,024" in warning
    assert "long.tsv, line 3;" in warning
    assert "--max-target-positions 1025" in warning


def test_length_statistics_describe_the_stored_tokens(prepare):
    tags = ("--source-tags", "pos", "--vocab-size", 300)
    data = prepare(*get_corpus_flags("tgt.conllu", "src"), *tags)
    source, target = (
        [len(tokens) - 1 for tokens in data.read_tokens("train", side)]
        for side in ("source", "target")
    )
    pieces = [length - len(text.split()) for length, text in zip(source, TARGETS)]
    longest_word = max(
        len(data.manifest.subwords.split(" " + w)) for s in SOURCES for w in s.split()
    )
    expected = LengthStatistics.from_lengths(source, target, pieces, {longest_word: 1})
    assert data.manifest.length_statistics == expected


def test_the_manifest_records_the_tagger_of_the_training_data(prepare):
    def write_annotated(name, record):
        return write_file(
            name, format_treebank(*TARGETS).replace("# sentence", record.to_comment())
        )

    spacy, stanza = TaggerRecord("spacy", "de_core_news_sm"), TaggerRecord("stanza")
    train, test = write_annotated("a.conllu", spacy), write_annotated("b.conllu", stanza)
    data = prepare(*LANGUAGES, "--train", train, train, "--holdout", 5, "--source-tags", "pos")
    assert (data.manifest.source_tagger, data.manifest.target_tagger) == (spacy, None)
    assert get_warnings(data) == []
    later = prepare("--like", data.directory, "--test", test, "src")
    assert later.manifest.source_tagger == spacy
    assert "b.conllu is annotated by stanza, but the source training data by spacy" in later.summary


# Subword models


def test_bpe_codes_give_the_segmentation_of_subword_nmt(prepare):
    with open("codes", "w+", encoding="utf-8") as codes:
        learn_bpe(io.StringIO("\n".join(SOURCES)), codes, 15)
        reference = BPE(codes)
    flags = (*get_corpus_flags("src", "tgt.conllu"), "--bpe-codes", "codes", "--target-tags", "pos")
    data = prepare(*flags)
    for side, lines in ("source", SOURCES), ("target", TARGETS):
        symbols = map(data.get_vocabulary(side).get_symbols, data.read_tokens("train", side))
        untagged = [" ".join(sentence).replace("<X> ", "") for sentence in symbols]
        assert untagged == list(map(reference.segment, lines))
    assert data.read_words() == [[("<X>", form) for form in line.split()] for line in TARGETS]
    write_file("new.conllu", format_treebank("Łódź a@@ <X> 🙂"))
    later = prepare("--like", data.directory, "--test", "new.conllu", "new.conllu")
    assert read_text_pairs(later, "test") == [("Łódź a@@ <X> 🙂",) * 2]
    segmented = write_lines("segmented", map(reference.segment, SOURCES))
    assert "is segmented" in prepare.get_error_message(*flags, "--test", segmented, "tgt.conllu")
    raw = write_file("raw.conllu", format_row(1, "Zug", misc="SpaceAfter=No") + format_row(2, "."))
    assert "raw.conllu, line 1: BPE codes need" in prepare.get_error_message(
        *flags, "--test", raw, raw
    )


def train_sentencepiece(name, lines, **options):
    with open(name, "wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            vocab_size=300,
            hard_vocab_limit=False,
            minloglevel=2,
            **options,
        )
    return name


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_a_trimmed_model_segments_the_training_data_as_before(prepare, model_type):
    other_lines = [line[::-1] + " quickly" for line in TARGETS]
    model = train_sentencepiece("large.model", SOURCES + other_lines, model_type=model_type)
    write_lines("other", other_lines)
    flags = (*get_corpus_flags("src", "tgt"), "--test", "other", "other", "--spm-model", model)
    full, trimmed = prepare(*flags), prepare(*flags, "--trim-spm-model")
    expected, actual = (
        list(map(data.get_vocabulary("target").get_symbols, data.read_tokens("train", "target")))
        for data in (full, trimmed)
    )
    assert actual == expected
    assert "▁quickly" in set(full.manifest.symbols) - set(trimmed.manifest.symbols)
    assert set(trimmed.manifest.symbols) < set(full.manifest.symbols)
    assert trimmed.read_texts("test") == other_lines


def test_a_sentencepiece_model_with_suffix_marks_is_rejected(prepare):
    train_sentencepiece("suffix.model", SOURCES, treat_whitespace_as_suffix=True)
    flags = (*get_corpus_flags("src", "tgt"), "--spm-model", "suffix.model")
    assert "treat_whitespace_as_suffix" in prepare.get_error_message(*flags)


# Truncated files


def test_every_truncated_file_is_named(prepare):
    aux = ("--aux", "pos", "tgt.conllu", "tgt.conllu")
    directory = prepare(*get_corpus_flags("src", "tgt"), *aux).directory
    paths = sorted(directory.rglob("valid.*"))
    assert len(paths) == 13
    for path in paths:
        content = path.read_bytes()
        for size in 0, 12, len(content) // 2, len(content) - 1:
            path.write_bytes(content[:size])
            with pytest.raises(InputError, match=f"{path}: the file is truncated"):
                if path.suffix == ".gz":
                    list(read_tagged_tokens(path))
                else:
                    validate_split(directory, "valid")
            validate_split(directory, "train")
        path.write_bytes(content)


@pytest.mark.parametrize("implementation", ["mmap", "lazy"])
def test_truncated_files_of_stock_fairseq_are_named(tmp_path, implementation):
    import torch
    from fairseq.data.indexed_dataset import make_builder

    builder = make_builder(str(tmp_path / "train.a-b.a.bin"), implementation, 100)
    for length in (3, 5):
        builder.add_item(torch.arange(length))
    builder.finalize(str(tmp_path / "train.a-b.a.idx"))
    validate_split(tmp_path, "train")
    for path in sorted(tmp_path.iterdir()):
        path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(InputError, match=f"{path.name}: the file is truncated"):
            validate_split(tmp_path, "train")
