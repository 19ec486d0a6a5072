"""Studies on a mock SLURM cluster, through the real submitit."""

import os
import re
import signal
import sys

import pytest
from support.study_files import (
    BASELINE_ONLY,
    RESULTS,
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

SLURM = {
    "time": 30,
    "partition": "gpu",
    "gpus_per_node": 1,
    "cpus_per_task": 3,
    "without_gpu": {"partition": "cpu"},
}
MOCK_SLURM = {
    # A job's final state is COMPLETED, or the content of the file `final-state`.
    "run-job": """cd "$(dirname "$0")"; export SLURM_JOB_ID=$1 SLURM_NTASKS=1 SLURM_PROCID=0
        echo RUNNING > state$1; bash script$1
        if [ -e final-state ]; then mv final-state state$1
        elif [ -e requeuing ]; then rm requeuing; exec ./run-job $1
        else echo COMPLETED > state$1; fi""",
    "sbatch": """cd "$(dirname "$0")"
        if grep -q "partition=closed" "$1"; then echo "invalid partition" >&2; exit 1; fi
        id=$(($(ls | grep -c '^script') + 1)); cp "$1" script$id; echo PENDING > state$id
        ./run-job $id > log$id 2>&1 < /dev/null &
        echo "Submitted batch job $id" """,
    "srun": f"""echo $$ > "$(dirname "$0")/pid"
        while [ "$1" != {sys.executable} ]; do shift; done; exec setsid "$@" """,
    "sacct": """cd "$(dirname "$0")"
        for f in state*; do s=$(cat $f); echo "${f#state}|${s:-RUNNING}"; done""",
    "squeue": """cd "$(dirname "$0")"; echo >> squeue-calls
        for f in state*; do s=$(cat $f); echo "${f#state}|${s:-RUNNING}"; done | grep -v COMPLETED
        exit 0""",
    "scontrol": 'cd "$(dirname "$0")"; echo "$@" > requeued; touch requeuing',
    "scancel": 'echo "$1" >> "$(dirname "$0")/cancelled"',
}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A directory of mock SLURM commands, which keep their state next to them."""
    pytest.importorskip("submitit")
    directory = tmp_path / "cluster"
    directory.mkdir()
    for name, script in MOCK_SLURM.items():
        (directory / name).write_text(f"#!/bin/bash\n{script}\n")
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    return directory


def send_sigterm_to_job(cluster):
    """Signal every process of the running job step, as SLURM does."""
    os.killpg(int((cluster / "pid").read_text()), signal.SIGTERM)


def test_slurm_jobs_outlive_a_killed_study_and_are_reattached(tmp_path, cluster, capsys):
    study = write_study(tmp_path, systems=BASELINE_ONLY, slurm=SLURM)
    process = start_and_block_training(study)
    process.kill()
    process.communicate()
    # The cluster has no accounting database, and the job is suspended.
    (cluster / "sacct").write_text("#!/bin/bash\necho accounting is disabled >&2; exit 1\n")
    (cluster / "state2").write_text("SUSPENDED")
    assert is_mock_running(tmp_path)
    assert not run_study(study, "--local", exit_code=1)
    assert "may still be running as SLURM job 2" in capsys.readouterr().err

    process = start_with_mock_commands(study)
    assert "jobs to run" in process.stderr.readline()
    (cluster / "squeue-calls").write_text("")
    wait_until(lambda: len((cluster / "squeue-calls").read_text()) >= 3)
    (tmp_path / "hold").unlink()
    process.communicate()
    assert process.returncode == 0
    assert len(read_calls(tmp_path, "train")) == 1
    assert not (cluster / "cancelled").exists()
    assert (tmp_path / RESULTS / "reports/test/report.html").exists()
    preparing, training = ((cluster / f"script{number}").read_text() for number in (1, 2))
    assert "--partition=gpu" in training and "--gpus-per-node=1" in training
    assert "--partition=cpu" in preparing and "--gpus" not in preparing
    [srun] = (line for line in training.splitlines() if line.startswith("srun"))
    assert "--cpus-per-task=3" in srun.split()


def test_a_training_is_requeued_at_the_time_limit(tmp_path, cluster):
    process = start_and_block_training(
        write_study(tmp_path, systems=BASELINE_ONLY, slurm={"time": 1})
    )
    os.kill(int((cluster / "pid").read_text()), signal.SIGUSR2)
    wait_until(lambda: len(read_calls(tmp_path, "train")) == 2)
    (tmp_path / "hold").unlink()
    process.communicate()
    assert (process.returncode, (cluster / "requeued").read_text()) == (0, "requeue 2\n")
    assert (tmp_path / RESULTS / "systems/none/seed1/model.pt").read_text() == "resumed"


def test_back_translation_asks_for_a_gpu_only_to_train_and_translate(tmp_path, cluster):
    (tmp_path / "mono.de").write_text("Ein neuer Satz.\n")
    corpora = {"en-de": make_corpus(monolingual="mono.de")}
    systems = {"bt": {"back_translation": True}}
    steps = run_study(write_study(tmp_path, corpora=corpora, systems=systems, slurm=SLURM))
    assert (steps["train"], steps["filter"], steps["translate"], steps["report"]) == (2, 2, 2, 1)
    scripts = [path.read_text() for path in cluster.glob("script*")]
    gpu_steps = [re.search(r"job-name=(\w+)", text)[1] for text in scripts if "gpus-per" in text]
    assert sorted(gpu_steps) == ["train", "train", "translate", "translate"]


def test_ctrl_c_cancels_slurm_jobs(tmp_path, cluster):
    process = start_and_block_training(write_study(tmp_path, systems=BASELINE_ONLY, slurm=SLURM))
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert (cluster / "cancelled").read_text() == "2\n"


def test_slurm_failures_are_reported(tmp_path, cluster, capsys):
    run_study(
        write_study(tmp_path, systems=BASELINE_ONLY, slurm={"time": 5, "partition": "closed"}),
        exit_code=1,
    )
    assert "sbatch rejected the job: invalid partition" in capsys.readouterr().err
    (tmp_path / "fail").write_text("prepare")
    study = write_study(tmp_path, systems=BASELINE_ONLY, slurm=SLURM)
    run_study(study, exit_code=1)
    assert "the mock was told to fail" in capsys.readouterr().err
    (cluster / "srun").write_text("#!/bin/bash\nexit 1\n")
    run_study(study, exit_code=1)
    assert "SLURM job 2 ended early" in capsys.readouterr().err


def test_slurm_needs_its_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    study = write_study(tmp_path, systems=BASELINE_ONLY, slurm=SLURM)
    assert not run_study(study, exit_code=1)
    assert "pass --local" in capsys.readouterr().err
    assert run_study(study, "--local")["train"] == 1


@pytest.mark.parametrize(
    ("control_file", "state", "submission_count"),
    [("requeuing", "", 1), ("final-state", "PREEMPTED", 2), ("final-state", "FAILED", 2)],
    ids=["requeued by SLURM", "cancelled by SLURM", "exited in its grace time"],
)
def test_a_training_that_is_preempted_with_sigterm_resumes(
    tmp_path, cluster, control_file, state, submission_count
):
    process = start_and_block_training(write_study(tmp_path, systems=BASELINE_ONLY, slurm=SLURM))
    (cluster / control_file).write_text(state)
    send_sigterm_to_job(cluster)
    wait_until(lambda: len(read_calls(tmp_path, "train")) == 2)
    (tmp_path / "hold").unlink()
    process.communicate()
    assert process.returncode == 0 and len(read_calls(tmp_path, "train")) == 2
    assert (tmp_path / RESULTS / "systems/none/seed1/model.pt").read_text() == "resumed"
    scripts = [path.read_text() for path in cluster.glob("script*")]
    assert sum("--job-name=train-" in script for script in scripts) == submission_count


def test_a_job_that_the_user_cancels_is_not_resubmitted(tmp_path, cluster):
    process = start_and_block_training(write_study(tmp_path, systems=BASELINE_ONLY, slurm=SLURM))
    (cluster / "final-state").write_text("CANCELLED by 1000")
    send_sigterm_to_job(cluster)
    assert "SLURM job 2 ended early (CANCELLED)" in process.communicate()[1]
    assert process.returncode == 1 and len(read_calls(tmp_path, "train")) == 1
