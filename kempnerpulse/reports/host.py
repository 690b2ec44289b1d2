"""A report's I/O, waiting, processes and progress, from its metrics and its nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kempnerpulse.core.cpu_lists import parse_cpu_list
from kempnerpulse.core.maths import ratio
from kempnerpulse.core.metrics import processes
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.summary.model import NodeSummary, Progress, Stats
from kempnerpulse.summary.programs import active_seconds

from .host_model import Io, ProcessReport, WaitBasis, Waiting


def io_of(metrics: Mapping[str, Stats]) -> Io:
    def total(metric: Metric) -> float | None:
        return metrics[metric.name]["total"] if metric.name in metrics else None

    read = metrics.get(processes.READ.name)
    return {
        "read_bytes": total(processes.READ),
        "write_bytes": total(processes.WRITTEN),
        "storage_read_bytes": total(processes.STORAGE_READ),
        "storage_write_bytes": total(processes.STORAGE_WRITTEN),
        "coverage_fraction": read["coverage_fraction"] if read else None,
        # Pressure can miss a wait for a network file system, which the samples see.
        **_longest(metrics, {"pressure": "io_stall_seconds", "sampled": processes.BLOCKED.name}),
    }


def cpu_waiting(metrics: Mapping[str, Stats]) -> Waiting:
    if processes.CPU_WAIT.name in metrics:
        return _longest(metrics, {"scheduler": processes.CPU_WAIT.name})
    return _longest(metrics, {"pressure": "cpu_stall_seconds"})


def memory_waiting(metrics: Mapping[str, Stats]) -> Waiting:
    if "memory_stall_seconds" in metrics:
        return _longest(metrics, {"pressure": "memory_stall_seconds"})
    return _longest(metrics, {"sampled": processes.PAGING.name})


def processes_of(nodes: Sequence[NodeSummary]) -> list[ProcessReport]:
    """The programs of all nodes, the most active first."""
    reports: list[ProcessReport] = [
        {
            "node": node["name"],
            **one,
            "cores": ratio(one["cpu_seconds"], one["seconds"]),
            "runnable_threads": ratio(one["runnable_thread_seconds"], one["seconds"]),
            "blocked_fraction": ratio(one["blocked_seconds"], one["seconds"]),
            "stacked_fraction": ratio(one["stacked_seconds"], one["seconds"]),
            "busiest_cores": ratio(one["busiest_cpu_seconds"], one["busiest_seconds"]),
            "allowed_cpu_count": len(parse_cpu_list(one["allowed_cpus"] or "")) or None,
        }
        for node in nodes
        for one in node["programs"]
    ]
    return sorted(reports, key=lambda one: -active_seconds(one))


def latest_progress(nodes: Sequence[NodeSummary]) -> Progress | None:
    """That of the node on which the step counter rose last."""
    known = [node["progress"] for node in nodes if node["progress"]]
    return max(known, key=lambda progress: progress["last_rise_unix_seconds"], default=None)


def _longest(metrics: Mapping[str, Stats], names: Mapping[WaitBasis, str]) -> Waiting:
    """The waiting by whichever of these metrics saw most."""
    measured = [basis for basis, name in names.items() if name in metrics]
    basis = max(measured, key=lambda one: metrics[names[one]]["total"] or 0, default=None)
    stats = metrics[names[basis]] if basis else None
    return {
        "wait_seconds": stats["total"] if stats else None,
        "wait_fraction": stats["mean"] if stats else None,
        "wait_basis": basis,
        "wait_coverage_fraction": stats["coverage_fraction"] if stats else None,
    }
