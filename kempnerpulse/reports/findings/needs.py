"""The most that any run of a job was seen to need. No advice may ask for less."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.core.finding_settings import FindingSettings
from kempnerpulse.core.maths import most, ratio
from kempnerpulse.reports.model import GpuReport, Report

_UNUSED_CORES = 0.01


class Needs(NamedTuple):
    """The largest figures over some runs; per node, where that applies. None: none measured it."""

    runs: int
    seconds: float
    memory_bytes: float | None
    kernel_peak_bytes: float | None  # An upper bound, so known only if every sampled run has one.
    cores: float | None
    cores_sampled: bool  # False: only means are known.
    gpus: int
    gpu_memory_bytes: float | None
    gpu_busy_fraction: float | None
    nodes: int

    @classmethod
    def of(cls, reports: Sequence[Report], limits: FindingSettings) -> Needs:
        """The needs of these runs.

        A run without samples counts for what accounting saw: memory, CPU time and length.
        """
        sampled = [report for report in reports if report["coverage"]["fraction"]] or reports
        nodes = [node for report in sampled for node in report["nodes"]]
        gpus = [gpu for report in sampled for gpu in report["gpus"]]
        bounds = [node["memory_kernel_peak_bytes"] for node in nodes if node["memory_peak_bytes"]]
        return cls(
            runs=len(reports),
            seconds=most(report["job"]["elapsed_seconds"] for report in reports) or 0,
            memory_bytes=most(map(_memory_bytes, reports)),
            kernel_peak_bytes=None if None in bounds else most(bounds),
            cores=most(map(_cores, reports)),
            cores_sampled=any(node["peak_cores"] is not None for node in nodes),
            gpus=max(_gpus_used(report, limits) for report in sampled),
            gpu_memory_bytes=most(gpu["memory_peak_bytes"] for gpu in gpus),
            gpu_busy_fraction=most(gpu["busy_fraction"] for gpu in gpus),
            nodes=max(_nodes_used(report, limits) for report in sampled),
        )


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
    least_cpu_seconds = _UNUSED_CORES * (report["job"]["elapsed_seconds"] or 0)
    without_cpu_work = {
        node["name"]
        for node in report["nodes"]
        if node["activity"]
        and node["cpu_seconds"] is not None
        and node["cpu_seconds"] < least_cpu_seconds
    }
    return without_cpu_work - with_gpu_work


def _memory_bytes(report: Report) -> float | None:
    """The most memory that one node needed. After a kill, that is at least the limit."""
    peak_bytes = most(node["memory_peak_bytes"] for node in report["nodes"])
    if peak_bytes is None:  # Accounting gives only the whole job's peak, which no node's exceeds.
        peak_bytes = report["memory"]["peak_bytes"]
    reached_bytes = memory_limit_bytes(report) if was_killed_for_memory(report) else None
    return most([peak_bytes, reached_bytes])


def _cores(report: Report) -> float | None:
    """The most cores that one node used: its sampled peak, and at least the mean."""
    job = report["job"]
    cpu_seconds = None if report["cpu"]["implausible"] else report["cpu"]["seconds"]
    mean_cores = ratio(cpu_seconds or None, job["elapsed_seconds"])
    peak_cores = most(node["peak_cores"] for node in report["nodes"])
    return most([ratio(mean_cores, job["node_count"] or 1), peak_cores])


def _was_used(gpu: GpuReport, limits: FindingSettings) -> bool:
    """False only if the GPU was seen to be idle. One that was not measured counts as used."""
    if not gpu["activity"] or gpu["busy_fraction"] is None:
        return True
    return gpu["busy_fraction"] >= limits.idle_gpu_fraction


def _gpus_used(report: Report, limits: FindingSettings) -> int:
    """The most GPUs that one node used. If some were not sampled, all count as used."""
    job = report["job"]
    if job["gpus"] and len(report["gpus"]) < job["gpus"]:
        return math.ceil(job["gpus"] / (len(job["nodes"]) or 1))
    by_node = Counter(gpu["node"] for gpu in report["gpus"] if _was_used(gpu, limits))
    return max(by_node.values(), default=0)


def _nodes_used(report: Report, limits: FindingSettings) -> int:
    return len(report["job"]["nodes"]) - len(idle_node_names(report, limits))
