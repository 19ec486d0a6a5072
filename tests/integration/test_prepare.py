"""`interleave prepare`, checked against the contents of its binary files."""

import gzip
import io
import itertools
import json
import os
import resource
import subprocess
import sys
import threading
import unicodedata
from pathlib import Path

import grammar
import pytest
import sentencepiece
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from support.evaluation_files import random_lines, write_text
from support.paths import PUBLIC_DATA, needs_public_data
from support.prepared_files import (
    LANGUAGES,
    DataBin,
    PrepareCommand,
    format_row,
    format_treebank,
    get_corpus_flags,
    write_file,
)

from interleave_plugin.cli.main import main
from interleave_plugin.corpus.prepare import corpus_reader
from interleave_plugin.vocabulary.manifest import MANIFEST_FILE, TASK_STATE_KEY

LINES = ["Die Bären gehen.", "Er ging. Sie blieb.", "Wir gehen zum Zug."]
TEXT = "".join(f"{line}\n" for line in LINES)
SPECIAL_CHARACTER_LINES = [
    "Wie geht´s bei ½ m² in Łódź 🙂",
    "a|b <NOUN> </s> <unk> @@ #1 ▁ &amp;",
    "<X> <0x41> ▁a",
]
TAGGED = format_treebank(
    "der/DET/Case=Nom Zug/NOUN/Case=Nom|Number=Sing fährt/VERB",
    "der/DET/Case=Nom Zug/NOUN/Case=Nom|Number=Sing in/ADP",
    "die/DET/Case=Nom Züge/NOUN/Case=Acc|Number=Plur",
)


def normalize_text(text):
    return " ".join(unicodedata.normalize("NFC", text).split())


@pytest.fixture
def prepare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_file("text", TEXT)
    write_file("tagged.conllu", TAGGED)
    return PrepareCommand(capsys)


# Text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("crlf", TEXT.replace("\n", "\r\n")),
        ("bom", "\ufeff" + TEXT),
        ("no-final-newline", TEXT[:-1]),
        ("packed.gz", gzip.compress(TEXT.encode(), mtime=0)),
        ("nfd", unicodedata.normalize("NFD", TEXT)),
        ("à la, carte", TEXT),
        *((f"space-{ord(space)}", TEXT.replace(" ", space)) for space in "\u2028\x85\f\r\t"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_variants_of_a_file_give_the_same_data_bin(prepare, name, content):
    result = prepare(*get_corpus_flags(write_file(name, content)))
    assert result.read_texts() == LINES
    assert result.read_files() == prepare(*get_corpus_flags("text")).read_files()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(TEXT.encode("latin-1"), "bad, line 1: not valid UTF-8", id="latin-1"),
        pytest.param(TEXT.encode("utf-16"), "UTF-8 is needed", id="utf-16"),
        pytest.param("a\n" + "b " * 500_000, "bad, line 2: the limit is 100,000 bytes", id="huge"),
        pytest.param(TEXT.replace("\n", "\r"), "a line feed is needed", id="old-mac"),
        pytest.param("a\nb\n", "text has 3 sentences and bad has 2", id="shorter"),
        pytest.param(TEXT * 2, "text has 3 sentences and bad has 6", id="longer"),
        pytest.param(TAGGED, "bad, line 2: this is CoNLL-U", id="misnamed"),
    ],
)
def test_an_invalid_last_file_leaves_no_output(prepare, content, message):
    assert message in prepare.get_error_message(
        *get_corpus_flags("text"), "--test", "text", write_file("bad", content)
    )


def test_only_training_pairs_are_dropped(prepare):
    source, target = ["a", "", "c", "d d d", "e e"], ["A", "B", "", "D", "E"]
    files = write_text("src", source), write_text("tgt", ["A", "B", " \t", "D", "E"])
    result = prepare(*get_corpus_flags(*files), "--test", *files, "--max-words", 2)
    assert (result.read_texts(side="source"), result.read_texts()) == (["a", "e e"], ["A", "E"])
    assert result.get_summary_row("train", "de")[-1] == "2 empty, 1 over 2 words"
    for split in ("valid", "test"):
        assert (result.read_texts(split, "source"), result.read_texts(split)) == (source, target)


def test_max_words_counts_a_tagged_sides_words(prepare):
    words = (
        format_row(1, "a", misc="SpaceAfter=No") + format_row(2, ".") + "\n" + format_treebank("b")
    )
    result = prepare(
        *get_corpus_flags(write_file("a.conllu", words)), "--target-tags", "pos", "--max-words", 1
    )
    assert result.read_texts() == ["b"]
    assert "no usable sentences (3 dropped" in prepare.get_error_message(
        *get_corpus_flags("text"), "--max-words", 1
    )


@pytest.mark.parametrize("seen", [True, False])
def test_special_characters_are_not_markup(prepare, seen):
    lines = [*SPECIAL_CHARACTER_LINES, " ".join(f"w{number}" for number in range(300))]
    blocks = ["".join(format_row(i, w, "NOUN") for i, w in enumerate(s.split(), 1)) for s in lines]
    files = write_text("special", lines), write_file("special.conllu", "\n".join(blocks))
    training = (
        get_corpus_flags(*files)
        if seen
        else get_corpus_flags("text", write_file("n.conllu", format_treebank("a/NOUN") * 3))
    )
    result = prepare(*training, "--test", *files, "--target-tags", "pos")
    assert result.read_texts("test", "source") == result.read_texts("test") == lines
    assert result.read_words("test") == [[("<NOUN>", word) for word in s.split()] for s in lines]


SPECIAL_STRINGS = [
    "▁",
    "▅",
    "⁇",
    "<X>",
    "<unk>",
    "</s>",
    "<0x41>",
    "@@",
    " ",
    "\u0301",
    "\u200b",
    "\x01",
]
characters = st.characters(codec="utf-8", exclude_characters="\0\n\ufeff")
texts = st.lists(characters | st.sampled_from(SPECIAL_STRINGS), max_size=12).map("".join)
forms = texts.map(normalize_text).filter(bool)
sentences = st.lists(st.tuples(forms, st.booleans()), min_size=1, max_size=4)
pairs = st.lists(st.tuples(texts.filter(normalize_text), sentences), min_size=1, max_size=4)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
@given(train=pairs, test=pairs)
@example(train=[("a" * 70_000, [("b" * 5_000, True)])], test=[("▅", [("▁", True)])])
def test_any_text_round_trips(prepare, train, test):
    def write_pair(name, examples):
        blocks = [
            "".join(
                format_row(index, form, misc="_" if space else "SpaceAfter=No")
                for index, (form, space) in enumerate(words, 1)
            )
            for _, words in examples
        ]
        source = "".join(f"{text}\n" for text, _ in examples)
        return write_file(name, source), write_file(f"{name}.conllu", "\n".join(blocks))

    # sentencepiece needs one ordinary word to learn from.
    train = [*train, ("a", [("a", True)])]
    flags = (*get_corpus_flags(*write_pair("train", train)), "--test", *write_pair("test", test))
    result = prepare(*flags, "--target-tags", "pos")
    for split, examples in ("train", train), ("test", test):
        assert result.read_texts(split, "source") == [normalize_text(text) for text, _ in examples]
        expected_texts = [
            "".join(form + " " * space for form, space in words) for _, words in examples
        ]
        assert result.read_texts(split) == [text.rstrip() for text in expected_texts]
        assert result.read_words(split) == [
            [("<X>", form) for form, _ in words] for _, words in examples
        ]


# CoNLL-U and tags

TREEBANK = (
    "# text = Geh zum Zug.\n"
    + format_row(1, "Geh", "VERB", "Number[psor]=Sing|Mood=Imp")
    + format_row("1.1", "du", "PRON")
    + format_row("2-3", "zum", "_")
    + format_row(2, "zu", "ADP")
    + format_row(3, "dem", "DET", "Case=Dat")
    + format_row(4, "Zug", "NOUN", "Case=Dat|Number=Sing", "SpaceAfter=No")
    + format_row(5, ".", "PUNCT")
    + "\n"
    + format_row(1, "#", "SYM")
    + format_row(2, "10 000", "NUM")
    + format_row(3, "_", "SYM")
    + "\n"
)


@pytest.mark.parametrize(
    ("scheme", "tags"),
    [
        ("dummy", "<DUM> <DUM> <DUM> <DUM>"),
        ("pos", "<VERB> <ADP+DET> <NOUN> <PUNCT>"),
        (
            "msd",
            "<VERB_Mood=Imp|Number[psor]=Sing> <ADP+DET_Case=Dat> "
            "<NOUN_Case=Dat|Number=Sing> <PUNCT__>",
        ),
    ],
)
@pytest.mark.parametrize(("side", "other"), [("source", "target"), ("target", "source")])
def test_one_tag_precedes_each_word(prepare, scheme, tags, side, other):
    result = prepare(*get_corpus_flags(write_file("a.conllu", TREEBANK)), f"--{side}-tags", scheme)
    first, second = result.read_words(side=side)
    assert first == list(zip(tags.split(), ["Geh", "zum", "Zug", "."]))
    assert [form for _, form in second] == ["#", "10 000", "_"]
    assert (
        result.read_texts(side=side)
        == result.read_texts(side=other)
        == ["Geh zum Zug.", "# 10 000 _"]
    )
    tag_indices = result.get_vocabulary(side).tags.keys()
    assert tag_indices.isdisjoint(itertools.chain(*result.read_tokens("train", other)))


@pytest.mark.parametrize(
    "content",
    [
        TREEBANK.partition("\n")[2],
        TREEBANK.rstrip(),
        TREEBANK.replace("\n\n", "\n\n\n\n"),
        "\ufeff" + TREEBANK.replace("\n", "\r\n"),
        TREEBANK.replace("Case=Dat|Number=Sing", "Number=Sing|Case=Dat"),
    ],
    ids=["no-text", "no-last-blank", "more-blanks", "windows", "feature-order"],
)
def test_variants_of_a_treebank_give_the_same_data_bin(prepare, content):
    clean, other = (
        prepare(*get_corpus_flags(write_file("a.conllu", each)), "--target-tags", "msd")
        for each in (TREEBANK, content)
    )
    assert other.read_files() == clean.read_files()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_treebank("a/_ b/_"), "a.conllu: has no POS tags"),
        (format_treebank("a b").replace("b\t_", "b"), "a.conllu, line 3: CoNLL-U needs 10"),
        ("", "a.conllu: has no usable sentences"),
    ],
    ids=["no-pos", "nine-columns", "empty"],
)
def test_invalid_treebanks_are_rejected(prepare, content, message):
    assert message in prepare.get_error_message(
        *get_corpus_flags(write_file("a.conllu", content)), "--target-tags", "pos"
    )


@pytest.mark.parametrize(("side", "lang"), [("source", "en"), ("target", "de")])
def test_unseen_tags_back_off_and_are_counted(prepare, side, lang):
    unseen = "a/NOUN/Case=Dat|Number=Plur b/NOUN/Gender=Fem c/ADP+DET d/INTJ e/VERB"
    test = write_file("test.conllu", format_treebank("", unseen))
    result = prepare(
        *get_corpus_flags("tagged.conllu"), "--test", test, test, f"--{side}-tags", "msd"
    )
    empty, words = result.read_words("test", side)
    assert empty == []
    assert [tag for tag, _ in words] == [
        "<NOUN_Case=Acc|Number=Plur>",
        "<NOUN_Case=Nom|Number=Sing>",
        "<ADP__>",
        "<DET_Case=Nom>",
        "<VERB__>",
    ]
    assert result.get_summary_row("test", lang)[-2] == "4"
    assert result.read_reference_tags("test", side)[1][2:4] == ["<ADP+DET__>", "<INTJ__>"]


def test_the_summary_counts_what_is_stored(prepare):
    result = prepare(*get_corpus_flags("text", "tagged.conllu"), "--target-tags", "pos")
    pieces = sum(len(tokens) - 1 for tokens in result.read_tokens("train", "target")) - 8
    growth = f"{(pieces + 8) / pieces:.2f}x"
    assert result.get_summary_row("train", "de") == ["3", str(pieces), "8", growth, "0", "0"]
    assert "de tags: 4 (pos)" in result.summary
    assert result.manifest.target_word_counts["Zug"] == 2


# Subwords, --spm-model and --like


def test_the_vocabulary_has_the_requested_size_or_a_note(prepare):
    flags = get_corpus_flags(write_text("fifty", random_lines(50)))
    assert prepare(*flags, "--vocab-size", 300).manifest.subwords.size == 300
    for asked in (8000, 1_000_000):
        result = prepare(*flags, "--vocab-size", asked)
        size = result.manifest.subwords.size
        assert f"{size}, all that this corpus allows ({asked:,} asked)" in result.summary
    minimum_size = prepare.get_error_message(*flags, "--vocab-size", 100).partition(
        "this corpus needs "
    )[2]
    assert prepare(*flags, "--vocab-size", minimum_size).read_texts() == random_lines(50)


def test_a_corpus_without_anything_to_learn(prepare):
    assert "found no words to learn from" in prepare.get_error_message(
        *get_corpus_flags(write_file("marks", "▁\n"))
    )


def test_only_parallel_training_text_trains_the_subwords(prepare):
    other = write_file("other.conllu", format_treebank("xyzzy xyzzy"))
    more = prepare(*get_corpus_flags("text"), "--test", other, other, "--aux", "pos", other, other)
    assert more.manifest.symbols == prepare(*get_corpus_flags("text")).manifest.symbols


@pytest.mark.parametrize("kind", ["unigram", "bpe", "char"])
def test_a_users_sentencepiece_model_is_lossless_too(prepare, kind):
    """By default, sentencepiece applies NFKC and has no byte pieces."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(random_lines(200)),
        model_writer=model,
        model_type=kind,
        vocab_size=60,
        hard_vocab_limit=False,
        user_defined_symbols=["<NOUN>"],
        minloglevel=2,
    )
    lines = [*SPECIAL_CHARACTER_LINES, "das Haus"]
    flags = get_corpus_flags(write_text("special", lines))
    result = prepare(*flags, "--spm-model", write_file("their.model", model.getvalue()))
    assert result.read_texts() == lines
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    actual = result.get_vocabulary("target").get_symbols(result.read_tokens("train", "target")[-1])
    assert actual == processor.encode("das Haus", out_type=str)


def save_checkpoint(path, task_state):
    import torch

    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}}
    state = {
        "cfg": {"task": {"_name": "translation"}},
        "optimizer_history": [{**history, "num_updates": 0}],
        "extra_state": {"train_iterator": {"epoch": 1}},
        "task_state": task_state,
    }
    torch.save(state, path)
    return path


@pytest.mark.parametrize("origin", ["directory", "checkpoint"])
def test_like_reuses_subwords_dictionary_and_tags(prepare, origin):
    first = prepare(*get_corpus_flags("text", "tagged.conllu"), "--target-tags", "pos")
    like = first.directory
    if origin == "checkpoint":
        like = save_checkpoint("model.pt", {TASK_STATE_KEY: first.manifest.to_json()})
    new = write_file("new.conllu", format_treebank("Łódź/PROPN"))
    second = prepare("--like", like, "--test", new, new, "--test", "text", "tagged.conllu")
    assert second.manifest.to_json() == first.manifest.to_json()
    assert second.read_words("test") == [[("<DET>", "Łódź")]]
    assert second.read_tokens("test1", "target") == first.read_tokens("train", "target")


def test_fine_tuning_data_adds_to_the_word_counts(prepare):
    first = prepare(*get_corpus_flags("tagged.conllu"), "--target-tags", "pos")
    second = prepare(
        "--like",
        first.directory,
        *get_corpus_flags(write_file("b.conllu", format_treebank("Zug Bus"))),
    )
    assert second.manifest.symbols == first.manifest.symbols
    assert [second.manifest.target_word_counts[word] for word in ("Zug", "Bus")] == [3, 1]


def test_like_rejects_incompatible_options(prepare):
    first = prepare(*get_corpus_flags("text"))

    def get_error_message(like, *flags):
        return prepare.get_error_message("--like", like, "--test", "text", "text", *flags)

    assert "--target-tags pos conflicts" in get_error_message(
        first.directory, "--target-tags", "pos"
    )
    assert "no such label set" in get_error_message(first.directory, "--aux", "ner", "text", "text")
    assert "none is given" in get_error_message(first.directory, "--max-words", 5)
    assert "nothing to prepare" in prepare.get_error_message("--like", first.directory)
    assert "does not come from" in get_error_message(".")
    assert "does not come from" in get_error_message(save_checkpoint("stock.pt", {}))
    assert "text: not a" in get_error_message("text")
    manifest = first.directory / MANIFEST_FILE
    write_file(manifest, json.dumps({**json.loads(manifest.read_bytes()), "format_version": 99}))
    assert "format version 99" in get_error_message(first.directory)


# Labelled corpora


@pytest.mark.parametrize(
    ("name", "label"),
    [("pos", "NOUN"), ("xpos", "NN"), ("msd", "NOUN_Case=Nom"), ("xmsd", "NN_Case=Nom")],
)
def test_labelled_corpora_have_one_label_for_each_word(prepare, name, label):
    with_xpos = format_treebank("Zugfahrt/NOUN/Case=Nom").replace("NOUN\t_", "NOUN\tNN")
    train = write_file("a.conllu", with_xpos)
    test = write_file("b.conllu", format_treebank("10/NUM Łódź/PROPN").replace("NUM\t_", "NUM\tCD"))
    flags = (*get_corpus_flags("tagged.conllu"), "--source-tags", "pos")
    result = prepare(*flags, "--aux", name, train, train, test)
    assert result.read_labelled("train", name) == [[(label, "Zugfahrt")]]
    assert result.read_labelled("test", name) == [[(label, "10"), (label, "Łódź")]]
    assert result.get_summary_row("test", name)[-2] == "2"


@pytest.mark.parametrize(
    "content",
    [
        "#\thttp://example.org\t[2010]\n1\t#\tO\tO\n2\tNew\tB-LOC\tO\n3\tYork\tI-LOC\tB-PER\n",
        "# text = # New York\n1\t#\tO\t-\t-\n2\tNew\tB-LOC\t-\tx\n3\tYork\tI-LOC\t-\tx\n",
        "-DOCSTART- -X- -X- O\n\n# # O O\nNew NNP I-NP I-LOC\nYork NNP I-NP I-LOC\n",
        "#\tO\nNew\tB-LOC\nYork\tI-LOC\n",
    ],
    ids=["germeval", "universal-ner", "conll-2003", "two-columns"],
)
def test_entity_files_of_every_layout(prepare, content):
    result = prepare(*get_corpus_flags("text"), "--aux", "ner", write_file("ner", content), "ner")
    assert result.read_labelled("valid", "ner") == [
        [("O", "#"), ("B-LOC", "New"), ("I-LOC", "York")]
    ]


# Tagging inside prepare


def test_plain_text_gives_what_its_annotation_gives(prepare, tiny_stanza):
    grammar.write_corpus(".", train=30, valid=0, test=0)
    model = ("--model", str(tiny_stanza))
    assert main(["annotate", "--lang", "de", *model, "train.de", "-o", "a.conllu"]) == 0

    def run_prepare(name, *flags):
        files = (name, name)
        sides = ("-s", "de", "-t", "en", "--source-tags", "msd", "--aux", "pos", *files)
        return prepare(*sides, "--train", *files, "--valid", *files, *flags)

    expected = run_prepare("a.conllu").read_files()
    assert run_prepare("train.de", *model).read_files() == expected
    assert run_prepare("train.de", "--source-model", tiny_stanza).read_files() == expected
    # With --like, the recorded tagger needs no flag.
    later = prepare("--like", "bin1", "--test", "train.de", "train.de")
    assert later.manifest.source_tagger.name == "stanza"
    assert later.read_tokens("test", "source") == DataBin("bin1").read_tokens("train", "source")


def test_dummy_tags_on_pretokenized_text_need_no_tagger(prepare):
    result = prepare(*get_corpus_flags("text"), "--target-tags", "dummy", "--pretokenized")
    assert result.read_words() == [[("<DUM>", word) for word in line.split()] for line in LINES]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--test text short", "text has 3 sentences and short has 1"),
        ("--test text latin", "latin, line 1: not valid UTF-8"),
        ("--test text long", "long, line 2: the limit for tagging is 10,000"),
        ("--aux xpos tagged.conllu tagged.conllu", "its XPOS column is _ throughout"),
        ("--vocab-size 100", "--vocab-size 100 is too small"),
    ],
)
def test_every_file_is_checked_before_a_tagger_is_loaded(prepare, monkeypatch, flags, message):
    monkeypatch.setattr(corpus_reader, "load_tagger", lambda *_: pytest.fail("loaded a tagger"))
    write_file("short", "a\n")
    write_file("latin", TEXT.encode("latin-1"))
    write_text("long", ["a", "b" * 10_001, "c"])
    assert message in prepare.get_error_message(
        *get_corpus_flags("text"), "--target-tags", "pos", *flags.split()
    )


def test_a_pipe_is_read_once_and_named_in_errors(prepare):
    def start_pipe(content):
        threading.Thread(target=write_file, args=("pipe", content), daemon=True).start()
        tags = ("--target-tags", "dummy", "--pretokenized")
        return (*get_corpus_flags("text"), "--test", "text", "pipe", *tags)

    os.mkfifo("pipe")
    assert prepare(*start_pipe(TEXT)).read_texts("test") == LINES
    assert "pipe, line 2: the limit" in prepare.get_error_message(*start_pipe("a\n" + "b" * 10_001))


@pytest.mark.parametrize(
    ("flags", "unused"),
    [
        ("--tagger stanza", "--tagger"),
        ("--pretokenized --model m", "--model, --pretokenized"),
        ("--source-tags pos --source-model m", "--source-model"),
        ("--target-model m", "--target-model"),
        ("--target-tags pos --source-model m", "--source-model"),
        ("--target-tags pos --target-model m --model m", "--model"),
        ("--target-tags dummy --pretokenized --tagger spacy", "--tagger"),
    ],
)
def test_tagger_flags_without_effect_are_rejected(prepare, flags, unused):
    line = prepare.get_error_message(*get_corpus_flags("tagged.conllu", "text"), *flags.split())
    assert f"error: {unused} would have no effect" in line


# Invalid arguments and failures


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-t en", "-s and -t must differ"),
        ("-t pt.BR", "as in pt-BR"),
        ("--valid text text", "--valid once"),
        ("--test text missing", "missing: no such file"),
        ("--test text .", ".: Is a directory"),
        ("--max-words 0", "at least 1"),
        ("--vocab-size 0", "too small"),
        ("--vocab-size 10000000000", "at most 1,000,000"),
        ("--vocab-size 500 --spm-model text", "only one of"),
        ("--spm-model text", "text: not a sentencepiece model"),
        ("--spm-model nothing", "nothing: not a sentencepiece model"),
        ("--spm-model missing", "missing: no such file"),
        ("--aux pos text", "TRAIN VALID [TEST]"),
        ("--aux lemma text text", "TRAIN VALID [TEST]"),
        ("--aux ner text text --aux ner text text", "twice"),
        ("--aux ner text text", "text, line 1:"),
        ("--source-tags pos --model nowhere/", "nowhere/: not a "),
        ("--destdir text", "text: already exists"),
        ("--destdir .", ".: already exists"),
    ],
)
def test_bad_arguments(prepare, flags, message):
    write_file("nothing", "")
    assert message in prepare.get_error_message(*get_corpus_flags("text"), *flags.split())
    assert Path("text").read_bytes() == TEXT.encode()


def test_a_tag_may_not_equal_a_special_symbol(prepare):
    flags = get_corpus_flags(write_file("a.conllu", format_treebank("a/unk")))
    assert "<unk> clashes" in prepare.get_error_message(*flags, "--target-tags", "pos")


def test_a_killed_run_leaves_no_output_and_the_next_removes_its_temporary_directory(prepare):
    os.mkfifo("pipe")
    before = set(os.listdir())
    flags = [*get_corpus_flags("text"), "--destdir", "out"]
    command = [sys.executable, "-m", "interleave_plugin.cli.main", "prepare", *flags]
    # Opening the pipe returns once the run has reached its last file.
    with subprocess.Popen([*command, "--test", "text", "pipe"]) as process, open("pipe", "w"):
        process.kill()
    [temporary_name] = set(os.listdir()) - before
    assert temporary_name.startswith(".out.")
    assert main(["prepare", *flags]) == 0
    assert set(os.listdir()) - before == {"out"}


def test_ctrl_c_is_quiet_and_leaves_nothing(prepare, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("interleave_plugin.corpus.prepare.binarize.write_interleaved", interrupt)
    assert main(["prepare", *get_corpus_flags("text"), "--destdir", "out"]) == 130
    assert capsys.readouterr() == ("", "")
    assert sorted(os.listdir()) == ["tagged.conllu", "text"]


@pytest.mark.parametrize("limit", [100, 3_000, 30_000], ids=["words", "manifest", "binary"])
def test_a_full_disk_leaves_nothing(prepare, monkeypatch, limit):
    # Under the limit, an import would leave a .pyc file that is truncated.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    flags = get_corpus_flags(write_file("many", TEXT * 2_000))
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, original_limits[1]))
    try:
        line = prepare.get_error_message(*flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert line == "interleave: error: refused: cannot write there (File too large)"


# Stock fairseq and real data


def test_stock_fairseq_loads_the_data_bin(prepare):
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    flags = get_corpus_flags(write_text("special", SPECIAL_CHARACTER_LINES), "tagged.conllu")
    result = prepare(*flags, "--target-tags", "msd", "--aux", "pos", *["tagged.conllu"] * 2)
    arguments = [str(result.directory), "--task", "translation", "--arch", "transformer"]
    parsed = options.parse_args_and_arch(options.get_training_parser(), arguments)
    task = tasks.setup_task(convert_namespace_to_omegaconf(parsed).task)
    task.load_dataset("train")
    assert task.source_dictionary.symbols == result.manifest.symbols
    assert task.target_dictionary == task.source_dictionary
    for side in ("source", "target"):
        loaded = [task.dataset("train")[index][side].tolist() for index in range(3)]
        assert loaded == result.read_tokens("train", side)


def read_text_comments(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    lines = content.decode().split("\n")
    return [normalize_text(line[8:]) for line in lines if line.startswith("# text =")]


# The empty file is among the invalid treebanks above: fairseq cannot load an empty split.
TREEBANKS = [*PUBLIC_DATA.glob("ud/*.conllu.gz"), *PUBLIC_DATA.glob("conllu-valid/*.conllu")]
TREEBANKS = sorted(path for path in TREEBANKS if path.stat().st_size)


@needs_public_data
@pytest.mark.parametrize("path", TREEBANKS, ids=lambda path: path.name)
def test_real_treebanks_round_trip(prepare, path):
    valid = ("--valid", "text", "tagged.conllu")
    result = prepare(*LANGUAGES, "--train", path, path, *valid, "--target-tags", "msd")
    assert result.read_texts(side="source") == result.read_texts() == read_text_comments(path)


@needs_public_data
def test_real_news_round_trip(prepare):
    files = [PUBLIC_DATA / "ntrex" / f"news.{lang}" for lang in ("en", "de")]
    seen, unseen = (
        prepare(*get_corpus_flags(*files)),
        prepare(*get_corpus_flags("text"), "--test", *files),
    )
    for side, path in zip(("source", "target"), files):
        lines = [normalize_text(line) for line in path.read_bytes().decode().split("\n")[:-1]]
        assert seen.read_texts("train", side) == unseen.read_texts("test", side) == lines
