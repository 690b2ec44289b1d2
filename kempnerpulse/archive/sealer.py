"""The node's one sealer: `python -I -m kempnerpulse.archive.sealer SPOOL CONFIG`.

It works through the runs that have ended. Every step can be repeated, and a run's files leave
the spool last, so whatever fails here is tried again after the node's next job.
"""

from __future__ import annotations

import fcntl
import io
import os
import sys
import time
from contextlib import suppress

from ..config import load_settings
from ..errors import KpulseError
from ..identification import hostname_in
from ..sampler.log import node_log
from ..sampler.request import read_request
from ..sampler.spool import SpooledRun, try_lock
from ..sampler.tenancy import move_out
from ..scheduler.client import UNSETTLED_STATES, NoSlurm, QueueEntry, SlurmUnavailable
from ..scheduler.gres import allocated_names
from ..scheduler.job import Job, cpus_on_node, job_from_environment
from .background import open_lock, step_back, watched
from .courier import send_report
from .files import as_service_account
from .store import Store

_LINGER_SECONDS = 2.0  # A burst of jobs pays for the imports once.
_POLL_SECONDS = 0.1
_SAMPLER_PATIENCE_SECONDS = 30.0
_SETTLE_PATIENCE_SECONDS = 240.0  # The controller forgets a job after 300, unless told otherwise.
_LONGEST_LOG_BYTES = 1 << 20


class _StillCompleting(Exception):
    """Slurm has not yet decided the job's state, or does not answer."""


class Sealer:
    def __init__(self, spool: str, config: str) -> None:
        self._spool, self._config = spool, config
        self._failed: set[str] = set()
        self._retry_at: dict[str, float] = {}

    def pending(self) -> list[SpooledRun]:
        return [run for run in SpooledRun.ended(self._spool) if run.key not in self._failed]

    def work(self) -> None:
        leave_at = time.monotonic() + _LINGER_SECONDS
        while (runs := self.pending()) or time.monotonic() < leave_at:
            for run in runs:
                if time.monotonic() >= self._retry_at.get(run.key, 0):
                    self._attempt(run)
                leave_at = time.monotonic() + _LINGER_SECONDS
            time.sleep(_POLL_SECONDS)

    def _attempt(self, run: SpooledRun) -> None:
        try:
            waited_seconds = time.time() - run.times()[1]
            if run.sampling() and 0 <= waited_seconds < _SAMPLER_PATIENCE_SECONDS:
                return
            move_out(run)
            _deliver(run, self._config)
            run.remove()
            self._retry_at.pop(run.key, None)
        except _StillCompleting:
            self._retry_at[run.key] = time.monotonic() + min(waited_seconds / 2, 20)
        except Exception as error:
            self._failed.add(run.key)
            cause = error if isinstance(error, KpulseError | OSError) else repr(error)
            node_log(f"run {run.key}")(f"kept in the spool for the next try: {cause}")


def _deliver(run: SpooledRun, config: str) -> None:
    # Here, so that a sealer which finds the lock taken never loads h5py.
    from ..summary.node import NodeFacts
    from .meeting import Meeting
    from .seal import seal

    settings = load_settings(config)
    if settings.store is None:
        raise KpulseError("the configuration names no store")
    env, (start, end) = run.epilog_environment(), run.times()
    job, node = job_from_environment(env, start, end), hostname_in(env)
    if node not in job["nodes"]:
        job["nodes"].append(node)
    cpus = cpus_on_node(env, job["nodes"].index(node))
    facts = NodeFacts(node, start, end, cpus, len(set(allocated_names(env))))
    meeting = Meeting.of(Store(settings.store), job)

    with as_service_account(settings):
        leftover = meeting.claim(f"{node}-stale") if meeting.left_by_earlier_run(job) else None
    if leftover:
        leftover.conclude(settings, lambda _: None)

    exists = os.path.exists(run.journal)
    with (
        open(run.journal, "rb") if exists else io.BytesIO() as journal,
        as_service_account(settings),
    ):
        claimed: Meeting | None = meeting.claimed_by(node)
        if claimed and not claimed.path.exists():
            meeting.open(settings.private)
            if not meeting.part(node).exists():
                seal(journal, job, facts, meeting.part(node))
            claimed = meeting.claim(node) if meeting.has_all(job) else None
    published = claimed and claimed.conclude(settings, lambda job: _settled_entry(job, end))
    if published and read_request(env, settings.plugin).report:
        try:
            send_report(published, env, config)
        except Exception as error:  # The job file is safe, so this is not tried again.
            node_log(f"job {job['raw_id']}")(f"its report was not written: {error}")


def _settled_entry(job: Job, ended_unix_seconds: float) -> QueueEntry | None:
    from .meeting import ask_controller

    patient = 0 <= time.time() - ended_unix_seconds < _SETTLE_PATIENCE_SECONDS
    try:
        entry = ask_controller(job)
    except SlurmUnavailable as error:
        if patient and not isinstance(error, NoSlurm):
            raise _StillCompleting from None
        node_log(f"job {job['raw_id']}")(f"name and state stay unknown: {error}")
        return None
    same_run = entry and entry.restart_count == job["restart_count"]
    if entry and same_run and entry.state in UNSETTLED_STATES - {"RUNNING"} and patient:
        raise _StillCompleting
    return entry


def main() -> None:
    spool, config = sys.argv[1:]
    step_back(spool, log := node_log("sealer"))
    sealer, lock = Sealer(spool, config), open_lock(f"{spool}/sealer.lock")

    def work() -> bool:
        fcntl.flock(lock, fcntl.LOCK_UN)
        # An epilog that finds the lock held starts no sealer, so look again after letting go.
        while sealer.pending() and try_lock(lock, fcntl.LOCK_EX):
            sealer.work()
            with suppress(OSError):
                if os.path.getsize(log := f"{spool}/kpulse.log") > _LONGEST_LOG_BYTES:
                    os.replace(log, f"{log}.1")
            fcntl.flock(lock, fcntl.LOCK_UN)
        return True

    watched(work, config, log)


if __name__ == "__main__":
    main()
