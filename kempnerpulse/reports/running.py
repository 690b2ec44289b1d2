"""Reports of running jobs, from their nodes' latest summaries and the controller's facts."""

from __future__ import annotations

import time

from kempnerpulse.archive.store.live import LiveRun, read_live
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.running import (
    CLOCK_SLACK_SECONDS,
    is_current,
    is_fresh,
    live_summary,
)
from kempnerpulse.core.config import Settings
from kempnerpulse.core.slurm_syntax import parse_int
from kempnerpulse.sources.slurm.client import (
    UNSETTLED_STATES,
    QueueEntry,
    SlurmUnavailable,
    query_queue,
)

from .build import build_report
from .clusters import is_here
from .model import Report


def running_reports(job: str, settings: Settings) -> list[Report]:
    """A report for each run under the id that is going on and has sent a summary.

    The controller knows only this cluster's jobs. Those of another are found by their raw ids.
    """
    store = Store(settings.store_path)
    # Without the controller, only a recent summary shows that a job still runs.
    fresh = [run for run in read_live(store, job) if is_fresh(run)]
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
        if is_here(run.job["cluster"]) and is_current(run, entry)
    ]


def _report(run: LiveRun, entry: QueueEntry | None, settings: Settings) -> Report:
    summary = live_summary(run, entry)
    age_seconds = max(0.0, time.time() - summary["job"]["end_unix_seconds"])
    return build_report(summary, settings, live_age_seconds=age_seconds)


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
    profiled = (report["job"] for report in reports if report["profiled"])
    reported = {(run["raw_id"], run["restart_count"] or 0) for run in profiled}
    # A member, or the last run of a requeued job, that has only just ended is still being sealed.
    sealed_until = time.time() - CLOCK_SLACK_SECONDS
    return any(
        entry.state in UNSETTLED_STATES | {"PENDING", "SUSPENDED"}
        or (
            (entry.raw_id, entry.restart_count) not in reported
            and (parse_int(entry.fields["EndTime"]) or 0) > sealed_until
        )
        for entry in entries
    )
