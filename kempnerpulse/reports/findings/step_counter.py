"""Telling from a job's annotated step counter that it has stopped making progress."""

from __future__ import annotations

from typing import NamedTuple

from kempnerpulse.core.units import duration

from .case import Case
from .io_course import moves_data_at_the_end

_LEAST_RISES = 3  # Fewer show no pace.
_LEAST_OVERDUE = 3  # The silence, as a multiple of the longest one before it.


class Standstill(NamedTuple):
    """The time from a step counter's last rise to the end of the samples."""

    seconds: float
    evidence: str


def standstill(case: Case) -> Standstill | None:
    """The counter's last silence, if it is far longer than any before and nothing explains it."""
    progress = case.report["progress"]
    if not progress or not case.nodes or progress["rises"] < _LEAST_RISES:
        return None
    seconds = progress["quiet_seconds"]
    is_overdue = seconds >= _LEAST_OVERDUE * (progress["longest_pause_seconds"] or 0)
    if not is_overdue or not case.is_long(seconds, case.limits.hang_seconds):
        return None
    # A last checkpoint, or a phase or a step that came after the counted work, is progress too.
    starts = [one["start_unix_seconds"] for one in (*case.report["steps"], *case.report["phases"])]
    last_rise = progress["last_rise_unix_seconds"]
    if any(start is not None and start >= last_rise for start in starts):
        return None
    if moves_data_at_the_end(case, seconds):
        return None
    return Standstill(
        seconds,
        f"The step counter stayed at {progress['last_step']:,} for the last {duration(seconds)}; "
        f"until then, a step took {duration(progress['seconds_per_step'])}.",
    )
