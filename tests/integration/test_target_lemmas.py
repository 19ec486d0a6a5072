"""`--target-tags lemma-msd`: lemmas in the data, and inflected text from every command."""

import gzip
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import trained_models
from support.commands import generate, get_error_message, run, run_unchecked
from support.paths import PUBLIC_DATA, needs_public_data
from support.prepared_files import PrepareCommand, format_row, get_corpus_flags, write_file
from support.trained_models import TRANSFORMER, train

from interleave_plugin.inference.exported_translator import ExportedTranslator

LEMMAS = ("--target-tags", "lemma-msd")
TRAINING_SENTENCES = (
    "Die/der/PL Katzen/Katze/PL haben/haben/V gesagt/sagen/PART",
    "Die/der/PL Mäuse/Maus/PL und/und/X die/der/PL Lampen/Lampe/PL",
    "Das/der/SG Haus/Haus/SG",
)


@pytest.fixture
def prepare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return PrepareCommand(capsys)


def write_pair(name, sentences):
    """`sentences` are lists of (form, lemma, POS, MISC)."""
    blocks = (
        "".join(
            format_row(index, form, pos, misc=misc, lemma=lemma)
            for index, (form, lemma, pos, misc) in enumerate(words, 1)
        )
        for words in sentences
    )
    return write_file(name, "a b\n" * len(sentences)), write_file(
        f"{name}.conllu", "\n".join(blocks)
    )


def write_spaced_pair(name, *sentences):
    """Each word of `sentences` is `form/lemma/POS`."""
    return write_pair(name, [[(*x.split("/"), "_") for x in each.split()] for each in sentences])


def read_encoded_texts(data_bin, split):
    """The text of the target's pieces, without the generator."""
    vocabulary = data_bin.get_vocabulary("target")
    return [
        vocabulary.decode_text([token for token in tokens if token not in vocabulary.tags])
        for tokens in data_bin.read_tokens(split, "target")
    ]


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Die/der/PL Mäuse/Maus/PL", "der Maus"),
        ("Taschen/Tasche/PL haben/haben/V gefragt/fragen/PART", "Tasche haben fragen"),
        ("„/„/X Das/der/SG Haus/haus/SG Die/der/PL", "„ der Haus Der"),
        ("Die/der/PL Kinder/Kind/PL", "der Kinder="),
        ("Das/der/SG Haus/Häuschen/SG Dach/_/SG", "der Haus Dach"),
        ("die/der/PL a=/a=/X =/=/X", "die= a== ="),
        ("Die/der/PL Katzen/Katze/UNSEEN", "der Katze"),
    ],
    ids=["lexicon", "rules", "capitals", "irregular", "bad-lemmas", "marks", "unseen-tag"],
)
def test_a_word_is_its_lemma_unless_that_would_lose_it(prepare, sentence, expected):
    corpus = get_corpus_flags(*write_spaced_pair("train", *TRAINING_SENTENCES))
    result = prepare(*corpus, "--test", *write_spaced_pair("test", sentence), *LEMMAS)
    assert read_encoded_texts(result, "test") == [expected]
    assert result.read_texts("test") == [re.sub(r"/\S+", "", sentence)]


def test_lowercased_text_gets_no_capitals(prepare):
    result = prepare(*get_corpus_flags(*write_spaced_pair("a", "mäuse/Maus/PL und/und/X")), *LEMMAS)
    assert (read_encoded_texts(result, "train"), result.read_texts()) == (
        ["maus und"],
        ["mäuse und"],
    )


def test_like_reuses_the_generator_and_the_summary_counts_its_errors(prepare):
    first = prepare(*get_corpus_flags(*write_spaced_pair("train", *TRAINING_SENTENCES)), *LEMMAS)
    pair = write_spaced_pair("new", "Mäuse/Maus/PL Kinder/Kind/PL Kinder/Kind/PL")
    second = prepare("--like", first.directory, "--train", *pair)
    assert read_encoded_texts(second, "train") == ["Maus Kinder= Kinder="]
    assert "train: 2 of 3 target words keep their form" in second.summary
    assert second.manifest.target_word_counts["Mäuse"] == 2


def test_a_file_without_lemmas_is_named(prepare):
    corpus = get_corpus_flags(*write_spaced_pair("bare", "Haus/_/SG"))
    assert "bare.conllu: has no lemmas" in prepare.get_error_message(*corpus, *LEMMAS)


texts = st.lists(st.sampled_from([*"abAB=.ßİ▁", "@@", "<X>", "a b"]), min_size=1, max_size=3)
words = st.tuples(
    texts.map("".join),
    texts.map("".join),
    st.sampled_from("XYZ"),
    st.sampled_from(["_", "SpaceAfter=No"]),
)
corpora = st.lists(st.lists(words, min_size=1, max_size=5), min_size=1, max_size=5)


@pytest.mark.parametrize("uses_codes", [False, True], ids=["sentencepiece", "subword-nmt"])
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
@given(train=corpora, test=corpora)
def test_any_annotation_round_trips(prepare, uses_codes, train, test):
    splits, flags = {"train": train, "test": test}, []
    if uses_codes:
        flags = ["--bpe-codes", write_file("codes", "#version: 0.2\na b</w>\n")]
        splits = {
            split: [[(x[0].replace(" ", ""), *x[1:3], "_") for x in each] for each in sentences]
            for split, sentences in splits.items()
        }
    flags += [*get_corpus_flags(*write_pair("train", splits["train"])), *LEMMAS]
    result = prepare(*flags, "--test", *write_pair("test", splits["test"]))
    for split, sentences in splits.items():
        expected = ["".join(x[0] + " " * (x[3] == "_") for x in each) for each in sentences]
        assert result.read_texts(split) == [text.rstrip() for text in expected]
        forms = [[form for _, form in each] for each in result.read_words(split)]
        assert forms == [[word[0] for word in each] for each in sentences]


@needs_public_data
def test_real_german_round_trips_and_most_words_are_lemmas(prepare):
    directory = PUBLIC_DATA / "sorbian"
    train, test = (
        [directory / f"{split}.hsb.gz", directory / f"{split}.de.conllu.gz"]
        for split in ("test", "valid")
    )
    result = prepare(*get_corpus_flags(*train), "--test", *test, *LEMMAS)
    expected = re.findall("(?m)^# text = (.*)", gzip.decompress(test[1].read_bytes()).decode())
    assert result.read_texts("test") == expected
    counts = re.search(r"test: ([\d,]+) of ([\d,]+) target", result.summary).groups()
    surface_count, word_count = (int(count.replace(",", "")) for count in counts)
    assert 0 < surface_count < 0.06 * word_count


@pytest.fixture(scope="module")
def system(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lemmas")
    data = trained_models.prepare(corpus, directory / "bin", *LEMMAS)
    return train(data, directory, *TRANSFORMER, "--max-epoch", 7)


def test_every_decoder_writes_inflected_text(system, corpus, tmp_path):
    result = generate(system.data, system.checkpoint)
    references = (corpus / "test.de").read_text("utf-8").splitlines()
    assert result.lines("T") == references
    assert result.bleu > 60
    assert not re.search("▁(die|das|den|dem)\\b", " ".join(result.lines("H")))

    command = ["interleave", "translate", system.checkpoint, corpus / "test.en"]
    assert run(*command).out.splitlines() == result.lines("D")
    tagged = run(*command, "--keep-tags").out
    assert re.sub(r"<\S+>| ", "", tagged).split() == [x.replace(" ", "") for x in result.lines("D")]

    pytest.importorskip("ctranslate2")
    run("interleave", "export", system.checkpoint, "-o", tmp_path / "model")
    sources = (corpus / "test.en").read_text("utf-8").splitlines()
    exported = ExportedTranslator(tmp_path / "model").translate(sources)
    assert sum(map(str.__eq__, exported, result.lines("D"))) >= 54


def test_accuracy_compares_inflected_forms(system):
    result = json.loads(run("interleave", "accuracy", system.data, system.checkpoint, "--json").out)
    assert result["force_tags"]["all"]["accuracy"] > 85


def test_a_data_bin_with_the_same_dictionary_and_no_generator_is_rejected(system, corpus, tmp_path):
    flags = ["--target-tags", "msd", "--spm-model", system.data / "sentencepiece.model"]
    data = trained_models.prepare(corpus, tmp_path / "bin", *flags)
    assert (data / "dict.de.txt").read_bytes() == (system.data / "dict.de.txt").read_bytes()
    result = generate(data, system.checkpoint, runner=run_unchecked)
    assert "differ in their morphological generator" in get_error_message(result)
