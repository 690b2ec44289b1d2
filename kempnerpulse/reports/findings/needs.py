"""The most that any run of a job was seen to need. No advice may ask for less."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.core.finding_settings import FindingSettings
from kempnerpulse.core.maths import most, ratio
from kempnerpulse.core.metrics.processes import RUNNABLE
from kempnerpulse.reports.model import GpuReport, NodeReport, Report
from kempnerpulse.summary.demands import LEAST_WORKING_CORES, UNUSED_CORES, file_bytes


class Needs(NamedTuple):
    """The largest figures over some runs; per node, where that applies. None: none measured it."""

    runs: int
    seconds: float
    memory_bytes: float | None
    memory_with_files_bytes: float | None  # With the pages of files that it maps or reads again.
    kernel_peak_bytes: float | None  # An upper bound, so known only if every sampled run has one.
    seen_to_the_end: bool  # False: that peak was last read while a step still ran.
    cores: float | None
    cores_sampled: bool  # False: only means are known.
    threads: int | None  # The most that were ready to run at one moment, up to the node's CPUs.
    gpus: int
    gpu_memory_bytes: float | None
    gpu_busy_fraction: float | None
    nodes: int
    task_imbalance: float  # The busiest task's CPU time over the mean of its step's tasks.
    unknown_because: str | None  # Why the job may need more than all this, so that nothing is cut.
    weighed_elsewhere: bool = False  # Another report knows, and `unknown_because` says which.

    @classmethod
    def of(
        cls, reports: Sequence[Report], limits: FindingSettings, unknown_because: str | None = None
    ) -> Needs:
        """The needs of these runs.

        A run without samples counts for what accounting saw: memory, CPU time and length. One
        whose file was left unread needs no more than those that were read.
        """
        runs = len(reports)
        reports = [report for report in reports if "unread_file" not in report] or reports
        sampled = [report for report in reports if report["coverage"]["fraction"]] or reports
        nodes = [node for report in sampled for node in report["nodes"]]
        gpus = [gpu for report in sampled for gpu in report["gpus"]]
        bounds = [node["memory_kernel_peak_bytes"] for node in nodes if node["memory_peak_bytes"]]
        step_totals = [report["job"]["step_totals"] for report in reports]
        return cls(
            runs=runs,
            seconds=most(report["job"]["elapsed_seconds"] for report in reports) or 0,
            memory_bytes=most(map(_memory_bytes, reports)),
            memory_with_files_bytes=most(map(_memory_with_files_bytes, reports)),
            kernel_peak_bytes=None if None in bounds else most(bounds),
            seen_to_the_end=all(node["complete"] for node in nodes),
            cores=most(map(_cores, reports)),
            cores_sampled=any(node["peak_cores"] is not None for node in nodes),
            threads=max(filter(None, map(_runnable_threads, nodes)), default=None),
            gpus=max(_gpus_used(report, limits) for report in sampled),
            gpu_memory_bytes=most(gpu["memory_peak_bytes"] for gpu in gpus),
            gpu_busy_fraction=most(gpu["busy_fraction"] for gpu in gpus),
            nodes=max(_nodes_used(report, limits) for report in sampled),
            task_imbalance=most(one["task_imbalance"] for one in step_totals if one) or 1.0,
            unknown_because=unknown_because,
        )


def why_it_may_need_more(report: Report) -> str | None:
    """What cut a part of the run's work short, even if the job completed."""
    if has_failed_step(report):
        return "a step failed, and may need more once it works"
    if was_killed_for_memory(report):
        return "a process was killed for lack of memory, and may need more once it works"
    if any(map(failed_during_the_run, report["gpus"])):
        return "a GPU failed, and the job may need more on one that works"
    return None


def failed_during_the_run(gpu: GpuReport) -> bool:
    """True if it was lost, had an Xid error that was not a program's own, or lost a row."""
    health = gpu["health"]
    return bool(health["lost"] or health["hardware_xid"] or health["new_uncorrectable_rows"])


def has_failed_step(report: Report) -> bool:
    """True if a step that srun started failed, however the job itself ended."""
    job = report["job"]
    if job["step_totals"]:
        return job["step_totals"]["failed_count"] > 0
    known_to_fail = any(step["failed"] and step["name"] != "batch" for step in report["steps"])
    return known_to_fail or bool(job["highest_step_exit_code"] or job["failed_step_count"])


def was_killed_for_memory(report: Report) -> bool:
    """True if the kernel killed any of the job's processes for lack of memory."""
    return report["job"]["state"] == "OUT_OF_MEMORY" or bool(report["memory"]["oom_kills"])


def memory_limit_bytes(report: Report) -> float | None:
    """The memory that the job had on one node: the largest limit seen, else an even share."""
    even_share = ratio(report["job"]["memory_bytes"], report["job"]["node_count"])
    return most(node["memory_limit_bytes"] for node in report["nodes"]) or even_share


def idle_node_names(report: Report, limits: FindingSettings) -> set[str]:
    """The nodes on which neither a CPU nor a GPU did any work. One without samples is not idle."""
    with_gpu_work = {gpu["node"] for gpu in report["gpus"] if _was_used(gpu, limits)}
    least_cpu_seconds = UNUSED_CORES * (report["job"]["elapsed_seconds"] or 0)
    without_cpu_work = {
        node["name"]
        for node in report["nodes"]
        if node["activity"]
        and node["cpu_seconds"] is not None
        and node["cpu_seconds"] < least_cpu_seconds
    }
    return without_cpu_work - with_gpu_work


def ever_worked(node: NodeReport) -> bool:
    """True if the node's CPUs did real work at any time, however briefly."""
    return (node["peak_cores"] or 0) >= LEAST_WORKING_CORES


def _memory_bytes(report: Report) -> float | None:
    """The most memory that one node needed. After a kill, that is at least the limit."""
    peak_bytes = most(node["memory_peak_bytes"] for node in report["nodes"])
    if peak_bytes is None:  # Accounting gives only the whole job's peak, which no node's exceeds.
        peak_bytes = report["memory"]["peak_bytes"]
    reached_bytes = memory_limit_bytes(report) if was_killed_for_memory(report) else None
    return most([peak_bytes, reached_bytes])


def _memory_with_files_bytes(report: Report) -> float | None:
    """The most that one node needed to run at full speed."""
    with_files = (
        node["memory_peak_bytes"] + file_bytes(node["metrics"], node["memory_cache_bytes"])
        for node in report["nodes"]
        if node["memory_peak_bytes"] is not None
    )
    return most([_memory_bytes(report), *with_files])


def _cores(report: Report) -> float | None:
    """The most cores that one node used: its sampled peak, and at least the mean."""
    job = report["job"]
    cpu_seconds = None if report["cpu"]["implausible"] else report["cpu"]["seconds"]
    mean_cores = ratio(cpu_seconds or None, job["elapsed_seconds"])
    peak_cores = most(node["peak_cores"] for node in report["nodes"])
    return most([ratio(mean_cores, job["node_count"] or 1), peak_cores])


def _runnable_threads(node: NodeReport) -> int | None:
    stats = node["metrics"].get(RUNNABLE.name)
    if not stats or not stats["peak"]:
        return None
    return round(min(stats["peak"], node["cpus"] or math.inf))


def _was_used(gpu: GpuReport, limits: FindingSettings) -> bool:
    """False only if the GPU was seen to be idle. One that was not measured counts as used."""
    if not gpu["activity"] or gpu["busy_fraction"] is None:
        return True
    return gpu["busy_fraction"] >= limits.idle_gpu_fraction


def _gpus_used(report: Report, limits: FindingSettings) -> int:
    """The most GPUs that one node needed. If some were not sampled, all count as used.

    A GPU that ran any kernel is needed. So are those before it, since programs choose by number.
    """
    job = report["job"]
    if job["gpus"] and len(report["gpus"]) < job["gpus"]:
        return math.ceil(job["gpus"] / (len(job["nodes"]) or 1))
    seen: Counter[str] = Counter()
    needed = 0
    for gpu in report["gpus"]:
        seen[gpu["node"]] += 1
        if _was_used(gpu, limits) or gpu["busy_fraction"]:
            needed = max(needed, seen[gpu["node"]])
    return needed


def _nodes_used(report: Report, limits: FindingSettings) -> int:
    """The nodes that it needed. One that worked briefly may have held data, or run a step."""
    needed = {node["name"] for node in report["nodes"] if ever_worked(node)}
    return len(report["job"]["nodes"]) - len(idle_node_names(report, limits) - needed)
