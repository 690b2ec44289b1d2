"""A running job's entry in its node's file."""

from __future__ import annotations

from kempnerpulse.archive.store.node_files import RunNow, SickGpu
from kempnerpulse.core.job import Job
from kempnerpulse.core.maths import ratio
from kempnerpulse.summary.job import is_simulated
from kempnerpulse.summary.model import Metered, NodeSummary
from kempnerpulse.summary.recent_model import Recent

SERIOUS_STATUSES = ("WARN", "CRIT")
_SLACK_SECONDS = 5  # For the publisher's own pauses, and a file server that is slow.


def run_now(
    job: Job, node: NodeSummary, before: NodeSummary | None, recent: Recent, interval_seconds: float
) -> RunNow:
    """The entry of a run, still without its finding. `before` is its previous update."""
    return RunNow(
        raw_id=job["raw_id"],
        restart_count=job["restart_count"],
        uid=job["uid"],
        start_unix_seconds=job["start_unix_seconds"],
        cpus=node["cpus"],
        fresh_seconds=2 * interval_seconds + 3 * recent["tick_seconds"] + _SLACK_SECONDS,
        recent=recent,
        cpu_watts=_watts_since(before, node, "cpu_joules"),
        memory_watts=_watts_since(before, node, "memory_joules"),
        finding=None,
        sick_gpus=[
            SickGpu(uuid=gpu["board_uuid"], model=gpu["model"], status=gpu["health"]["status"])
            for gpu in node["gpus"]
            if gpu["health"]["status"] in SERIOUS_STATUSES
        ],
        simulated=is_simulated([node]),
    )


def _watts_since(before: NodeSummary | None, node: NodeSummary, meter: Metered) -> float | None:
    """The job's mean power on a meter between two updates, or since its start."""
    now = node["meters"].get(meter)
    then = before["meters"].get(meter) if before else None
    if not now or not then:
        return now["watts"] if now else None
    joules = now["watts"] * now["seconds"] - then["watts"] * then["seconds"]
    return ratio(max(0.0, joules), now["seconds"] - then["seconds"])
