"""The most that any run of a job was seen to need, and how sbatch spells it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.core.config import FindingSettings
from kempnerpulse.core.maths import most, ratio
from kempnerpulse.summary.model import Report

MIB, GIB = 2**20, 2**30
_UNUSED_CORES = 0.01


class Needs(NamedTuple):
    """Per node, where that applies. None: no run measured it."""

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
        """A run without samples counts for what accounting saw: memory, CPU time and length."""
        sampled = [r for r in reports if r["coverage"]["fraction"]] or reports
        nodes = [node for report in sampled for node in report["nodes"]]
        gpus = [gpu for report in sampled for gpu in report["gpus"]]
        bounds = [n["memory_kernel_peak_bytes"] for n in nodes if n["memory_peak_bytes"]]
        return cls(
            runs=len(reports),
            seconds=most(r["job"]["elapsed_seconds"] for r in reports) or 0,
            memory_bytes=most(map(_memory_bytes, reports)),
            kernel_peak_bytes=None if None in bounds else most(bounds),
            cores=most(map(_cores, reports)),
            cores_sampled=any(node["peak_cores"] is not None for node in nodes),
            gpus=max(_gpus_used(report, limits) for report in sampled),
            gpu_memory_bytes=most(gpu["memory_peak_bytes"] for gpu in gpus),
            gpu_busy_fraction=most(gpu["busy_fraction"] for gpu in gpus),
            nodes=max(len(r["job"]["nodes"]) - len(idle_nodes(r, limits)) for r in sampled),
        )


def was_killed_for_memory(report: Report) -> bool:
    return report["job"]["state"] == "OUT_OF_MEMORY" or bool(report["memory"]["oom_kills"])


def memory_limit_bytes(report: Report) -> float | None:
    even = ratio(report["job"]["memory_bytes"], report["job"]["node_count"])
    return most(node["memory_limit_bytes"] for node in report["nodes"]) or even


def _memory_bytes(report: Report) -> float | None:
    """Accounting gives only the whole job's peak, which no node's exceeds."""
    peak = most(node["memory_peak_bytes"] for node in report["nodes"])
    denied = memory_limit_bytes(report) if was_killed_for_memory(report) else None
    return most([report["memory"]["peak_bytes"] if peak is None else peak, denied])


def _cores(report: Report) -> float | None:
    used, elapsed = report["cpu"]["seconds"], report["job"]["elapsed_seconds"]
    mean = used / elapsed / (report["job"]["node_count"] or 1) if used and elapsed else None
    peak = most(node["peak_cores"] for node in report["nodes"])
    return most([mean, peak])


def _was_used(gpu: Report, limits: FindingSettings) -> bool:
    """What was not measured counts as used."""
    return not gpu["activity"] or bool(gpu["busy_fraction"] >= limits.idle_gpu_fraction)


def _gpus_used(report: Report, limits: FindingSettings) -> int:
    job = report["job"]
    if len(report["gpus"]) < (job["gpus"] or 0):
        return math.ceil(float(job["gpus"]) / (len(job["nodes"]) or 1))
    used = [gpu["node"] for gpu in report["gpus"] if _was_used(gpu, limits)]
    return max(map(used.count, set(used)), default=0)


def idle_nodes(report: Report, limits: FindingSettings) -> list[Report]:
    working = {gpu["node"] for gpu in report["gpus"] if _was_used(gpu, limits)}
    return [
        node
        for node in report["nodes"]
        if node["activity"]
        and node["cpu_seconds"] < _UNUSED_CORES * report["job"]["elapsed_seconds"]
        and node["name"] not in working
    ]


def rounded_bytes(size_bytes: float) -> int:
    unit = 50 * MIB if size_bytes <= 2000 * MIB else GIB
    return max(2, math.ceil(size_bytes / unit)) * unit


def memory_option(size_bytes: float, exact: bool = False) -> str:
    mebibytes = math.ceil((size_bytes if exact else rounded_bytes(size_bytes)) / MIB)
    return f"--mem={mebibytes}M" if mebibytes % 1024 else f"--mem={mebibytes // 1024}G"


def rounded_seconds(seconds: float) -> int:
    unit = 300 if seconds <= 3600 else 900 if seconds <= 36000 else 3600
    return max(1, math.ceil(seconds / unit)) * unit


def time_option(seconds: float) -> str:
    days, minutes = divmod(rounded_seconds(seconds) // 60, 1440)
    return f"--time={f'{days}-' * bool(days)}{minutes // 60:02}:{minutes % 60:02}:00"
