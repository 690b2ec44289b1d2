"""The gauges of the jobs that are running, from the rows of `kpulse top`."""

from __future__ import annotations

from collections.abc import Mapping

from kempnerpulse.core.config import Settings
from kempnerpulse.reports.top.look import look_at_cluster
from kempnerpulse.reports.top.model import GroupRow, JobRow

from .gauges import Gauges

MOST_ACCOUNTS = 200


def add_running(gauges: Gauges, settings: Settings, names: bool, most_jobs: int) -> None:
    """Add the cluster's totals and, with `names`, the most wasteful accounts and jobs."""
    top = look_at_cluster(settings, {}, "account")
    _add_group(gauges, "cluster", top.total, {})
    if not names:
        return
    for account, row in top.groups[:MOST_ACCOUNTS]:
        _add_group(gauges, "account", row, {"account": account})
    for job in top.jobs[:most_jobs]:
        # Prometheus keeps the label `job` for itself.
        labels = {"job_id": job["id"], "user": job["user"], "account": job["account"]}
        labels["partition"] = job["partition"]
        _add_use(gauges, "job", job, labels)
        gauges.set("job_idle_seconds", "How long it has done no work.", job["idle_seconds"], labels)
        gauges.set("job_data_age_seconds", "The age of its samples.", job["age_seconds"], labels)
    left_out = len(top.jobs[most_jobs:])
    gauges.set("jobs_left_out", "Running jobs without gauges of their own.", left_out)


def _add_group(gauges: Gauges, kind: str, row: GroupRow, labels: Mapping[str, str]) -> None:
    gauges.set(f"{kind}_jobs", "Running jobs.", row["jobs"], labels)
    meaning = "Running jobs whose samples are stale or missing. Figures of use leave them out."
    gauges.set(f"{kind}_jobs_without_data", meaning, row["jobs_without_data"], labels)
    _add_use(gauges, kind, row, labels)


def _add_use(
    gauges: Gauges, kind: str, row: JobRow | GroupRow, labels: Mapping[str, str | None]
) -> None:
    gauges.set(f"{kind}_cpus", "Allocated CPUs.", row["cpus"], labels)
    gauges.set(f"{kind}_gpus", "Allocated GPUs.", row["gpus"], labels)
    labels = {**labels, "simulated": "true" if row["simulated"] else None}
    for name, meaning, value in (
        ("cpu_efficiency_ratio", "The share of its CPUs in use lately.", row["cpu_efficiency"]),
        (
            "gpu_busy_ratio",
            "The share of the time its GPUs were busy lately.",
            row["gpu_busy_fraction"],
        ),
        ("idle_gpus", "Its measured GPUs times the share that was not busy.", row["idle_gpus"]),
        ("memory_bytes", "Memory in use, without cache.", row["memory_bytes"]),
    ):
        gauges.set(f"{kind}_{name}", meaning, value, labels)
    meaning = "Recent power, measured or else modelled. With leaves_out, it is a lower bound."
    partial = {**labels, "leaves_out": row["power_leaves_out"]}
    gauges.set(f"{kind}_power_watts", meaning, row["power_watts"], partial)
