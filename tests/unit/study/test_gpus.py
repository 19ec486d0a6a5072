"""Sharing GPUs, with a mock nvidia-smi and mock processes."""

from types import SimpleNamespace

import pytest
from support.study_files import write_study

from interleave_plugin.study.config.study_file import read_study
from interleave_plugin.study.execution import gpus, local
from interleave_plugin.study.planning.jobs import Job


@pytest.mark.parametrize(
    ("answer", "core_count", "system", "expected"),
    [
        ("80000, Default", 16, {}, 4),
        ("80000, Default", 6, {}, 3),
        ("80000, Default", 1, {}, 1),
        ("9000, Default", 16, {}, 2),
        ("900, Default", 16, {}, 1),
        ("80000, Exclusive_Process", 16, {}, 1),
        ("[N/A], Default", 16, {}, 1),
        (None, 16, {}, 1),
        ("80000, Default", 16, {"target_tags": "msd", "train": {"max-tokens": 4096}}, 4),
        ("80000, Default", 16, {"train": {"max-tokens": 50_000}}, 1),
        ("80000, Default", 16, {"train": {"decoder-embed-dim": 1024}}, 1),
        ("80000, Default", 16, {"arch": "interleave_mbart"}, 1),
    ],
)
def test_sharing_is_bounded_by_cores_memory_and_model_size(
    tmp_path, monkeypatch, answer, core_count, system, expected
):
    if answer:
        script = f'#!/bin/sh\n[ "$1" = --id=3,5 ] && echo "80000, Default" && echo "{answer}"\n'
        (tmp_path / "nvidia-smi").write_text(script)
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpus, "TRAININGS_PER_GPU", 4)
    study = read_study(write_study(tmp_path, systems={"none": None, "other": system}))
    assert gpus.choose_jobs_per_gpu(["3", "5"], core_count, list(study.systems)) == expected


class MockProcess:
    def __init__(self, *_, env, **__):
        self.gpu, self.is_finished = env["CUDA_VISIBLE_DEVICES"], False
        self.trial_count = env.get(local.TRIAL_COUNT_VARIABLE)

    def has_finished(self):
        return self.is_finished


def test_a_job_takes_the_least_loaded_gpu_and_a_calibration_its_free_slots(monkeypatch):
    monkeypatch.setattr(local, "get_visible_gpus", lambda: ["3", "5"])
    monkeypatch.setattr(local, "JobProcess", MockProcess)
    directory = SimpleNamespace(reset_job_directory=lambda job: None)
    launcher = local.LocalLauncher(directory, 0, [Job("train", "", [])] * 9, [], capacity=6)

    def start_job(step):
        assert launcher.has_free_slot()
        return launcher.start(Job(step, "", []))

    processes = [start_job(step) for step in ("train", "prepare", "train", "train", "train")]
    assert [process.gpu for process in processes] == ["3", "5", "5", "3", "5"]
    for index in (1, 2, 4):
        processes[index].is_finished = True
    calibrations = [start_job("calibrate"), start_job("calibrate")]
    assert [(each.gpu, each.trial_count) for each in calibrations] == [("5", "3"), ("3", "1")]
    assert not launcher.has_free_slot()
