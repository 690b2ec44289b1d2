"""The sampling loop: host counters here, GPUs in the collector's threads."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable

from kempnerpulse.core.config import Settings
from kempnerpulse.sources.host.rapl import NodeEnergy, Rapl
from kempnerpulse.sources.host.scope import Scope, Usage
from kempnerpulse.sources.host.system import clock_offset_microseconds

from .cadence import Cadence
from .gaps import Gaps
from .gpu.threads import GpuCollector
from .journal import HOST, Journal
from .overhead import Overhead
from .tuner import Tuner
from .tuning import IdlePower, Tuning

HOST_COLUMNS = (*Usage._fields, *NodeEnergy._fields)

_FIRST_PAUSE_SECONDS = 0.125
_EVENTS_PER_SECOND = 50
_ACCOUNT_SECONDS = 60.0
_NO_ENERGY = NodeEnergy()
_IDLE_STEPS = frozenset({"extern"})


class Recording:
    def __init__(
        self,
        journal: Journal,
        scope: Scope,
        settings: Settings,
        rapl: Rapl | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        """`tuning` takes the place of whatever a calibration has published."""
        self.cadence = Cadence(settings.sampler)
        self.overhead = Overhead(self.cadence, settings.sampler.overhead_budget_fraction)
        self.gpus: GpuCollector | None = None
        self.tick_callbacks: list[Callable[[], None]] = []  # Done at every tick.
        self._journal, self._scope, self._rapl = journal, scope, rapl or Rapl()
        self._scope_gaps, self._rapl_gaps = Gaps(journal, "host"), Gaps(journal, "rapl")
        self._has_rapl = self._mid_step = False
        self._rapl_at = 0.0
        self._steps: frozenset[str] = frozenset()
        self._allocation: tuple[frozenset[int], int | None] = frozenset(), None
        self._event_second, self._events = 0, 0
        self._settings, self._tuner = settings, Tuner(scope, settings, journal.log, tuning)
        self._account_at = 0.0
        self._declared: tuple[object, ...] = ()
        self._clock_offset_microseconds = clock_offset_microseconds()
        self._declare()

    def run(self, gpus_ready: Callable[[], bool] = lambda: True) -> None:
        """Sample until the scope ends."""
        heard = False
        while not self._scope.ended:
            self.overhead.count(now := time.monotonic(), bool(self.gpus and self.gpus.behind))
            self.sample(urgent=heard)
            # Not before now: a command that we start would inherit our CPU and our class.
            self._look_after_ourselves(now)
            if self.gpus and not self._scope.ended and gpus_ready():
                self.gpus.start()
                self.gpus.request(changed=heard)
            for callback in self.tick_callbacks:
                callback()
            # Doubling pauses at first, so that a job of half a second still has samples.
            age = max(_FIRST_PAUSE_SECONDS, time.monotonic() - self.cadence.origin)
            pause = min(age, self.cadence.seconds_to_next_tick())
            if heard := not self._scope.ended and self._scope.wait(pause):
                self._ride_out_storms()
        self.overhead.count(time.monotonic())
        self.sample()

    def finish(self) -> None:
        self._tuner.release()
        self._declare()
        if self.gpus:
            self.gpus.stop()
        self._note_steps(frozenset())
        self._scope_gaps.close()
        self._rapl_gaps.close()
        self._account()
        self._journal.event("end", complete=not self._mid_step)
        self._journal.close()
        self._tuner.close()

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

    def _look_after_ourselves(self, now: float) -> None:
        idle, changed = self._tuner.idle, self._tuner.tune()
        self.cadence.slow_seconds = self._tuner.tuning.slow_seconds
        # Loading the driver is start-up too, whenever it happens.
        if self.overhead.due(now) and (self.gpus is None or self.gpus.sampled.is_set()):
            changed |= self.overhead.judge(now, time.process_time(), self._tuner.job_cpus)
        if changed or idle is not self._tuner.idle:
            self._declare()
        if changed or now >= self._account_at:
            self._account()

    def _declare(self) -> None:
        """How to read the rows. The latest declaration holds for the whole run."""
        energy, published = self._settings.energy, self._tuner.idle or IdlePower()
        configured = energy.idle_cpu_watts, energy.idle_memory_watts
        idle = [b if a is None else a for a, b in zip(configured, published, strict=True)]
        if (facts := (self.cadence.longest_gap_seconds, *idle)) != self._declared:
            self._declared = facts
            self._journal.declare(
                "host",
                columns=HOST_COLUMNS,
                node_cpus=os.cpu_count(),
                longest_gap_seconds=self.cadence.longest_gap_seconds,
                clock_offset_microseconds=self._clock_offset_microseconds,
                weights=self._settings.gpu.weights,
                idle_cpu_watts=idle[0],
                idle_memory_watts=idle[1],
            )

    def _account(self) -> None:
        self._account_at = time.monotonic() + _ACCOUNT_SECONDS
        self._journal.event(
            "sampler",
            cpu_seconds=time.process_time(),
            ticks=self.overhead.ticks,
            missed_ticks=self.overhead.missed_ticks,
            slowed=self.overhead.slowed,
            settings=self._tuner.tuning._asdict(),
            settings_source=self._tuner.source,
        )

    def _node_energy(self, now: float) -> NodeEnergy:
        # Counters lose nothing by waiting, and /proc/stat is slow on a large node.
        energy, self._rapl_at = _NO_ENERGY, now + self.cadence.slow_pause_seconds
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
        self._tuner.confine()
        self._journal.event("allocation", cpuset=sorted(cpus), memory_limit_bytes=limit)
