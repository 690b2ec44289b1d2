"""Whether a job was moving data at some time of its run, so that such time is not called idle."""

from __future__ import annotations

from kempnerpulse.core.metrics import processes as metrics
from kempnerpulse.reports.model import NodeReport

from .case import MIB, Case

_LEAST_BYTES_PER_SECOND = MIB  # Logs and heartbeats stay far below this.
_LEAST_BLOCKED_BYTES_PER_SECOND = 1024  # A process that is blocked and moves less is stuck.


def moves_data(case: Case, first_seconds: float, last_seconds: float) -> bool:
    """True if some node read or wrote for most of this time, counted from the job's start."""
    return any(
        _moving_fraction(node.report, first_seconds / case.seconds, last_seconds / case.seconds)
        >= 0.5
        for node in case.nodes
    )


def moves_data_at_the_end(case: Case, seconds: float) -> bool:
    """The same for the run's last `seconds`."""
    return moves_data(case, case.seconds - seconds, case.seconds)


def moves_data_in_the_pause(case: Case) -> bool:
    """The same for the long pause that all CPUs and GPUs have in common."""
    if not case.common_pause_seconds:
        return False
    began = max(one["longest_pause_unix_seconds"] or 0 for one in case.all_activities)
    first_seconds = began - (case.job["start_unix_seconds"] or 0)
    return moves_data(case, first_seconds, first_seconds + case.common_pause_seconds)


def moving_idle_seconds(case: Case) -> float:
    """Of the long idle start, tail and pause, the time that went into reading and writing.

    The idle start and tail of GPUs are left out, since they are reported whatever filled them.
    """
    seconds = case.common_pause_seconds if moves_data_in_the_pause(case) else 0.0
    if not case.has_gpus and moves_data(case, 0, case.idle_start_seconds):
        seconds += case.idle_start_seconds
    if not case.has_gpus and moves_data_at_the_end(case, case.idle_tail_seconds):
        seconds += case.idle_tail_seconds
    return seconds


def _moving_fraction(node: NodeReport, first_fraction: float, last_fraction: float) -> float:
    """The share of the trends' points between these shares of the run in which data moved."""
    names = (metrics.READ, metrics.WRITTEN, metrics.STORAGE_READ, metrics.BLOCKED)
    trends = [node["trends"].get(metric.name, []) for metric in names]
    count = max(map(len, trends))
    moving = []
    for at in range(round(first_fraction * count), round(last_fraction * count)):
        *rates, blocked = (trend[at] or 0 if 0 <= at < len(trend) else 0 for trend in trends)
        least = _LEAST_BLOCKED_BYTES_PER_SECOND if blocked >= 0.5 else _LEAST_BYTES_PER_SECOND
        moving.append(max(rates) >= least)
    return sum(moving) / len(moving) if moving else 0.0
