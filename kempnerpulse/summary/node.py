"""One node's samples, reduced to its summary and its energy by the hour."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..config import WEIGHT_PRESETS, Weights
from .gpu import GpuTotals
from .model import Gap, Hourly, NodeSummary, Quantity
from .series import Array, Gauge, Intervals, Span, TrendLine, whole


@dataclass
class NodeFacts:
    """What is known of a node's part of a run, apart from the samples."""

    name: str
    start_unix_seconds: float
    end_unix_seconds: float
    cpus: int | None = None
    gpus_allocated: int = 0
    reserved: bool = True  # False where no scheduler set CPUs aside.
    complete: bool = False
    cpuset: list[int] = field(default_factory=list)
    node_cpus: int | None = None
    memory_limit_bytes: int | None = None
    idle_cpu_watts: float | None = None
    idle_memory_watts: float | None = None
    devices: Sequence[Mapping[str, Any]] = ()
    weights: Weights = WEIGHT_PRESETS["ai"]
    gaps: list[Gap] = field(default_factory=list)
    damaged_journal_bytes: int = 0

    @property
    def node_share(self) -> float | None:
        if not self.node_cpus or not self.reserved:
            return None
        # A cpuset of the whole node may only mean that the site does not constrain cores.
        cpus = len(self.cpuset) if 0 < len(self.cpuset) < self.node_cpus else self.cpus
        return min(1.0, cpus / self.node_cpus) if cpus else None


class _RaplShare:
    """The job's part of one node-wide counter. Shares of one node never sum to more than it."""

    def __init__(self, facts: NodeFacts, span: Span, idle_watts: float | None) -> None:
        self._facts, self._idle_watts = facts, idle_watts
        self._intervals = Intervals()
        self.joules = span.hours()

    def add(self, times: Array, joules: Array, job_cpu: Array, node_cpu: Array) -> None:
        before, after = self._intervals(~np.isnan(joules), times, joules, job_cpu, node_cpu)
        seconds, node_joules, used, node_used = after - before
        used = np.nan_to_num(used)
        reserved: Array | float | None = self._facts.node_share
        if reserved == 1:
            self.joules.add(before[0], after[0], node_joules)
            return
        if reserved is None:
            reserved = _share(used, seconds * (self._facts.node_cpus or 1))
        # Until idle power is known, no energy can be told apart as caused by work.
        idle = node_joules
        if self._idle_watts is not None:
            idle = np.minimum(node_joules, self._idle_watts * seconds)
        own = idle * reserved + (node_joules - idle) * _share(used, node_used)
        self.joules.add(before[0], after[0], own)


def _share(part: Array, total: Array) -> Array:
    return np.clip(part / np.where(total > 0, total, np.inf), 0, 1)


class NodeTotals:
    def __init__(self, facts: NodeFacts, span: Span) -> None:
        self._facts, self._span = facts, span
        names = ("cpu_cores", "memory_bytes", "gpu_busy_fraction", "gpu_watts")
        self._trends = trends = {name: TrendLine(span) for name in names}
        self._gauges = {
            "memory_bytes": Gauge(span, trends["memory_bytes"]),
            **{name: Gauge(span) for name in ("cache_bytes", "kernel_peak_bytes", "oom_kills")},
        }
        self._sampled = Gauge(span)
        self._cpu_intervals, self._cpu_seconds = Intervals(), span.hours()
        self._cpu_counted_until = facts.start_unix_seconds
        self._package = _RaplShare(facts, span, facts.idle_cpu_watts)
        self._dram = _RaplShare(facts, span, facts.idle_memory_watts)
        self.gpus = [
            GpuTotals(device, span, trends["gpu_busy_fraction"], trends["gpu_watts"], facts.weights)
            for device in facts.devices
        ]

    def add_host(self, times: Array, columns: Mapping[str, Array]) -> None:
        for name, gauge in self._gauges.items():
            gauge.add(times, columns[name])
        cpu, node_cpu = columns["cpu_seconds"], columns["node_cpu_seconds"]
        counted = ~np.isnan(cpu)
        self._sampled.add(times, np.where(counted | ~np.isnan(columns["memory_bytes"]), 1, np.nan))
        if counted.any():
            if not self._cpu_seconds.measured:  # The counter began with the job, before we did.
                first = times[counted][:1]
                self._cpu_seconds.add(first - 0.001, first, cpu[counted][:1])
            (starts, before), (ends, after) = self._cpu_intervals(counted, times, cpu)
            self._cpu_seconds.add(starts, ends, np.maximum(after - before, 0))
            self._trends["cpu_cores"].add(starts, ends, np.maximum(after - before, 0))
            self._cpu_counted_until = float(times[counted][-1])
        self._package.add(times, columns["node_package_joules"], cpu, node_cpu)
        self._dram.add(times, columns["node_dram_joules"], cpu, node_cpu)

    def add_gpus(self, times: Array, columns: Mapping[str, Array]) -> None:
        for at, gpu in enumerate(self.gpus):
            gpu.add(times, {name: column[:, at] for name, column in columns.items()})

    def summary(self) -> NodeSummary:
        facts, gauges = self._facts, self._gauges
        metered = self._package.joules.measured
        return NodeSummary(
            name=facts.name,
            complete=facts.complete and self._cpu_seconds.measured,
            held_seconds=facts.end_unix_seconds - facts.start_unix_seconds,
            sampled_seconds=self._sampled.seconds,
            cpus=facts.cpus,
            cpuset=facts.cpuset,
            node_share=facts.node_share,
            cpu_seconds=self._cpu_seconds.total,
            cpu_counted_seconds=self._cpu_counted_until - facts.start_unix_seconds,
            memory_peak_bytes=whole(gauges["memory_bytes"].peak),
            memory_kernel_peak_bytes=whole(gauges["kernel_peak_bytes"].peak),
            memory_cache_bytes=whole(gauges["cache_bytes"].peak),
            memory_limit_bytes=facts.memory_limit_bytes,
            oom_kills=whole(gauges["oom_kills"].peak),
            rapl_basis=("measured" if facts.node_share == 1 else "apportioned")
            if metered
            else None,
            memory_metered=self._dram.joules.measured,
            gpus_allocated=max(facts.gpus_allocated, len(self.gpus)),
            gpus=[gpu.summary() for gpu in self.gpus],
            gaps=facts.gaps,
            damaged_journal_bytes=facts.damaged_journal_bytes,
            trends={
                name: points for name, line in self._trends.items() if (points := line.points())
            },
        )

    def hourly(self) -> Hourly:
        parts: dict[Quantity, list[Any]] = {
            "gpu_joules": [gpu.joules for gpu in self.gpus],
            "cpu_joules": [self._package.joules],
            "memory_joules": [self._dram.joules],
            "unmetered_cpu_seconds": [] if self._package.joules.measured else [self._cpu_seconds],
        }
        amounts = {
            quantity: np.sum(sums, axis=0).tolist()
            for quantity, series in parts.items()
            if (sums := [bins.sums for bins in series if bins.measured])
        }
        return Hourly(first_hour_unix_seconds=self._span.first_hour, amounts=amounts)
