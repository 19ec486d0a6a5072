"""`interleave run PAIRS.tsv`: the generated study file and its jobs."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from support.study_files import get_commands, get_option_value, write_pair_table

from interleave_plugin.errors import InputError
from interleave_plugin.study import generation, running

LANGS = ("-s", "de", "-t", "en")
TREEBANK = "1\tHund\tHund\tNOUN\t_\t_\t_\t_\t_\t_\n"


@pytest.fixture(autouse=True)
def available_taggers(monkeypatch):
    """The (language, library) pairs that load, as mocks. Only stanza's predict lemmas."""
    available = {("de", "spacy"), ("de", "stanza"), ("en", "stanza")}

    def load_tagger(lang, options):
        if (lang, options.tagger) not in available:
            raise InputError("not installed")
        return SimpleNamespace(predicts_lemmas=lambda: options.tagger == "stanza")

    monkeypatch.setattr(generation, "load_tagger", load_tagger)
    return available


@pytest.fixture
def pairs(tmp_path):
    return write_pair_table(tmp_path / "my pairs é.tsv")


def read_generated_study(pairs):
    return yaml.safe_load((pairs.with_suffix(".study") / "study.yaml").read_text("utf-8"))


def get_taggers(commands):
    return {
        tuple(get_option_value(flag, command) for flag in ("--lang", "--tagger", "--model"))
        for command in get_commands(commands, "annotate")
    }


def test_tags_are_compared_with_no_tags_and_a_dummy_tag(pairs, dry_run):
    commands = dry_run(pairs, *LANGS, "--hours", 2)
    assert get_taggers(commands) == {("de", "spacy", None), ("en", "stanza", None)}
    report = " ".join(get_commands(commands, "report")[0])
    for tags in ("none=none,none", "msd=msd,msd", "lemma-msd=msd,lemma-msd", "dummy=dummy,dummy"):
        assert f"--tags {tags}" in report
    [calibration] = get_commands(commands, "calibrate")
    assert get_option_value("--hours", calibration) == "2.0"
    assert dry_run(pairs.with_suffix(".study") / "study.yaml") == commands
    assert not (pairs.with_suffix(".study") / "study.study").exists()


def test_the_held_out_sets_share_no_sentence_with_training(pairs, dry_run):
    [command] = get_commands(dry_run(pairs, *LANGS, "--holdout", 7), "split")
    directory = pairs.with_suffix(".study")
    subprocess.run([sys.executable, *command[1:]], cwd=directory, check=True)
    sides = {path.name: path.read_text("utf-8").splitlines() for path in directory.glob("jobs/*/*")}
    splits = [list(zip(sides[f"{s}.de"], sides[f"{s}.en"])) for s in ("train", "valid", "test")]
    expected = {tuple(row.split("\t")[1::-1]) for row in pairs.read_text("utf-8").splitlines()[1:]}
    assert sorted(pair for split in splits for pair in split) == sorted(expected)
    assert [len(split) for split in splits[1:]] == [7, 7]
    for lang in ("de", "en"):
        assert set(sides[f"train.{lang}"]).isdisjoint(
            sides[f"valid.{lang}"] + sides[f"test.{lang}"]
        )


def test_a_missing_tagger_is_reported_and_the_other_side_is_compared(pairs, dry_run, caplog):
    commands = dry_run(pairs, *LANGS, "--tagger", "spacy")
    assert "No tagger for en" in caplog.text and "--treebank en=FILE" in caplog.text
    assert get_taggers(commands) == {("de", "spacy", None)}
    [report] = get_commands(commands, "report")
    assert {"msd=msd,none", "dummy=dummy,none", "--no-errors"} <= set(report)


def test_without_taggers_the_baseline_is_trained(pairs, dry_run, available_taggers, caplog):
    available_taggers.clear()
    assert len(get_commands(dry_run(pairs, *LANGS), "train")) == 1
    assert "only the system without tags" in caplog.text


@pytest.mark.parametrize(("prefix", "name"), [("en=", "a=b.conllu"), ("", "en_ewt-ud-dev.conllu")])
def test_a_treebank_trains_that_language_s_tagger(pairs, dry_run, prefix, name):
    treebank = pairs.with_name(name)
    treebank.write_text(TREEBANK)
    commands = dry_run(pairs, *LANGS, "--treebank", f"{prefix}{treebank}")
    [training] = get_commands(commands, "train-tagger")
    assert training[:5] == ["interleave", "train-tagger", "--lang", "en", str(treebank)]
    assert get_option_value("--text", training).endswith("/train.en")
    tagger = get_option_value("-o", training)
    assert get_taggers(commands) == {("de", "spacy", None), ("en", None, tagger)}


@pytest.mark.parametrize(
    ("lemma", "tagger", "expected"),
    [
        ("Hund", None, ["lemma-msd", "lemma-msd"]),
        ("_", None, ["lemma-msd", "msd"]),
        (None, "stanza", ["lemma-msd", "lemma-msd"]),
        (None, "spacy", [None, None]),
    ],
)
def test_lemmas_are_tried_on_the_sides_that_have_them(pairs, dry_run, lemma, tagger, expected):
    treebank = pairs.with_name("tree.conllu")
    treebank.write_text(TREEBANK.replace("Hund\tNOUN", f"{lemma}\tNOUN"))
    options = ["--tagger", tagger] if tagger else ["--treebank", f"de={treebank}"]
    dry_run(pairs, "-s", "en", "-t", "de", *options)
    system = read_generated_study(pairs)["systems"].get("lemma-msd", {})
    assert [system.get("source_tags"), system.get("target_tags")] == expected


def test_edits_to_the_generated_file_are_kept(pairs, dry_run, get_error_message, monkeypatch):
    monkeypatch.setattr(running, "validate_flags", lambda system: None)
    dry_run(pairs, *LANGS)
    path = pairs.with_suffix(".study") / "study.yaml"
    path.write_text(path.read_text("utf-8").replace("seeds: [1]", "seeds: [1, 2]"), "utf-8")
    assert len(get_commands(dry_run(pairs, *LANGS), "train")) == 10
    assert "written with other options" in get_error_message(pairs, *LANGS, "--hours", 3)
    assert read_generated_study(pairs)["seeds"] == [1, 2]


@pytest.mark.parametrize("langs", [("no", "pt-BR"), ("pt-br", "zh-hant")])
def test_language_codes_survive_the_study_file(pairs, dry_run, langs):
    commands = dry_run(pairs, "-s", langs[0], "-t", langs[1], "--columns", 2, 1)
    [command] = get_commands(commands, "prepare")
    assert (get_option_value("-s", command), get_option_value("-t", command)) == langs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "needs -s LANG and -t LANG"),
        (("-s", "de", "-t", "de"), "must differ"),
        ((*LANGS, "--hours", "nan"), "--hours must be a positive number"),
        ((*LANGS, "--holdout", 500), "choose a smaller holdout"),
        ((*LANGS, "--treebank", "tree.conllu"), "name its language, as de=FILE or en=FILE"),
        ((*LANGS, "--treebank", "de=missing.conllu"), "missing.conllu"),
        ((*LANGS, "--target-model", "missing"), "not installed"),
        ((*LANGS, "--data", "."), "--data has no effect"),
    ],
)
def test_invalid_options_write_nothing(pairs, get_error_message, options, message):
    assert message in get_error_message(pairs, *options)


def test_generation_options_are_rejected_for_a_study_file(tmp_path, get_error_message):
    assert "--hours is for a table" in get_error_message(tmp_path / "study.yaml", "--hours", 1)
