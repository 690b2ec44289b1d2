"""Reports as Jobstats' summaries, which reportseff, Job Defense Shield and others read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TextIO

from kempnerpulse.reports.model import GpuReport, NodeReport, Report
from kempnerpulse.sources.sacct.jobstats import NO_DATA, TOO_SHORT, JobUse, NodeUse, packed

_LEAST_COVERAGE = 0.9  # The format cannot say that a mean is of a part of the run.


def write_summaries(reports: Sequence[Report], out: TextIO) -> None:
    """Write each run's value on a line. Of several runs, each line begins with the id."""
    for report in reports:
        print(*[report["job"]["id"]] * (len(reports) > 1), summary_of(report), file=out)


def summary_of(report: Report) -> str:
    """A run's value. Its readers take a missing figure for 0, so it has all or none."""
    job, gpus = report["job"], report["gpus"]
    seconds = round(job["elapsed_seconds"] or 0)
    is_whole = report["nodes"] and not report["missing_nodes"] and len(gpus) >= (job["gpus"] or 0)
    if not is_whole or not (report["cpu"]["complete"] or report["live"]):
        return NO_DATA
    if not seconds:  # Readers divide by it.
        return TOO_SHORT
    use = JobUse(gpus=len(gpus), nodes={}, total_time=seconds)
    for node in report["nodes"]:
        own = [gpu for gpu in gpus if gpu["node"] == node["name"]]
        if (part := _node_use(node, own, seconds)) is None:
            return NO_DATA
        use["nodes"][node["name"]] = part
    return packed(use)


def _node_use(node: NodeReport, gpus: list[GpuReport], seconds: float) -> NodeUse | None:
    cpus, cpu_seconds = node["cpus"], node["cpu_seconds"]
    limit_bytes, peak_bytes = node["memory_limit_bytes"], node["memory_peak_bytes"]
    if not cpus or not limit_bytes or cpu_seconds is None or peak_bytes is None:
        return None
    use = NodeUse(
        cpus=cpus,
        total_time=round(cpu_seconds, 1),
        total_memory=int(limit_bytes),
        used_memory=int(peak_bytes),
    )
    for gpu in gpus:
        busy, used, size = gpu["busy_fraction"], gpu["memory_peak_bytes"], gpu["memory_total_bytes"]
        is_own = not gpu["shared"] and gpu["mig_instance"] is None
        is_seen = gpu["busy_sampled_seconds"] >= _LEAST_COVERAGE * seconds - 2
        if busy is None or used is None or not (size and is_own and is_seen):
            return None
        number = str(gpu["index"])
        use.setdefault("gpu_total_memory", {})[number] = size
        use.setdefault("gpu_used_memory", {})[number] = used
        # Readers take exactly 0 for a GPU that never worked.
        percent = max(round(100 * busy, 1), 0.1) if busy else 0.0
        use.setdefault("gpu_utilization", {})[number] = percent
    return use
