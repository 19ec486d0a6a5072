"""SLURM's job states, from mock `sacct` and `squeue` commands."""

import pytest

from interleave_plugin.study.execution.slurm_states import PURGED, SlurmStateMonitor

FAILING = "echo 'connection refused' >&2; exit 1"
INVALID_ID = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
ACTIVE_STATES = ["PENDING", "RUNNING", "SUSPENDED", "RESIZING", "STOPPED", "REQUEUE_HOLD"]


@pytest.mark.parametrize(
    ("sacct", "squeue", "expected"),
    [
        *((f"echo '7|{state}'", FAILING, None) for state in ACTIVE_STATES),
        ("echo '7|OUT_OF_MEMORY'; echo '7.batch|RUNNING'", INVALID_ID, "OUT_OF_MEMORY"),
        ("echo '7|CANCELLED by 1000'", None, "CANCELLED"),
        ("echo '7|PREEMPTED'", "true", "PREEMPTED"),
        ("echo '7|PREEMPTED'", "echo '7|PENDING'", None),
        ("true", "echo '7|CONFIGURING'", None),
        (None, "echo '7|SUSPENDED'", None),
        (None, "echo '7|TIMEOUT'", "TIMEOUT"),
        (FAILING, INVALID_ID, PURGED),
        (FAILING, "echo '70|RUNNING'", PURGED),
        (FAILING, FAILING, None),
    ],
)
def test_only_terminal_states_end_a_job(tmp_path, monkeypatch, sacct, squeue, expected):
    for name, script in (("sacct", sacct), ("squeue", squeue)):
        if script:
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monitor = SlurmStateMonitor()
    monitor.query_interval_seconds = 0
    assert [monitor.get_final_state("7") for _ in range(2)] == [None, expected]
