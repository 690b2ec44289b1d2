"""A workflow's figures."""

from __future__ import annotations

from typing import NamedTuple, TypedDict

from kempnerpulse.core.maths import ratio
from kempnerpulse.core.tasks import Manager
from kempnerpulse.ledger.rollup import Totals, TotalsRow
from kempnerpulse.reports.finding_model import FindingJson

from .resources import Resources


class Spread(NamedTuple):
    """A figure over the runs that completed."""

    least: float | None = None
    median: float | None = None
    most: float | None = None


class TaskKind(NamedTuple):
    """The jobs of one kind of task."""

    name: str
    manager: Manager | None
    totals: Totals
    failed_runs: int
    seconds: Spread
    memory_bytes: Spread
    resources: Resources
    finding: FindingJson | None  # That with the most waste.


class Workflow(NamedTuple):
    """Some jobs by their kinds of task, and by whatever a paper says of them."""

    tasks: list[TaskKind]  # In the order of their first starts.
    by_state: dict[str, Totals]  # Without the jobs that ended before they could start.
    by_gpu_model: dict[str, Totals]
    users: list[str]
    clusters: list[str]
    since_unix_seconds: float | None
    until_unix_seconds: float | None
    runs_of_unknown_gpus: int  # Their records do not say whether they held any.

    def total(self) -> Totals:
        """All tasks together."""
        return Totals.of(task.totals for task in self.tasks)


class _TaskName(TypedDict):
    task: str


class TaskRow(_TaskName, TotalsRow):
    """A row of `kpulse workflow`. Its keys and their order are public."""

    workflow_manager: Manager | None
    failed_runs: int
    least_seconds: float | None
    median_seconds: float | None
    most_seconds: float | None
    least_memory_bytes: float | None
    median_memory_bytes: float | None
    most_memory_bytes: float | None
    gib_hours: float | None
    unused_core_hours: float | None
    unused_gib_hours: float | None
    suggested_memory_bytes: int | None
    suggested_seconds: int | None
    suggested_cpus: int | None
    suggestion_is_certain: bool | None
    nothing_cut_because: str | None
    finding: str | None


def unused_core_hours(totals: Totals) -> float | None:
    """Of the runs whose CPU time is known."""
    judged = totals.sums.get("judged_core_seconds")
    return judged and max(0, judged - totals.sums.get("used_core_seconds", 0)) / 3600


def unused_gib_hours(totals: Totals) -> float | None:
    """Beyond the peaks, of the runs whose peak is known."""
    judged = totals.sums.get("judged_byte_seconds")
    return judged and max(0, judged - totals.sums.get("used_byte_seconds", 0)) / 3600 / 2**30


def task_row(task: TaskKind) -> TaskRow:
    """The flat row of a kind of task."""
    memory, seconds, cpus, withheld, _ = task.resources
    amounts = [amount for amount in (memory, seconds, cpus) if amount]
    return {
        "task": task.name,
        **task.totals.row(),
        "workflow_manager": task.manager,
        "failed_runs": task.failed_runs,
        "least_seconds": task.seconds.least,
        "median_seconds": task.seconds.median,
        "most_seconds": task.seconds.most,
        "least_memory_bytes": task.memory_bytes.least,
        "median_memory_bytes": task.memory_bytes.median,
        "most_memory_bytes": task.memory_bytes.most,
        "gib_hours": ratio(task.totals.sums.get("gib_seconds"), 3600),
        "unused_core_hours": unused_core_hours(task.totals),
        "unused_gib_hours": unused_gib_hours(task.totals),
        "suggested_memory_bytes": memory.value if memory else None,
        "suggested_seconds": seconds.value if seconds else None,
        "suggested_cpus": cpus.value if cpus else None,
        "suggestion_is_certain": all(amount.certain for amount in amounts) if amounts else None,
        "nothing_cut_because": withheld,
        "finding": task.finding["id"] if task.finding else None,
    }
