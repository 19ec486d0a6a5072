"""Progress and divergence, from training logs."""

import logging

import pytest

from interleave_plugin.analysis.learning_curves import LogRecord
from interleave_plugin.study.directory import StudyDirectory
from interleave_plugin.study.execution.progress import ProgressReporter
from interleave_plugin.study.planning.jobs import Job, Output
from interleave_plugin.study.training_log import (
    TrainingLimits,
    detect_divergence,
    parse_training_progress,
)


def format_training_line(epoch, batch, updates):
    return f"| train_inner | epoch {epoch:03}:  {batch} / 100 loss=1, num_updates={updates}, \n"


def test_the_nearer_limit_gives_the_training_progress():
    log = format_training_line(1, 50, 50) + format_training_line(3, 50, 250)
    assert (
        parse_training_progress(log, TrainingLimits(10, 0))
        == parse_training_progress(log, TrainingLimits(10, 5000))
        == 0.25
    )
    assert parse_training_progress(log, TrainingLimits(10, 500)) == 0.5
    assert parse_training_progress(log, TrainingLimits(0, 0)) is None
    log += "date | INFO | train | epoch 003 | loss 1 | num_updates 300 | lr 0.1\n"
    assert parse_training_progress(log, TrainingLimits(10, 0)) == 0.3


def test_remaining_time_is_estimated_from_the_rate_of_a_resumed_training(tmp_path, caplog):
    caplog.set_level(logging.INFO, "interleave_plugin")
    directory, now = StudyDirectory(tmp_path), [0]
    jobs = [Job("train", seed, [seed, Output("out"), "--max-epoch", "10"]) for seed in "123"]
    progress = ProgressReporter(directory, 2, [], clock=lambda: now[0])
    progress.add_jobs(jobs)
    directory.reset_job_directory(jobs[0])
    progress.on_job_started(jobs[0])
    for now[0], epoch in ((100, 5), (200, 6)):
        (directory.get_job_directory(jobs[0]) / "log").write_text(format_training_line(epoch, 0, 0))
        progress.poll()
    # An epoch takes 100 s, so 500 + 1,000 + 1,000 s are left, for two workers.
    assert caplog.messages == [
        "[0/3, ? left] running train 1 40%",
        "[0/3, about 20:50 left] running train 1 50%",
    ]


@pytest.mark.parametrize(
    ("train", "valid", "expected"),
    [
        ([9, 6, 4], [8, 6, 5], None),
        ([9, 3, 0.1], [8, 9, 16], None),
        ([9, 1, 4], [8, 6, 6], None),
        ([9, 60, 5], [8, 70, 6], None),
        ([12.5], [12.4], None),
        ([], [], None),
        ([101, 102], [106, 103], "102.0 bits per token, and a uniform guess has 11.0"),
        ([101, 102], [], "102.0 bits per token"),
        ([15], [], None),
        ([15], [15], "15.0 bits per token"),
        ([9, 4, 9], [8, 5, 9], "rose from 4.0 to 9.0"),
        ([9, 4], [8, "nan"], "NaN or infinite"),
        ([9, "inf"], [8, 7], "NaN or infinite"),
    ],
    ids=[
        "converged",
        "overfitted",
        "restarted",
        "recovered",
        "untrained",
        "empty log",
        "exploded",
        "exploded without validation",
        "high without validation",
        "high with validation",
        "collapsed",
        "nan",
        "inf",
    ],
)
def test_divergence_is_told_apart_from_other_curves(train, valid, expected):
    records = [
        LogRecord(subset, {"loss": 1, "nll_loss": float(loss)})
        for subset, losses in (("train", train), ("valid", valid))
        for loss in losses
    ]
    message = detect_divergence(records, vocab_size=2048)
    assert message is None if expected is None else expected in message


def test_a_multitask_training_is_judged_by_its_translation_loss():
    records = [LogRecord("train", {"loss": 9, "mt_loss": 40, "pos_loss": 1})]
    assert "40.0 bits" in detect_divergence(records, vocab_size=2048)
