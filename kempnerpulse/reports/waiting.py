"""Waiting until a job has ended and its report is there."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator

from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.slurm.client import (
    UNSETTLED_STATES,
    NoSlurm,
    SlurmUnavailable,
    query_queue,
)

from .choice import choose_job
from .clusters import is_here
from .find import find_reports
from .lookup import Missing, is_path
from .model import Report
from .running import has_more_to_run

_SEALING_SECONDS = 60  # For this long after its end, a job may be in neither Slurm nor the store.
_UNKNOWN_SECONDS = 20  # The same for an id that Slurm has not shown at all, as a mistyped one.
_LONGEST_PAUSE_SECONDS = 15.0
_UNFINISHED_STATES = UNSETTLED_STATES | {"PENDING", "SUSPENDED", "STOPPED", "REQUEUED", "RESIZING"}


def wait_for_report(
    job: str, settings: Settings, cluster: str | None, say: Callable[[str], None]
) -> None:
    """Return once the job's report is final, or once none can be expected any more."""
    if is_path(job):
        return
    was_queued = is_here(cluster) and _wait_for_end(job, say)
    deadline = time.monotonic() + (_SEALING_SECONDS if was_queued else _UNKNOWN_SECONDS)
    for _ in _with_pauses():
        try:
            found = find_reports(job, settings, lambda _: None, cluster, for_people=True)
            runs = choose_job(found).runs
        except Missing:
            runs = []
        else:
            if _are_final(job, runs):
                return
        if time.monotonic() > deadline and not any(run["live"] for run in runs):
            return


def _are_final(job: str, runs: list[Report]) -> bool:
    is_sealing = any(
        not run["profiled"]
        and (run["job"]["end_unix_seconds"] or 0) > time.time() - _SEALING_SECONDS
        for run in runs
    )
    return not is_sealing and not has_more_to_run(job, runs)


def _wait_for_end(job: str, say: Callable[[str], None]) -> bool:
    """Wait while the controller has the job as unfinished. True if it knew the job at all."""
    was_queued = False
    has_said = False
    for _ in _with_pauses():
        try:
            entries = query_queue(job)
        except NoSlurm:
            break
        except SlurmUnavailable:  # A restart of the controller should not end a long wait.
            if was_queued:
                continue
            break
        was_queued |= bool(entries)
        unfinished = [entry for entry in entries if entry.state in _UNFINISHED_STATES]
        if not unfinished:
            break
        if os.environ.get("SLURM_JOB_ID") in {entry.raw_id for entry in unfinished}:
            raise KpulseError(f"Job {job} would wait for its own end. Leave out --wait inside it.")
        if not has_said:
            say(f"Waiting for job {job} to end.")
            has_said = True
    return was_queued


def _with_pauses() -> Iterator[None]:
    """Yield without end, with ever longer pauses, so that a long wait spares the controller."""
    pause_seconds = 0.5
    while True:
        yield
        time.sleep(pause_seconds)
        pause_seconds = min(1.2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
