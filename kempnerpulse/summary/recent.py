"""Following one node's samples for what happened lately, and for how long nothing has.

Policies cancel jobs on this, so every doubt counts as work: a gap, an outage, a shared GPU.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kempnerpulse.core.gpu_models import rated_watts
from kempnerpulse.core.maths import most, total
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics import host, processes
from kempnerpulse.core.metrics.catalogue import GPU_STREAM, HOST_STREAM
from kempnerpulse.sampler.events import DeviceDescription

from .node import NodeFacts
from .recent_model import Recent
from .series import Array, Block, Intervals, Span
from .spinning import (
    AT_LIMIT_FRACTION,
    MEMORY_TRAFFIC_FRACTION,
    SPINNING_BUSY_FRACTION,
    most_spinning_watts,
)

Flags = NDArray[np.bool_]

STREAM_NUMBERS = (HOST_STREAM.number, GPU_STREAM.number, processes.TASKS_STREAM.number)

_ACTIVE_GPU_FRACTION = 0.01
_ACTIVE_CORES = 0.05
_LEAST_CPU_SECONDS = 0.01  # In one tick. A shell that polls stays below it.
_MOVING_BYTES_PER_SECOND = 64 * 1024  # Logs and heartbeats stay below it.
_MOVED = (processes.READ, processes.WRITTEN, processes.STORAGE_READ)


class _Quiet:
    """Since when a series of intervals has been quiet without a break."""

    def __init__(self) -> None:
        self.since: float | None = None
        self.until: float | None = None
        self.worked = False

    def add(self, starts: Array, ends: Array, active: Flags, unseen: Flags) -> None:
        if not len(starts):
            return
        if self.since is None:
            self.since = float(starts[0])
        if len(breaks := ends[active | unseen]):
            self.since = float(breaks[-1])
        self.until = float(ends[-1])
        self.worked |= bool(active.any())


class _Mean:
    """The mean of a level over its last seconds, or over its last interval if that is longer."""

    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._rows: Array = np.empty((3, 0))

    def add(self, starts: Array, ends: Array, levels: Array) -> None:
        if len(ends):
            rows = np.concatenate([self._rows, [ends, ends - starts, levels]], axis=1)
            self._rows = rows[:, rows[0] > ends[-1] - self._window_seconds]

    @property
    def value(self) -> float | None:
        _, seconds, levels = self._rows[:, ~np.isnan(self._rows[2])]
        return round(float(seconds @ levels / seconds.sum()), 4) if seconds.sum() > 0 else None


class _Gpu:
    """One GPU's recent use, and for how long it has been idle or stuck."""

    def __init__(
        self, device: DeviceDescription, span: Span, window_seconds: float, spin_fraction: float
    ) -> None:
        self._device = device
        self._span = span
        self._spin_fraction = spin_fraction
        self._intervals = Intervals()
        self._power_intervals = Intervals()
        self._working_watts = 0.0
        self.shared = device["shared"]
        self.busy = _Mean(window_seconds)
        self.watts = _Mean(window_seconds)
        self.idle = _Quiet()
        self.stuck = _Quiet()
        self.spin = _Quiet()

    def add(self, times: Array, columns: Mapping[str, Array]) -> None:
        busy, engine = columns[fields.BUSY.name], columns[fields.ENGINE.name]
        busy = np.where(np.isnan(busy), engine, busy)  # MIG has no busy time.
        # Busy time may be of the last moment alone, where the others cover the whole tick.
        activity = np.fmax.reduce([busy, engine, columns[fields.SM.name]])
        watts, share = columns[fields.POWER.name], columns[fields.SHARE]
        self.shared |= bool((share < 1).any())
        rows = times, busy, activity, self._spins(busy, columns)
        (starts, *_), (ends, levels, activity, spins) = self._intervals(~np.isnan(busy), *rows)
        unseen = self._span.gaps(starts, ends)
        active = np.greater_equal(np.round(activity, 4), _ACTIVE_GPU_FRACTION)
        self.busy.add(starts, ends, np.where(unseen, np.nan, levels))
        self.idle.add(starts, ends, active, unseen)
        self.stuck.add(starts, ends, active & (spins == 0), unseen)
        self.spin.add(starts, ends, spins == 0, unseen)
        own_watts = watts * share * self._device["board_share"]
        (starts, _), (ends, levels) = self._power_intervals(~np.isnan(own_watts), times, own_watts)
        self.watts.add(starts, ends, np.where(self._span.gaps(starts, ends), np.nan, levels))

    def _spins(self, busy: Array, columns: Mapping[str, Array]) -> Array:
        """1 where a reading shows a spin. One that lacks power or memory traffic shows none."""
        watts = columns[fields.POWER.name]
        moving = np.fmax(columns[fields.DRAM.name], columns[fields.MEMORY_BUSY.name])
        working = np.fmax.accumulate(np.append(self._working_watts, watts))[1:]
        self._working_watts = float(working[-1])
        rated = rated_watts(self._device["model"]) or 0
        levels, places = np.unique(working, return_inverse=True)
        most_watts = np.array([most_spinning_watts(w, rated, self._spin_fraction) for w in levels])
        is_held_back = watts >= AT_LIMIT_FRACTION * columns[fields.POWER_LIMIT.name]
        is_light = (watts < most_watts[places]) & (moving < MEMORY_TRAFFIC_FRACTION)
        spins: Flags = (busy >= SPINNING_BUSY_FRACTION) & is_light & ~is_held_back
        spins &= self._device["board_share"] == 1  # Or the power may have fallen with another job.
        return spins.astype(float)


class RecentTotals:
    """Takes in a node's samples block by block, and says how things stand after the last."""

    def __init__(
        self, facts: NodeFacts, span: Span, window_seconds: float, spin_fraction: float
    ) -> None:
        self._span = span
        self._held_gpus = max(facts.gpus_allocated, len(facts.devices))
        self._gpus = [_Gpu(one, span, window_seconds, spin_fraction) for one in facts.devices]
        self._cpu_intervals = Intervals()
        self._moved_intervals = {metric.name: Intervals() for metric in _MOVED}
        self._cores = _Mean(window_seconds)
        self._cpu = _Quiet()
        self._memory_bytes: float | None = None
        self._tick_seconds = 0.0
        self._moved_until = -math.inf

    def add(self, block: Block, to_unix_seconds: float) -> None:
        """Take in the next rows of any stream."""
        times = block.monotonic + to_unix_seconds
        if block.stream.number == HOST_STREAM.number:
            self._add_host(times, block)
        elif block.stream.number == GPU_STREAM.number:
            columns = {metric.name: block.column(metric.name) for metric in GPU_STREAM.metrics}
            for at, gpu in enumerate(self._gpus):
                gpu.add(times, {name: column[:, at] for name, column in columns.items()})
        elif block.stream.number == processes.TASKS_STREAM.number:
            for name, intervals in self._moved_intervals.items():
                moved = block.column(name)[:, 0]  # The stream's one entity is the job.
                (starts, before), (ends, after) = intervals(~np.isnan(moved), times, moved)
                moving = after - before > _MOVING_BYTES_PER_SECOND * np.maximum(ends - starts, 1)
                self._moved_until = float(ends[moving].max(initial=self._moved_until))

    def _add_host(self, times: Array, block: Block) -> None:
        cpu, memory = block.column(host.CPU_SECONDS.name), block.column(host.MEMORY.name)
        if len(known := memory[~np.isnan(memory)]):
            self._memory_bytes = float(known[-1])
        (starts, before), (ends, after) = self._cpu_intervals(~np.isnan(cpu), times, cpu)
        if not len(starts):
            return
        used, seconds = np.maximum(after - before, 0), ends - starts
        active = used > np.maximum(_ACTIVE_CORES * seconds, _LEAST_CPU_SECONDS)
        self._cpu.add(starts, ends, active, self._span.gaps(starts, ends))
        self._cores.add(starts, ends, used / np.maximum(seconds, 1e-9))
        self._tick_seconds = float(seconds[-1])

    def recent(self, last_step: float | None) -> Recent | None:
        """How things stand, given the step counter's last change. None before two samples."""
        ends = [end for end in (self._cpu.until, *(g.idle.until for g in self._gpus)) if end]
        if not ends:
            return None
        judged = [gpu for gpu in self._gpus if not gpu.shared and gpu.busy.value is not None]
        idle_since = stuck_since = None
        if len(judged) == self._held_gpus > 0:
            idle_since = most(gpu.idle.since for gpu in judged)
            stuck_since = most([self._moved_until, *(gpu.stuck.since for gpu in judged)])
            # The CPUs count for nothing during a spin, but before it they may have been at work.
            if spins := [g.spin.since for g in judged if g.spin.since != g.spin.until]:
                stuck_since = most([stuck_since, min(filter(None, spins))])
        watts = [gpu.watts.value for gpu in self._gpus]
        return Recent(
            until=min(ends),
            tick_seconds=round(self._tick_seconds, 3),
            cpu_cores=self._cores.value,
            memory_bytes=self._memory_bytes,
            gpu_busy_sum=total(gpu.busy.value for gpu in judged),
            judged_gpus=len(judged),
            gpu_watts=total(watts),
            metered_gpus=len(watts) - watts.count(None),
            gpus=self._held_gpus,
            host_idle_since=self._cpu.since and max(self._cpu.since, self._moved_until),
            gpu_idle_since=idle_since,
            gpu_stuck_since=stuck_since,
            host_worked=self._cpu.worked,
            gpu_worked=any(gpu.idle.worked for gpu in self._gpus),
            last_step=last_step,
        )
