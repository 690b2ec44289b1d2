"""The topic `nodes` of `kpulse analyze`."""

from __future__ import annotations

from typing import get_args

from kempnerpulse.analytics.enums import ResultStatus
from kempnerpulse.analytics.fleet import NodeHealth, Status, node_health
from kempnerpulse.analytics.workload import Empty, Workload
from kempnerpulse.core import units
from kempnerpulse.views.sections.model import Column, section_of
from kempnerpulse.views.terminal.screen import Screen
from kempnerpulse.views.terminal.tables import show_section

from .layout import View

_MEANINGS = {
    "silent": "it runs jobs, and sends nothing",
    "stuck": "its spool holds runs that it could not deliver",
    "sick-gpu": "a job saw a serious fault of one of its GPUs",
    "gaps": "samples cover under 80% of its jobs' time",
}


def nodes_view(workload: Workload, top: int | None) -> View:
    """A row for each node, the worst first."""
    nodes = sorted(node_health(workload), key=lambda one: get_args(Status).index(one.status))[:top]
    if not nodes:
        raise Empty(ResultStatus.NO_DATA, "No node has run such a job, or written to the store.")
    columns: list[Column[NodeHealth]] = [
        Column("Node", lambda one: one.node, left=True),
        Column("Status", lambda one: one.status, left=True),
        Column("Release", lambda one: one.release, left=True),
        Column("Runs", lambda one: one.runs, units.quantity),
        Column("Profiled", lambda one: one.profiled_runs, units.quantity),
        Column("Coverage", lambda one: one.coverage_fraction, units.percent),
        Column("In spool", lambda one: one.kept_runs, units.quantity),
        Column("Sick GPUs", lambda one: len(one.sick_gpus), units.quantity),
    ]
    if len({one.cluster for one in nodes}) > 1:
        columns.insert(0, Column("Cluster", lambda one: one.cluster, left=True))
    statuses = {one.status for one in nodes}
    notes = [f"{status}: {text}." for status, text in _MEANINGS.items() if status in statuses]

    def show(screen: Screen) -> None:
        show_section(section_of("Nodes", columns, nodes, notes), screen)

    return View([_row(one) for one in nodes], show)


def _row(one: NodeHealth) -> dict[str, object]:
    return {
        "node": one.node,
        "cluster": one.cluster,
        "status": one.status,
        "release": one.release,
        "runs": one.runs,
        "profiled_runs": one.profiled_runs,
        "coverage_fraction": one.coverage_fraction,
        "last_heard_unix_seconds": one.last_heard,
        "silent_jobs": " ".join(one.silent_jobs) or None,
        "spooled_runs": one.kept_runs,
        "spool_cause": one.spool_cause,
        "sick_gpus": " ".join(f"{uuid}:{status}" for uuid, status in one.sick_gpus.items()) or None,
    }
