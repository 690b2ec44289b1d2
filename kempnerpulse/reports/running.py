"""Reports of running jobs, from their nodes' latest summaries and the controller's facts."""

from __future__ import annotations

import math
import time

from kempnerpulse.archive.store.live import LiveRun, read_live
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.slurm_syntax import parse_duration, parse_int
from kempnerpulse.sources.slurm.client import (
    UNSETTLED_STATES,
    QueueEntry,
    SlurmUnavailable,
    query_queue,
)
from kempnerpulse.summary.job import summarise

from .build import build_report
from .clusters import is_here
from .model import Report

_FRESH_SECONDS = 300  # Without the controller, only a recent summary shows that a job still runs.
_CLOCK_SLACK_SECONDS = 60


def running_reports(job: str, settings: Settings) -> list[Report]:
    """A report for each run under the id that is going on and has sent a summary.

    The controller knows only this cluster's jobs. Those of another are found by their raw ids.
    """
    store = Store(settings.store_path)
    fresh = [run for run in read_live(store, job) if _is_fresh(run)]
    try:
        entries = query_queue(job, timeout_seconds=5)
    except SlurmUnavailable:
        return [_report(run, None, settings) for run in fresh]
    elsewhere = [_report(run, None, settings) for run in fresh if not is_here(run.job["cluster"])]
    return elsewhere + [
        _report(run, entry, settings)
        for entry in entries
        if entry.state in ("RUNNING", "SUSPENDED")
        for run in read_live(store, entry.raw_id)
        if is_here(run.job["cluster"]) and _is_current(run, entry)
    ]


def _is_fresh(run: LiveRun) -> bool:
    return run.job["end_unix_seconds"] > time.time() - _FRESH_SECONDS


def _is_current(run: LiveRun, entry: QueueEntry) -> bool:
    """True if the summaries are of the run in the queue, and not left over from an earlier one."""
    start_unix_seconds = parse_int(entry.fields["StartTime"]) or 0
    sampled_since_start = run.job["end_unix_seconds"] + _CLOCK_SLACK_SECONDS >= start_unix_seconds
    return run.job["restart_count"] == entry.restart_count and sampled_since_start


def _report(run: LiveRun, entry: QueueEntry | None, settings: Settings) -> Report:
    job = entry.complete(run.job) if entry else run.job.copy()
    job["state"] = entry.state if entry else "RUNNING"
    # The controller's times run on to now, or to the deadline; the samples do not.
    for name in ("start_unix_seconds", "end_unix_seconds", "elapsed_seconds"):
        job[name] = run.job[name]
    if entry:
        job["elapsed_seconds"] = min(job["elapsed_seconds"], _seconds_if_suspended(entry))
    age_seconds = max(0.0, time.time() - job["end_unix_seconds"])
    return build_report(summarise(job, run.parts), settings, live_age_seconds=age_seconds)


def _seconds_if_suspended(entry: QueueEntry) -> float:
    """How long the job has run if it was suspended for a while, and else infinity."""
    start_unix_seconds = parse_int(entry.fields["StartTime"])
    used_seconds = parse_duration(entry.fields["TimeUsed"])
    if not start_unix_seconds or used_seconds is None:
        return math.inf
    suspended_seconds = time.time() - start_unix_seconds - used_seconds
    return used_seconds if suspended_seconds > _CLOCK_SLACK_SECONDS else math.inf


def has_more_to_run(job: str, reports: list[Report]) -> bool:
    """True if these reports will change: the job runs, is requeued, or has members to come."""
    if any(report["live"] for report in reports):
        return True
    if not any(is_here(report["job"]["cluster"]) for report in reports):
        return False
    try:
        entries = query_queue(job, timeout_seconds=5)
    except SlurmUnavailable:
        return False
    reported = {report["job"]["raw_id"] for report in reports if report["profiled"]}
    # A member that has only just ended is still being sealed.
    sealed_until = time.time() - _CLOCK_SLACK_SECONDS
    return any(
        entry.state in UNSETTLED_STATES | {"PENDING", "SUSPENDED"}
        or (
            entry.fields["JobID"] not in reported
            and (parse_int(entry.fields["EndTime"]) or 0) > sealed_until
        )
        for entry in entries
    )
