"""The states of SLURM jobs, from `sacct` with `squeue` as the fallback."""

from __future__ import annotations

import logging
import math
import re
import subprocess
import time
from collections.abc import Collection

logger = logging.getLogger(__name__)

PURGED = "no longer listed by SLURM"
# From JOB STATE CODES in squeue(1). A job in any other state, such as SUSPENDED, may still run.
_TERMINAL_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT", PURGED),
)
_COMMAND_TIMEOUT_SECONDS = 60


class SlurmStateMonitor:
    """Queries the states of all watched jobs at once, at most once per interval."""

    query_interval_seconds = 10.0

    def __init__(self, clusters: Collection[str] = ()) -> None:
        """`clusters` are those that jobs are submitted to, if not the local one."""
        self._cluster_options = [f"--clusters={','.join(clusters)}"] if clusters else []
        self._states: dict[str, str | None] = {}
        self._final_states: dict[str, str] = {}
        self._last_query_time = -math.inf
        self._has_warned = False

    def get_final_state(self, job_id: str) -> str | None:
        """Return the job's terminal state, or None while it is active or its state is unknown."""
        self._states.setdefault(job_id, None)
        if time.monotonic() - self._last_query_time >= self.query_interval_seconds:
            states = self._query_states(list(self._states))
            for queried_id, state in states.items():
                # Two queries must agree: a preempted job may be about to be requeued, and a
                # completed job's files may not be visible on this node yet.
                if state in _TERMINAL_STATES and self._states[queried_id] in _TERMINAL_STATES:
                    self._final_states[queried_id] = state
            self._states.update(states)
            self._last_query_time = time.monotonic()
        return self._final_states.get(job_id)

    def unwatch(self, job_id: str) -> None:
        self._states.pop(job_id, None)

    def _query_states(self, job_ids: list[str]) -> dict[str, str]:
        sacct = ["sacct", "--noheader", "--parsable2", "--allocations", "--format=JobID,State"]
        states = self._run_query(sacct, job_ids) or {}
        # The accounting database may be absent, or lag behind a submission or a requeue.
        unconfirmed = [id_ for id_ in job_ids if states.get(id_, PURGED) in _TERMINAL_STATES]
        if not unconfirmed:
            return states
        squeue = ["squeue", "--noheader", "--states=all", "--format=%i|%T"]
        queued = self._run_query(squeue, unconfirmed)
        if queued is not None:
            return {**dict.fromkeys(unconfirmed, PURGED), **states, **queued}
        if not states and not self._has_warned:
            self._has_warned = True
            logger.warning("Neither sacct nor squeue reports the jobs' states; still waiting")
        return states

    def _run_query(self, command: list[str], job_ids: list[str]) -> dict[str, str] | None:
        """Return the state of each listed job, or None if `command` failed."""
        try:
            result = subprocess.run(
                [*command, *self._cluster_options, f"--jobs={','.join(job_ids)}"],
                capture_output=True,
                text=True,
                timeout=_COMMAND_TIMEOUT_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        if result.returncode:
            # squeue exits with this error when asked for a single job that has been purged.
            return {} if "Invalid job id" in result.stderr else None
        rows = re.findall(r"^\s*(\d+)\|([A-Z_]+)", result.stdout, re.MULTILINE)
        return {job_id: state for job_id, state in rows if job_id in job_ids}
