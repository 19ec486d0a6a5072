"""Planning and running back-translation, with mock commands."""

import json
import logging
from types import SimpleNamespace

import pytest
import yaml
from support.study_files import (
    FLAGS,
    RESULTS,
    get_option_value,
    get_option_values,
    make_corpus,
    read_calls,
    run_study,
    write_pair_table,
    write_study,
)
from support.study_files import mock_commands as mock_commands

from interleave_plugin.cli.main import main
from interleave_plugin.errors import InputError
from interleave_plugin.study import generation, recipe_store
from interleave_plugin.study.planning import back_translation
from interleave_plugin.study.recipe import Recipe

MIXED = {"back_translation": True}
SYSTEMS = {"none": None, "bt": MIXED}


def write_mixed_study(directory, line_count=20, corpus=None, **changes):
    (directory / "mono.de").write_text("".join(f"Satz {n}\n" for n in range(line_count)))
    corpora = {"en-de": {"monolingual": "mono.de", **(corpus or make_corpus())}}
    return write_study(directory, **{"corpora": corpora, "systems": SYSTEMS, **changes})


def read_command(directory, path):
    """Return the command of the job that made `path` under the results."""
    job_directory = (directory / RESULTS / path).resolve().parent
    return json.loads((job_directory / "done.json").read_text())["command"]


def test_systems_groups_and_seeds_share_one_reverse_model(tmp_path):
    study = write_mixed_study(
        tmp_path,
        seeds=[1, 2],
        groups={"a": None, "b": {"arch": "interleave_rnn"}},
        reverse_model={"beam": 2, "train": {"dropout": 0.4}},
    )
    steps = run_study(study)
    assert (steps["train"], steps["filter"], steps["report"]) == (9, 2, 2)
    data = read_command(tmp_path, "back-translation/data-bin")
    assert [get_option_value(flag, data) for flag in ("-s", "-t")] == ["de", "en"]
    assert get_option_value("--valid", data).endswith("valid.de.conllu")
    training = read_command(tmp_path, "back-translation/checkpoints")
    assert [get_option_value(flag, training) for flag in ("--lr", "--dropout")] == ["0.01", "0.4"]
    beams = [get_option_value("--beam", c["arguments"]) for c in read_calls(tmp_path, "translate")]
    assert sorted(beams) == ["2", *"5" * 8]
    assert not run_study(study)


def test_adding_back_translation_keeps_the_other_systems(tmp_path):
    run_study(write_study(tmp_path, systems={"none": None}, train=None, hours=1))
    steps = run_study(write_mixed_study(tmp_path, train=None, hours=1))
    assert (steps["calibrate"], steps["train"]) == (2, 2)


@pytest.mark.parametrize(
    ("line_count", "upsample", "copy_count"), [(20, None, 1), (360, None, 3), (20, 5, 5)]
)
def test_the_recipe_fits_the_mixture_and_is_stored(
    tmp_path, monkeypatch, line_count, upsample, copy_count
):
    def get_recipe(pair_count):
        architecture = "interleave_rnn" if pair_count == 60 else "interleave_transformer"
        return Recipe(1000 + pair_count, {"lr": "0.1", "max-epoch": str(pair_count)}, architecture)

    monkeypatch.setattr(recipe_store, "get_recipe", get_recipe)
    systems = {"bt": {**MIXED, "upsample": upsample}}
    study = write_mixed_study(tmp_path, line_count, train=None, systems=systems)
    run_study(study)
    data = read_command(tmp_path, "systems/bt/seed1/data-bin")
    *real, synthetic = get_option_values("--train", data)
    assert real == [str(tmp_path / "train.en.conllu")] * copy_count
    assert synthetic.endswith("synthetic.en.gz")
    training = read_command(tmp_path, "systems/bt/seed1/checkpoints")
    assert get_option_value("--max-epoch", training) == str(60 * copy_count + line_count)
    assert get_option_value("--arch", training) == "interleave_rnn"
    reverse_data = read_command(tmp_path, "back-translation/data-bin")
    assert get_option_value("--vocab-size", reverse_data) == "1060"
    assert get_option_value("--destdir", reverse_data) in get_option_value("--spm-model", data)

    monkeypatch.setattr(recipe_store, "get_recipe", None)
    monkeypatch.setattr(recipe_store, "_SYNTHETIC_PAIRS_PER_REAL_PAIR", 0.1)
    assert not run_study(study)


def test_a_new_test_set_retrains_only_if_the_monolingual_text_has_its_sentence(tmp_path, caplog):
    caplog.set_level(logging.INFO, "interleave_plugin")
    run_study(write_mixed_study(tmp_path))
    (tmp_path / "news.en").write_text("News\n")
    corpus = make_corpus(test={"news": ["news.en", "news.de"]})
    for reference, training_count in (("Neu", 0), ("Satz 7", 1)):
        (tmp_path / "news.de").write_text(reference + "\n")
        assert run_study(write_mixed_study(tmp_path, corpus=corpus))["train"] == training_count
    assert "19 of 20 sentences kept; dropped: 1 in a validation or test set" in caplog.text


def test_a_failed_shard_is_repeated_alone(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(back_translation, "_SHARD_SIZE", 8)
    study = write_mixed_study(tmp_path)
    (tmp_path / "fail").write_text("shard2.de.gz -o")
    assert run_study(study, exit_code=1)["translate"] == 4
    assert "lacks bt seed 1" in caplog.text
    (tmp_path / "fail").unlink()
    steps = run_study(study)
    assert (steps["train"], steps["translate"]) == (1, 2)
    assert read_command(tmp_path, "back-translation/synthetic.en.gz").count("--shard") == 3


def test_a_diverged_reverse_model_translates_nothing(tmp_path):
    study = write_mixed_study(tmp_path, reverse_model={"train": {"lr": 3}})
    steps = run_study(study, exit_code=1)
    assert (steps["train"], steps["translate"]) == (2, 1)
    failure = get_option_value("--failed-job", read_calls(tmp_path, "report")[0]["arguments"])
    assert failure.startswith("train en-de/all/reverse_model: diverged")
    assert not run_study(study, exit_code=1)


@pytest.mark.parametrize(
    ("suffix", "text", "tagger", "trained_langs", "tagged_count"),
    [
        (".conllu", "mono.de", None, {"en", "de"}, 2),
        (".conllu", "mono.de", {"name": {"de": "spacy"}}, {"en"}, 2),
        (".conllu", "mono.de.conllu", None, {"en"}, 1),
        ("", "mono.de", None, set(), 2),
    ],
)
def test_synthetic_pairs_are_tagged_like_the_real_ones(
    tmp_path, suffix, text, tagger, trained_langs, tagged_count
):
    (tmp_path / "mono.de.conllu").write_text("1\tHund\tHund\tNOUN\t_\t_\t_\t_\t_\t_\n")
    systems = {"pos": {**MIXED, "source_tags": "pos", "target_tags": "pos"}}
    corpus = make_corpus(suffix, monolingual=text)
    run_study(write_mixed_study(tmp_path, corpus=corpus, systems=systems, tagger=tagger))
    taggers = [call["arguments"] for call in read_calls(tmp_path, "train-tagger")]
    assert {get_option_value("--lang", arguments) for arguments in taggers} == trained_langs
    inputs = [call["arguments"][2] for call in read_calls(tmp_path, "annotate")]
    assert sum("/synthetic." in path for path in inputs) == tagged_count


@pytest.mark.parametrize(
    ("changes", "text", "message"),
    [
        ({"systems": {"none": None}}, None, "monolingual: has no effect"),
        ({"corpora": {"en-de": make_corpus()}}, None, "back_translation needs text in de"),
        ({"upsample": 2}, None, "upsample: needs back_translation, which none lacks"),
        ({"reverse_model": {"seeds": [2]}}, None, "seeds: unknown key"),
        ({"reverse_model": {"beam": 1}, "systems": {"a": None}}, None, "no system has back_tr"),
        ({"corpus": make_corpus(monolingual="test.en")}, None, "is named as en text"),
        ({"corpus": make_corpus(monolingual=["mono.de", "test.de.conllu"])}, None, "all CoNLL-U"),
        ({"corpus": make_corpus(monolingual="train.de")}, None, "60 in the training pairs"),
        ({"train": FLAGS}, "1\tEin Satz.\n2\tNoch einer.\n", "mono.de: this is a table"),
        ({"train": FLAGS}, "Ein Sa@@ tz\n", "line 1: this text is segmented"),
    ],
)
def test_invalid_input_is_rejected_before_any_job(tmp_path, capsys, changes, text, message):
    study = write_mixed_study(tmp_path, **changes)
    if text:
        (tmp_path / "mono.de").write_text(text)
    assert not run_study(study, exit_code=1)
    assert message in capsys.readouterr().err


def test_one_command_compares_back_translation_with_the_real_pairs_alone(tmp_path, monkeypatch):
    def load_tagger(lang, options):
        if lang == "en":
            raise InputError("not installed")
        return SimpleNamespace(predicts_lemmas=lambda: True)

    monkeypatch.setattr(generation, "load_tagger", load_tagger)
    pairs = write_pair_table(tmp_path / "pairs.tsv")
    arguments = ["run", str(pairs), "-s", "en", "-t", "de", "--monolingual"]
    assert main([*arguments, str(pairs)]) == 1
    assert not (tmp_path / "pairs.study").exists()
    (tmp_path / "mono.txt").write_text("Ein neuer Satz.\n")
    assert main([*arguments, str(tmp_path / "mono.txt")]) == 0
    study = yaml.safe_load((tmp_path / "pairs.study/study.yaml").read_text("utf-8"))
    mixed = ["none-bt", "msd-bt", "lemma-msd-bt", "pos-bt", "dummy-bt"]
    assert list(study["systems"]) == ["none", *mixed]
    assert len(read_calls(tmp_path, "train")) == 7
    report = read_calls(tmp_path, "report")[0]["arguments"]
    assert get_option_values("--back-translated", report) == list(study["systems"])[1:]
    assert get_option_value("--train", read_calls(tmp_path, "filter")[0]["arguments"]).endswith(
        "de"
    )


def test_the_stored_options_of_an_earlier_release_still_match():
    assert "monolingual" not in generation.GenerationOptions("pairs.tsv", ["en", "de"]).to_json()
