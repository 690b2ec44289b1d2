"""The sampling loop: host counters here, GPUs in the collector's threads."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable

from ..config import Settings
from ..host.rapl import NodeEnergy, Rapl
from ..host.scope import Scope, Usage
from ..host.system import clock_offset_microseconds, pin
from .cadence import Cadence
from .gaps import Gaps
from .gpus import GpuCollector
from .journal import HOST, Journal

HOST_COLUMNS = (*Usage._fields, *NodeEnergy._fields)

_RELEASE_SECONDS = 1.5  # The epilog waits 2.
_FIRST_PAUSE_SECONDS = 0.125
_EVENTS_PER_SECOND = 50
_RAPL_SECONDS = 9.5  # Counters lose nothing by waiting, and /proc/stat is slow on a large node.
_NO_ENERGY = NodeEnergy()
_IDLE_STEPS = frozenset({"extern"})


class Recording:
    def __init__(
        self, journal: Journal, scope: Scope, settings: Settings, rapl: Rapl | None = None
    ) -> None:
        self.cadence = Cadence(settings.sampler)
        self.gpus: GpuCollector | None = None
        self.chores: list[Callable[[], None]] = []  # Done at every tick.
        self._journal, self._scope, self._rapl = journal, scope, rapl or Rapl()
        self._scope_gaps, self._rapl_gaps = Gaps(journal, "host"), Gaps(journal, "rapl")
        self._has_rapl = self._mid_step = False
        self._rapl_at = 0.0
        self._steps: frozenset[str] = frozenset()
        self._allocation: tuple[frozenset[int], int | None] = frozenset(), None
        self._event_second, self._events = 0, 0
        journal.declare(
            "host",
            columns=HOST_COLUMNS,
            node_cpus=os.cpu_count(),
            longest_gap_seconds=self.cadence.longest_gap_seconds,
            clock_offset_microseconds=clock_offset_microseconds(),
            weights=settings.gpu.weights,
            idle_cpu_watts=settings.energy.idle_cpu_watts,
            idle_memory_watts=settings.energy.idle_memory_watts,
        )

    def run(self, gpus_ready: Callable[[], bool] = lambda: True) -> None:
        """Sample until the scope ends."""
        heard = False
        while not self._scope.ended:
            self.sample(urgent=heard)
            if self.gpus and not self._scope.ended and gpus_ready():
                self.gpus.start()
                self.gpus.request(changed=heard)
            for chore in self.chores:
                chore()
            # Doubling pauses at first, so that a job of half a second still has samples.
            age = max(_FIRST_PAUSE_SECONDS, time.monotonic() - self.cadence.origin)
            pause = min(age, self.cadence.seconds_to_next_tick())
            if heard := not self._scope.ended and self._scope.wait(pause):
                self._ride_out_storms()
        self.sample()

    def finish(self) -> None:
        if self.gpus:
            self.gpus.stop(_RELEASE_SECONDS)
        self._note_steps(frozenset())
        self._scope_gaps.close()
        self._rapl_gaps.close()
        self._journal.event("end", complete=not self._mid_step)
        self._journal.close()

    def sample(self, urgent: bool = True) -> None:
        """An urgent sample may be the last, so it reads every counter."""
        usage, now = None, time.monotonic()
        try:
            usage = self._scope.read()
            self._scope_gaps.succeeded()
        except Exception as error:
            self._scope_gaps.failed(error)
        self._note_steps(self._scope.steps)
        if usage is None:
            if self._has_rapl:  # The node's counters outlive the job's.
                self._journal.row(HOST, (now, time.time(), *Usage(), *self._node_energy(now)))
            return
        # After scancel the cgroup can vanish with its steps, before their last moments are read.
        self._mid_step = not self._steps <= _IDLE_STEPS
        energy = self._node_energy(now) if urgent or now >= self._rapl_at else _NO_ENERGY
        self._journal.row(HOST, (now, time.time(), *usage, *energy))
        self._follow_allocation()

    def _node_energy(self, now: float) -> NodeEnergy:
        energy, self._rapl_at = _NO_ENERGY, now + _RAPL_SECONDS
        try:
            energy = self._rapl.read()
            if math.isnan(energy.node_package_joules) and self._has_rapl:
                raise ValueError("the counter wrapped with no known range, or cannot be read")
            self._has_rapl = not math.isnan(energy.node_package_joules)
            self._rapl_gaps.succeeded()
        except Exception as error:
            self._rapl_gaps.failed(error)
        return energy

    def _ride_out_storms(self) -> None:
        second = int(time.monotonic())
        self._events = self._events + 1 if second == self._event_second else 1
        self._event_second = second
        if self._events > _EVENTS_PER_SECOND:  # A storm of steps must not cost the job a CPU.
            time.sleep(1 / _EVENTS_PER_SECOND)

    def _note_steps(self, steps: frozenset[str]) -> None:
        if steps != self._steps:
            started, ended = sorted(steps - self._steps), sorted(self._steps - steps)
            self._journal.event("steps", at=time.monotonic(), started=started, ended=ended)
            self._steps = steps

    def _follow_allocation(self) -> None:
        cpus, limit = allocation = self._scope.cpus, self._scope.memory_limit_bytes
        if allocation == self._allocation:
            return
        self._allocation = allocation
        try:
            if cpus:
                pin(cpus)
        except OSError as error:  # With specialised cores, slurmd's cpuset excludes the job's.
            self._journal.log(f"cannot run on the job's CPUs: {error.strerror}")
        self._journal.event("allocation", cpuset=sorted(cpus), memory_limit_bytes=limit)
