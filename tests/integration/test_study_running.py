"""Scheduling, resuming and failures, with mock commands."""

import json
import logging
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.study_files import (
    BASELINE_ONLY,
    RESULTS,
    get_option_value,
    get_option_values,
    is_mock_running,
    make_corpus,
    read_calls,
    run_study,
    start_and_block_training,
    start_with_mock_commands,
    wait_until,
    write_study,
)
from support.study_files import mock_commands as mock_commands

from interleave_plugin.study import directory as study_directory
from interleave_plugin.study import recipe_store
from interleave_plugin.study.execution import gpus, local
from interleave_plugin.study.recipe import Recipe


def test_jobs_are_cached_and_links_match_the_study_file(tmp_path):
    assert run_study(write_study(tmp_path, seeds=[1, 2]), "--jobs", "3")["train"] == 4
    arguments = read_calls(tmp_path, "report")[0]["arguments"]
    runs = [word.partition("=")[0] for word in arguments if word.endswith("translation.txt")]
    assert runs == ["none", "none", "pos", "pos"]
    assert arguments.count("--accuracy") == 2 and "pos=none,pos" in arguments
    assert not run_study(tmp_path / "study.yaml")

    notes = tmp_path / RESULTS / "systems/pos/seed2/notes.txt"
    notes.write_text("mine")
    assert run_study(write_study(tmp_path, seeds=[1])) == {"score": 1, "report": 1}
    assert list(notes.parent.iterdir()) == [notes]
    assert not (tmp_path / RESULTS / "systems/none/seed2").exists()
    assert not run_study(write_study(tmp_path, seeds=[1, 2]))
    assert notes.with_name("test.de").read_text() == "made"


def test_a_moved_directory_works_and_deleted_checkpoints_retrain_only_on_demand(tmp_path):
    run_study(write_study(tmp_path, systems=BASELINE_ONLY))
    moved = str((tmp_path / "study.study").rename(tmp_path / "moved"))
    shutil.rmtree((tmp_path / "moved/results/en-de/all/systems/none/seed1/checkpoints").resolve())
    # The report names the model's absolute path.
    assert run_study(tmp_path / "study.yaml", "--folder", moved) == {"report": 1}
    assert (
        run_study(write_study(tmp_path, systems=BASELINE_ONLY, beam=2), "--folder", moved)["train"]
        == 1
    )


def test_a_failed_system_does_not_stop_the_rest(tmp_path, capsys, caplog):
    study = write_study(tmp_path, seeds=[1, 2])
    (tmp_path / "fail").write_text("--target-tags none")
    assert run_study(study, exit_code=1)["train"] == 2
    assert "en-de/all/none: the mock was told to fail (see " in capsys.readouterr().err
    missing_results = "lacks none seed 1, 2; its baseline, which is replaced by pos"
    assert missing_results in caplog.text
    assert missing_results in " ".join(read_calls(tmp_path, "report")[0]["arguments"])
    assert (tmp_path / RESULTS / "reports/test/report.html").exists()

    (tmp_path / "fail").unlink()
    assert run_study(study) == {"prepare": 1, "train": 2, "translate": 2, "score": 1, "report": 1}
    assert "incomplete" not in " ".join(read_calls(tmp_path, "report")[1]["arguments"])


def test_a_failed_tagger_omits_only_the_error_classes(tmp_path, caplog):
    study = write_study(tmp_path, errors=True, systems=BASELINE_ONLY)
    (tmp_path / "fail").write_text("interleave annotate")
    steps = run_study(study, exit_code=1)
    assert (steps["report"], steps["errors"]) == (1, 0)
    assert "lacks the error classes" in caplog.text


def test_only_runs_the_named_systems_and_reports_all_that_are_done(tmp_path, caplog):
    study = write_study(tmp_path)
    assert run_study(study, "--only", "none")["train"] == 1
    assert "lacks pos seed 1" in caplog.text
    assert run_study(study, "--only", "pos")["train"] == 1
    assert "none=none,none" in read_calls(tmp_path, "report")[1]["arguments"]


def test_jobs_divide_the_cores_and_the_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "count_usable_cores", lambda: 4)
    run_study(write_study(tmp_path))
    threads = {(call["step"], call["OMP_NUM_THREADS"]) for call in read_calls(tmp_path)}
    assert {("train", "2"), ("translate", "1")} <= threads

    monkeypatch.setattr(local, "get_visible_gpus", lambda: ["3", "5"])
    monkeypatch.setattr(gpus, "query_shareable_memory", lambda device_ids: 80_000)
    study = write_study(tmp_path, systems=BASELINE_ONLY, seeds=[8, 9])

    def release_trainings():
        try:
            wait_until(lambda: len(read_calls(tmp_path, "train")) == 4)
        finally:
            (tmp_path / "hold").unlink()

    # A training that has already ended would leave its GPU to the next one.
    (tmp_path / "hold").write_text("fairseq-train")
    with ThreadPoolExecutor() as pool:
        release = pool.submit(release_trainings)
        run_study(study)
        release.result()
    assert {call["CUDA_VISIBLE_DEVICES"] for call in read_calls(tmp_path, "train")[2:]} == {
        "3",
        "5",
    }


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_study_terminates_its_jobs_and_resumes(
    tmp_path, monkeypatch, capsys, signal_number
):
    monkeypatch.setattr(study_directory, "_LOCK_TIMEOUT_SECONDS", 0.2)
    study = write_study(tmp_path, systems=BASELINE_ONLY)
    process = start_and_block_training(study)
    assert not run_study(study, exit_code=1)
    assert "another run" in capsys.readouterr().err

    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[1]
    wait_until(lambda: not is_mock_running(tmp_path))
    (tmp_path / "hold").unlink()
    assert run_study(study) == {"train": 1, "translate": 1, "score": 1, "report": 1}
    assert (tmp_path / RESULTS / "systems/none/seed1/model.pt").read_text() == "resumed"


def test_small_trainings_share_a_gpu_and_are_calibrated_so(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "interleave_plugin")
    monkeypatch.setattr(local, "count_usable_cores", lambda: 8)
    monkeypatch.setattr(local, "get_visible_gpus", lambda: ["0"])
    monkeypatch.setattr(gpus, "TRAININGS_PER_GPU", 4)
    monkeypatch.setattr(gpus, "query_shareable_memory", lambda device_ids: 80_000)
    run_study(write_study(tmp_path, hours=1), "--jobs", "3")
    run_study(write_study(tmp_path, hours=2, seeds=[1, 2, 3, 4, 5], systems=BASELINE_ONLY))
    calibrations = read_calls(tmp_path, "calibrate")
    assert [call["INTERLEAVE_TRAININGS_PER_DEVICE"] for call in calibrations] == ["2", "4"]
    run_study(write_study(tmp_path, systems=BASELINE_ONLY, arch="interleave_transformer_iwslt"))
    assert re.findall(r"up to (\d+) at a time", caplog.text) == ["3", "4", "1"]


def test_a_diverged_training_is_a_failed_job_and_is_not_repeated(tmp_path, capsys):
    study = write_study(tmp_path, systems={"none": None, "unstable": {"train": {"lr": 3}}})
    steps = run_study(study, exit_code=1)
    assert (steps["train"], steps["translate"]) == (2, 1)
    message = "train en-de/all/unstable/seed1: diverged: the final training loss is 102.0 bits"
    assert message in capsys.readouterr().err
    for step in ("score", "report"):
        [failure] = get_option_values("--failed-job", read_calls(tmp_path, step)[0]["arguments"])
        assert failure.startswith(message)
    results = tmp_path / RESULTS / "systems/unstable/seed1"
    assert (results / "train.log").exists() and not (results / "model.pt").exists()

    assert not run_study(study, exit_code=1)
    assert message in capsys.readouterr().err


def test_a_diverged_training_of_an_earlier_release_leaves_the_report(tmp_path):
    study = write_study(tmp_path)
    run_study(study)
    log = tmp_path / RESULTS / "systems/pos/seed1/train.log"
    log.write_text(log.read_text().replace("nll_loss 5", "nll_loss nan"))
    assert run_study(study, exit_code=1) == {"score": 1, "report": 1}
    assert get_option_values("--tags", read_calls(tmp_path, "report")[1]["arguments"]) == [
        "none=none,none"
    ]


def test_translations_of_an_earlier_release_have_no_decoding_report(tmp_path):
    study = write_study(tmp_path)
    run_study(study)
    (tmp_path / RESULTS / "systems/none/seed1/test.decoding.json").resolve().unlink()
    assert run_study(study) == {"score": 1, "report": 1}
    reports = get_option_values("--decoding-report", read_calls(tmp_path, "report")[1]["arguments"])
    assert reports[0] == "none=-" and reports[1].endswith("/decoding.json")


def test_a_test_set_that_is_edited_before_its_job_is_not_translated(tmp_path):
    study = write_study(tmp_path, systems=BASELINE_ONLY)
    source = tmp_path / "test.en.conllu"
    original = source.read_bytes()
    process = start_and_block_training(study)
    source.write_bytes(original.replace(b"NOUN", b"VERB"))
    (tmp_path / "hold").unlink()
    assert f"{source} has changed since the study started" in process.communicate()[1]
    assert process.returncode == 1 and not read_calls(tmp_path, "translate")

    source.write_bytes(original)
    assert run_study(study) == {"translate": 1, "score": 1, "report": 1}


def test_an_input_that_is_edited_and_restored_during_its_job_fails_it(tmp_path):
    study = write_study(tmp_path, systems=BASELINE_ONLY)
    source = tmp_path / "test.en.conllu"
    original, status = source.read_bytes(), source.stat()
    (tmp_path / "hold").write_text("interleave translate")
    process = start_with_mock_commands(study)
    wait_until(lambda: read_calls(tmp_path, "translate"))
    source.write_text("edited")
    source.write_bytes(original)
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    (tmp_path / "hold").unlink()
    assert f"{source} was modified while this job was running" in process.communicate()[1]
    assert run_study(study) == {"translate": 1, "score": 1, "report": 1}


def test_an_input_that_is_edited_after_its_jobs_is_named_in_the_report(tmp_path):
    process = start_and_block_training(write_study(tmp_path, systems=BASELINE_ONLY))
    edited, touched = tmp_path / "train.de.conllu", tmp_path / "test.en.conllu"
    edited.write_text("edited")
    touched.touch()
    (tmp_path / "hold").unlink()
    assert f"{edited} has changed" in process.communicate()[1]
    assert process.returncode == 0
    for step in ("score", "report"):
        [message] = get_option_values("--changed-input", read_calls(tmp_path, step)[0]["arguments"])
        assert message.startswith(f"{edited} has changed")


def test_systems_share_a_stored_number_of_updates(tmp_path):
    def read_update_counts():
        return [
            get_option_value("--max-update", call["arguments"])
            for call in read_calls(tmp_path, "train")
        ]

    study = write_study(tmp_path, train=None, hours=0.5, seeds=[1, 2])
    (tmp_path / "fail").write_text("--seed 2")
    assert run_study(study, exit_code=1)["calibrate"] == 1
    timed_data = get_option_value("--", read_calls(tmp_path, "calibrate")[0]["arguments"])
    assert (tmp_path / "study.study" / timed_data).samefile(
        tmp_path / RESULTS / "systems/pos/seed1/data-bin"
    )

    (tmp_path / "fail").unlink()
    systems = {
        "none": None,
        "pos": {"target_tags": "pos"},
        "slowest": {"source_tags": "msd", "target_tags": "msd"},
    }
    steps = run_study(write_study(tmp_path, train=None, hours=0.5, seeds=[1, 2], systems=systems))
    assert (steps["calibrate"], steps["train"]) == (0, 4)
    # The mock chooses another number each time.
    [update_count] = set(read_update_counts())
    assert update_count.isdecimal()
    run_study(write_study(tmp_path, train=None, hours=1, systems=BASELINE_ONLY))
    assert read_update_counts()[-1] != update_count


def test_a_new_recipe_does_not_retrain_a_finished_study(tmp_path, monkeypatch):
    study = write_study(tmp_path, train=None, systems=BASELINE_ONLY)
    run_study(study)
    monkeypatch.setattr(recipe_store, "get_recipe", lambda pair_count: Recipe(500, {"lr": "0.1"}))
    assert not run_study(study)
    assert run_study(study, "--folder", str(tmp_path / "new"))["train"] == 1
    assert get_option_value("--lr", read_calls(tmp_path, "train")[1]["arguments"]) == "0.1"


def test_a_stored_recipe_without_an_architecture_keeps_the_tiny_one(tmp_path, monkeypatch):
    study = write_study(tmp_path, train=None, systems=BASELINE_ONLY)
    with monkeypatch.context() as patch:
        patch.setattr(recipe_store, "get_recipe", lambda pair_count: Recipe(500, {"lr": "0.1"}))
        run_study(study)
    [training] = read_calls(tmp_path, "train")
    assert get_option_value("--arch", training["arguments"]) == "interleave_transformer_tiny"
    [path] = tmp_path.glob("*/recipes.json")
    records = json.loads(path.read_text())
    for record in records.values():
        del record["architecture"]
    path.write_text(json.dumps(records))
    assert not run_study(study)


def test_the_console_begins_with_the_summary(tmp_path, capsys):
    run_study(write_study(tmp_path, systems=BASELINE_ONLY))
    report = tmp_path / RESULTS / "reports/test/report.html"
    assert capsys.readouterr().out == f"mock summary.txt\n\nReport: {report}\n\nmock scores.md\n"


def test_a_system_without_translation_is_only_measured(tmp_path):
    study = write_study(
        tmp_path,
        corpora={"en-de": make_corpus(aux={"pos": "source"})},
        systems={"none": None, "tagger": {"aux": ["pos"], "translation": False}},
    )
    steps = run_study(study)
    assert (steps["train"], steps["translate"], steps["accuracy"]) == (2, 1, 1)
    tasks = {
        get_option_value("--tasks", call["arguments"]) for call in read_calls(tmp_path, "train")
    }
    assert tasks == {None, "pos"}
    arguments = read_calls(tmp_path, "report")[0]["arguments"]
    assert get_option_value("--accuracy", arguments).startswith("tagger=")
    assert "incomplete" not in get_option_value("--title", arguments)
