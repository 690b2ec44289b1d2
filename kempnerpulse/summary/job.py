"""Nodes' summaries joined into a job's, and the totals that reports and the ledger share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kempnerpulse.core.job import Job
from kempnerpulse.core.maths import mean, ratio, total

from .gpu_model import GpuSummary
from .model import HOUR_SECONDS, NodeSummary
from .unsampled import covered_fraction


def hours_of(job: Job) -> list[tuple[float, float]]:
    """The run cut at each full hour: at least one piece, even for a run of no length."""
    start, end = job["start_unix_seconds"], job["end_unix_seconds"]
    first = math.floor(start / HOUR_SECONDS)
    hours = range(first, max(first + 1, math.ceil(end / HOUR_SECONDS)))
    return [(max(start, h * HOUR_SECONDS), min(end, (h + 1) * HOUR_SECONDS)) for h in hours]


def node_memory_bytes(job: Job, node: NodeSummary) -> float | None:
    """A node's part of the job's memory. Its cgroup's limit may be padded, or the whole node's."""
    limit, asked = node["memory_limit_bytes"], job["memory_bytes"]
    if asked is None:
        return limit
    if len(job["nodes"]) == 1:
        return asked
    even = asked / len(job["nodes"])
    by_cpu = asked * node["cpus"] / job["cpus"] if node["cpus"] and job["cpus"] else even
    # Slurm shares memory out by node (--mem) or by CPU (--mem-per-cpu); the limit tells which.
    return min(even, by_cpu, key=lambda guess: abs(guess - (limit or by_cpu)))


class Use(NamedTuple):
    """An efficiency in two parts, so that many can be summed before dividing."""

    used: float | None
    available: float | None

    @property
    def efficiency(self) -> float | None:
        return ratio(self.used, self.available)


def _use(pairs: Iterable[tuple[float | None, float | None]]) -> Use:
    """The sums of used and available amounts. What was not measured is left out of both."""
    known = [(used, available) for used, available in pairs if used is not None]
    complete = all(available is not None for _, available in known)
    return Use(total(u for u, _ in known), total(a for _, a in known) if complete else None)


def cpu_use(job: Job, nodes: Sequence[NodeSummary]) -> Use:
    """CPU seconds used and allocated. A node whose last reading came early counts until then."""

    def available(node: NodeSummary) -> float | None:
        seconds = job["elapsed_seconds"]
        if not node["complete"]:
            seconds = min(seconds, node["cpu_counted_seconds"])
        cpus = node["cpus"] or ratio(job["cpus"], len(job["nodes"]))
        return None if cpus is None else cpus * seconds

    return _use((node["cpu_seconds"], available(node)) for node in nodes)


def memory_use(job: Job, nodes: Sequence[NodeSummary]) -> Use:
    """Peak and allocated bytes."""
    return _use((node["memory_peak_bytes"], node_memory_bytes(job, node)) for node in nodes)


def judged_gpus(nodes: Sequence[NodeSummary]) -> list[GpuSummary]:
    """The GPUs whose busy time is known. Activity on a shared device is not this job's."""
    gpus = (gpu for node in nodes for gpu in node["gpus"])
    return [gpu for gpu in gpus if gpu["busy_fraction"] is not None and not gpu["shared"]]


def gpu_mean(
    job: Job, gpus: Sequence[GpuSummary], figure: Callable[[GpuSummary], float | None]
) -> float | None:
    """The mean of a figure over the GPUs that have it, each weighted by its sampled time."""
    known = [
        (value, covered_fraction(gpu["busy_sampled_seconds"], job))
        for gpu in gpus
        if (value := figure(gpu)) is not None
    ]
    over_time = ratio(sum(value * weight for value, weight in known), sum(w for _, w in known))
    return mean(value for value, _ in known) if over_time is None else over_time


def covered(seconds: float, node: NodeSummary) -> float:
    """Some seconds as a share of the time that the job held the node."""
    return min(1.0, ratio(seconds, node["held_seconds"]) or 0.0)


def coverage(job: Job, nodes: Sequence[NodeSummary]) -> tuple[float | None, float | None]:
    """The share of the run that host samples cover, and that GPU samples do."""
    host = sum(covered(node["sampled_seconds"], node) for node in nodes)
    gpus = sum(covered(gpu["sampled_seconds"], node) for node in nodes for gpu in node["gpus"])
    allocated = max(job["gpus"] or 0, sum(node["gpus_allocated"] for node in nodes))
    return None if job["source"] == "import" else host / len(job["nodes"]), ratio(gpus, allocated)


def is_simulated(nodes: Sequence[NodeSummary]) -> bool:
    """Whether any of the GPUs was simulated."""
    return any(gpu["simulated"] for node in nodes for gpu in node["gpus"])
