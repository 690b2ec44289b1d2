"""Where a zero in a load only means that the ledger does not know."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from kempnerpulse.core import units

from .mechanisms import aggregate
from .timeline import period
from .workload import Empty, Workload

_QUIET_SECONDS = 86400  # A cluster may well be idle for less.


def unsized(workload: Workload, resource: str) -> Iterator[str]:
    """A dump without ReqTRES, for one, has no GPU count for the jobs that never started."""
    column, what = {"cores": ("cpus", "cores"), "gpus": ("gpus", "GPUs")}[resource]
    lacking = f"{workload.present} WHERE {column} IS NULL AND begins IS NOT NULL"
    ((runs,),) = aggregate(workload, lacking, [], ["count(*)"])
    if runs:
        yield f"Left out: {units.count(runs, 'run')} with an unknown number of {what}."


def uncovered(workload: Workload) -> Iterator[str]:
    """Dates that reach well beyond all jobs of the chosen jobs' clusters."""
    own = "coalesce(cluster, '') IN (SELECT coalesce(cluster, '') FROM clusters WHERE chosen)"
    ((first, last),) = aggregate(workload, f"clusters WHERE {own}", [], ["min(first), max(last)"])
    if first is None:
        return
    with suppress(Empty):
        since, until = period(workload)
        for word, edge, beyond in (("before", first, first - since), ("after", last, until - last)):
            if beyond > _QUIET_SECONDS:
                day = f"{workload.moment(edge):%F %R}"
                yield f"The ledger has no job {word} {day}; that time counts as idle."
