"""Warnings for a load over time, in which a zero may only mean that the ledger does not know."""

from __future__ import annotations

from collections.abc import Iterator

from kempnerpulse.core import units

from .timeline import period
from .workload import Empty, Workload

_LONGEST_IDLE_SECONDS = 86400  # A cluster may really have been idle for this long.


def unsized(workload: Workload, resource: str) -> Iterator[str]:
    """A warning, if some runs' number of "cores" or "gpus" is unknown.

    For example, a dump without ReqTRES has no GPU count for the jobs that never started.
    """
    column, noun = {"cores": ("cpus", "cores"), "gpus": ("gpus", "GPUs")}[resource]
    if runs := workload.count(f"{workload.present} WHERE {column} IS NULL AND begins IS NOT NULL"):
        yield f"Left out: {units.count(runs, 'run')} with an unknown number of {noun}."


def uncovered(workload: Workload) -> Iterator[str]:
    """A warning for each end of the period that lies well beyond all jobs of its clusters."""
    own = "coalesce(cluster, '') IN (SELECT coalesce(cluster, '') FROM clusters WHERE chosen)"
    ((first, last),) = workload.aggregate(f"clusters WHERE {own}", [], ["min(first)", "max(last)"])
    if first is None:
        return
    try:
        since, until = period(workload)
    except Empty:
        return
    for word, edge, seconds in (("before", first, first - since), ("after", last, until - last)):
        if seconds > _LONGEST_IDLE_SECONDS:
            moment = f"{workload.moment(edge):%F %R}"
            yield f"The ledger has no job {word} {moment}; that time counts as idle."
