"""A running job's summary, from its live files and the controller's facts."""

from __future__ import annotations

import math
import time

from kempnerpulse.core.slurm_syntax import parse_duration, parse_int
from kempnerpulse.sources.slurm.queue_entry import QueueEntry
from kempnerpulse.summary.joining import summarise
from kempnerpulse.summary.model import Summary

from .live import LiveRun

_FRESH_SECONDS = 300
CLOCK_SLACK_SECONDS = 60  # By which a node's clock may differ from the controller's.


def is_fresh(run: LiveRun) -> bool:
    """True if every node that has sent samples has sent recent ones."""
    return run.job["end_unix_seconds"] > time.time() - _FRESH_SECONDS


def is_current(run: LiveRun, entry: QueueEntry) -> bool:
    """True if the summaries are of the run in the queue, and not left over from an earlier one."""
    start_unix_seconds = parse_int(entry.fields["StartTime"]) or 0
    sampled_since_start = run.job["end_unix_seconds"] + CLOCK_SLACK_SECONDS >= start_unix_seconds
    return run.job["restart_count"] == entry.restart_count and sampled_since_start


def live_summary(run: LiveRun, entry: QueueEntry | None) -> Summary:
    """The run until its latest samples. `entry` is the controller's, if that answered."""
    job = entry.complete(run.job) if entry else run.job.copy()
    job["state"] = entry.state if entry else "RUNNING"
    # The controller's times run on to now, or to the deadline; the samples do not.
    for name in ("start_unix_seconds", "end_unix_seconds", "elapsed_seconds"):
        job[name] = run.job[name]
    if entry:
        job["elapsed_seconds"] = min(job["elapsed_seconds"], _seconds_if_suspended(entry))
    return summarise(job, run.parts)


def _seconds_if_suspended(entry: QueueEntry) -> float:
    """How long the job has run if it was suspended for a while, and else infinity."""
    start_unix_seconds = parse_int(entry.fields["StartTime"])
    used_seconds = parse_duration(entry.fields["TimeUsed"])
    if not start_unix_seconds or used_seconds is None:
        return math.inf
    suspended_seconds = time.time() - start_unix_seconds - used_seconds
    return used_seconds if suspended_seconds > CLOCK_SLACK_SECONDS else math.inf
