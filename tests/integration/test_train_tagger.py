"""`interleave train-tagger`, and its directory as the `--model` of other commands."""

import gzip
import json
import random
import shutil
import subprocess
import sys

import grammar
import numpy as np
import pytest
from support.paths import PUBLIC_DATA, REPOSITORY, needs_public_data

from interleave_plugin.cli.main import main
from interleave_plugin.corpus.formats.conllu import format_conllu, read_conllu
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.tagging import TaggerOptions, load_tagger
from interleave_plugin.vocabulary.manifest import read_manifest


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return grammar.write_corpus(tmp_path_factory.mktemp("data"), train=60, valid=0, test=60, seed=3)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    return main(list(map(str, arguments)))


def train(*arguments, output="tagger"):
    return run_command("train-tagger", "--lang=de", "--workers=1", *arguments, "-o", output)


def tag_line(model, text):
    tagger = load_tagger("de", TaggerOptions(model=str(model)))
    return next(tagger.annotate([Sentence(text)])).words


def read_scores(directory):
    with open(f"{directory}/tagger.json") as file:
        return json.load(file)["scores"]


def copy_treebank(source, target, **replacements):
    with open(target, "w", encoding="utf-8") as file:
        for sentence in read_conllu(source):
            words = [word._replace(**replacements) for word in sentence.words]
            file.write(format_conllu(Sentence.from_words(words), sentence.line))
    return target


def test_annotate_gives_every_layer(tiny_trained):
    words = tag_line(tiny_trained, "Die Kinder gehen zum Zug. Anna schläft!")
    assert [(word.form, word.lemma, word.upos) for word in words] == [
        ("Die", "der", "DET"),
        ("Kinder", "Kind", "NOUN"),
        ("gehen", "gehen", "VERB"),
        ("zum", "zu+der", "ADP+DET"),
        ("Zug", "Zug", "NOUN"),
        (".", ".", "PUNCT"),
        ("Anna", "Anna", "PROPN"),
        ("schläft", "schlafen", "VERB"),
        ("!", "!", "PUNCT"),
    ]
    assert words[1][3:5] == ("NN", "Case=Nom|Gender=Neut|Number=Plur")


def test_an_unseen_word_is_analysed_by_its_ending_and_context(tiny_trained):
    word = tag_line(tiny_trained, "Anna hilft den Waldhunden.")[3]
    assert (word.lemma, word.features) == ("Waldhund", "Case=Dat|Gender=Masc|Number=Plur")


def test_the_table_equals_a_count_over_annotates_output(data, capsys):
    assert train(data / "train.de.conllu", "--valid", data / "test.de.conllu") == 0
    table = capsys.readouterr().out
    assert (
        run_command("annotate", "--lang=de", "--model=tagger", data / "test.de", "-oo.conllu") == 0
    )
    predicted, reference = (
        [word for sentence in read_conllu(path) for word in sentence.words]
        for path in ("o.conllu", data / "test.de.conllu")
    )
    assert [word.form for word in predicted] == [word.form for word in reference]
    seen = {word.form for s in read_conllu(data / "train.de.conllu") for word in s.words}
    is_correct = np.array([a.features == b.features for a, b in zip(predicted, reference)])
    overall = 100 * is_correct.mean()
    unseen = 100 * is_correct[[word.form not in seen for word in reference]].mean()
    assert 70 < overall < 100
    (row,) = (line.split() for line in table.splitlines() if line.startswith("Features"))
    assert row[1:] == [f"{overall:.1f}", f"{unseen:.1f}", f"{overall:.1f}"]


def test_the_holdout_is_measured_and_then_trained_on(data, tmp_path, capsys):
    assert train(data / "train.de.conllu", output="holdout") == 0
    assert "Measured on 6 held-out sentence" in capsys.readouterr().out
    assert train(data / "train.de.conllu", "--valid", data / "test.de.conllu", "--workers=2") == 0
    for name in ("tables.json", "weights.npz"):
        assert (tmp_path / "holdout" / name).read_bytes() == (
            tmp_path / "tagger" / name
        ).read_bytes()
    assert read_scores("holdout")["Features"]["gold_words"] < 100


def test_missing_layers_are_reported_and_left_unset(data, capsys):
    unset = {"lemma": "_", "features": "_", "xpos": "_", "space_after": True}
    assert train(copy_treebank(data / "train.de.conllu", "pos.conllu", **unset)) == 0
    assert "writes _ for: XPOS, Features, Lemmas" in capsys.readouterr().out
    assert [word[:5] for word in tag_line("tagger", "Anna geht.")] == [
        (form, "_", upos, "_", "_")
        for form, upos in [("Anna", "PROPN"), ("geht", "VERB"), (".", "PUNCT")]
    ]


def test_an_auxiliary_treebank_helps_and_adds_no_tags(data, tmp_path):
    blocks = (data / "train.de.conllu").read_text("utf-8").split("\n\n")
    (tmp_path / "small.conllu").write_text("\n\n".join(blocks[:8]), "utf-8")
    auxiliary = copy_treebank(data / "train.de.conllu", "other.conllu", xpos="Z", features="_")
    valid = ["--valid", data / "test.de.conllu"]
    assert train("small.conllu", *valid, output="alone") == 0
    assert train("small.conllu", auxiliary, *valid, output="mixed") == 0
    for layer in ("UPOS", "Lemmas"):
        alone, mixed = (read_scores(name)[layer]["gold_words"] for name in ("alone", "mixed"))
        assert mixed > alone
    words = tag_line("mixed", "Die Pferde malen ein gutes Bild")
    assert all(word.xpos != "Z" and word.features != "_" for word in words)


def test_words_without_spaces_and_with_spaces_are_learnt(tmp_path):
    rng = random.Random(1)
    forms = ["我们", "喜欢", "猫", "学生", "看", "书", "10 000", "25 500"]
    with open("zh.conllu", "w", encoding="utf-8") as file:
        for _ in range(40):
            for index, form in enumerate(rng.sample(forms, 4), 1):
                print(index, form, "_", "X", *"_____", "SpaceAfter=No", sep="\t", file=file)
            print(file=file)
    assert train("zh.conllu") == 0
    words = tag_line("tagger", "学生喜欢看10 500书")
    assert [word.form for word in words] == ["学生", "喜欢", "看", "10 500", "书"]


def test_prepare_and_errors_accept_the_directory(data, tiny_trained, capsys):
    pair = [data / "train.de", data / "train.en"]
    flags = ["-s", "de", "-t", "en", "--source-tags=msd", f"--model={tiny_trained}"]
    assert run_command("prepare", *flags, "--train", *pair, "--valid", *pair, "--destdir=bin") == 0
    record = read_manifest("bin").source_tagger
    assert (record.name, record.model) == ("trained", tiny_trained.name)
    for name, text in {"ref": "Anna hilft dem Hund.", "hyp": "Anna hilft den Hunden."}.items():
        with open(name, "w") as file:
            print(text, file=file)
    capsys.readouterr()
    flags = ["--lang=de", f"--model={tiny_trained}", "--json"]
    assert run_command("errors", "--ref=ref", "hyp", *flags) == 0
    assert '"inflection": 2' in capsys.readouterr().out


def test_tagging_imports_no_neural_library(tiny_trained):
    code = f"""if True:
        import sys
        from interleave_plugin.cli.main import main
        main(["annotate", "--lang=de", "--model={tiny_trained}", "-"])
        print({{"torch", "stanza", "spacy"}} & set(sys.modules))
    """
    output = subprocess.check_output([sys.executable, "-c", code], input="Anna geht.", text=True)
    assert "PROPN" in output
    assert output.endswith("set()\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.de", "train.de: not a treebank"),
        ("absent.conllu", "absent.conllu: No such file"),
        ("untagged.conllu", "untagged.conllu: has no sentence with a POS tag"),
        ("one.conllu", "one.conllu: has 1 sentence(s)"),
        ("train.de.conllu --text empty", "empty: has no text"),
        ("train.de.conllu --text pieces", "pieces, line 1: this text is segmented"),
        ("train.de.conllu --workers 0", "at least 1"),
        ("train.de.conllu --lang=d/e", "language 'd/e'"),
    ],
)
def test_invalid_input_writes_nothing(data, tmp_path, capsys, arguments, message):
    shutil.copytree(data, tmp_path, dirs_exist_ok=True)
    copy_treebank("train.de.conllu", "untagged.conllu", upos="_")
    (tmp_path / "one.conllu").write_text("1\tJa\tja\tINTJ" + "\t_" * 6)
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "pieces").write_text("Der Hu@@ nd\n")
    files_before = set(tmp_path.iterdir())
    assert train(*arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == files_before


def test_an_existing_directory_is_not_overwritten(data, capsys):
    assert train(data / "train.de.conllu", output=data) == 1
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["tagger.json", "tables.json", "weights.npz"])
def test_a_truncated_file_is_reported(tiny_trained, data, tmp_path, capsys, name):
    path = shutil.copytree(tiny_trained, tmp_path / "tagger") / name
    path.write_bytes(path.read_bytes()[:-20])
    assert run_command("annotate", "--lang=de", "--model=tagger", data / "test.de") == 1
    assert "tagger: this tagger's files are incomplete or corrupt" in capsys.readouterr().err


def test_pickled_arrays_are_not_loaded(tiny_trained, data, tmp_path, capsys):
    path = shutil.copytree(tiny_trained, tmp_path / "tagger") / "weights.npz"
    with np.load(path) as stored:
        arrays = dict(stored)
    np.savez(path, **{**arrays, "embeddings": arrays["embeddings"].astype(object)})
    assert run_command("annotate", "--lang=de", "--model=tagger", data / "test.de") == 1
    assert "allow_pickle" in capsys.readouterr().err


def test_a_stored_tagger_gives_its_stored_output(capsys):
    """Never regenerate this directory: a changed feature template needs a new format version."""
    stored = REPOSITORY / "tests" / "stored" / "tagger-1"
    assert (
        run_command("annotate", "--lang=de", "--model", stored / "tagger", stored / "test.de") == 0
    )
    rows = [row for row in capsys.readouterr().out.splitlines() if not row.startswith("# tagger")]
    assert rows == (stored / "test.de.conllu").read_text("utf-8").splitlines()


@pytest.mark.parametrize("form", ["Ja", "."])
def test_a_treebank_of_one_word_type_trains(tmp_path, form):
    (tmp_path / "one.conllu").write_text((f"1\t{form}\t{form}\tX" + "\t_" * 6 + "\n\n") * 10)
    assert train("one.conllu") == 0
    assert [word.upos for word in tag_line("tagger", "Nein danke")] == ["X", "X"]


@needs_public_data
def test_accuracy_on_upper_sorbian(tmp_path):
    with gzip.open(
        PUBLIC_DATA / "ud" / "hsb_ufal-first500.conllu.gz", "rt", encoding="utf-8"
    ) as file:
        blocks = file.read().split("\n\n")
    for name, part in {"train": blocks[:60], "valid": blocks[60:120]}.items():
        (tmp_path / f"{name}.conllu").write_text("\n\n".join(part), "utf-8")
    assert train("train.conllu", "--valid=valid.conllu") == 0
    scores = read_scores("tagger")
    # About two points under the measured scores.
    for name, floor in {"Tokens": 99, "UPOS": 82, "Features": 64, "Lemmas": 80}.items():
        assert scores[name]["raw_text"] > floor, name
