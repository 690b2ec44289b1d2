"""The sampling loop. It reads the host itself, and asks other threads to read the GPUs."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from kempnerpulse.core.config import Settings
from kempnerpulse.core.metrics.host import BUILT_IN_METRICS, CPU_SECONDS
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.scope import JobScope
from kempnerpulse.sources.host.system import clock_offset_microseconds

from .cadence import Cadence
from .collectors import HostCollectors
from .gaps import Gaps
from .gpu.threads import GpuCollector
from .journal import HOST, Journal
from .overhead import Overhead
from .surveys import Surveys
from .tuner import Tuner
from .tuning import IdlePower, Tuning

if TYPE_CHECKING:
    from .resume.earlier import Earlier

_FIRST_PAUSE_SECONDS = 0.125
_YOUNG_SECONDS = 1.0  # So long, every tick has a survey, or a brief job would show no process.
_MOST_EVENTS_PER_SECOND = 50
_COST_NOTE_SECONDS = 60.0
_IDLE_STEPS = frozenset({"extern"})
_CPU_COLUMN = BUILT_IN_METRICS.index(CPU_SECONDS)


class Recording:
    """The samples of one job on one node, from its first tick to the end of its journal."""

    def __init__(
        self,
        journal: Journal,
        scope: JobScope,
        settings: Settings,
        roots: Roots | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        """`tuning` takes the place of whatever a calibration has published."""
        self.cadence = Cadence(settings.sampler)
        self.overhead = Overhead(self.cadence, settings.sampler.overhead_budget_fraction)
        self.gpus: GpuCollector | None = None
        self.tick_callbacks: list[Callable[[], None]] = []
        self._journal, self._scope, self._settings = journal, scope, settings
        self._scope_gaps = Gaps(journal, "host")
        self._collectors = HostCollectors(journal, scope, roots or Roots())
        self._tuner = Tuner(scope, settings, journal.log, tuning)
        self._surveys = Surveys(journal, scope, roots or Roots())
        self._job_seen = False
        self._complete = False  # The latest CPU time was read while no step was at work.
        self._slow_due = 0.0
        self._cost_note_due = 0.0
        self._steps: frozenset[str] = frozenset()
        self._allocation: tuple[frozenset[int], int | None] = frozenset(), None
        self._event_second = 0
        self._events = 0
        self._declared: tuple[object, ...] = ()
        self._clock_offset_microseconds = clock_offset_microseconds()
        self._declare()

    def take_over(self, origin: float, earlier: Earlier) -> None:
        """Go on from an earlier sampler that began at `origin`. The journal has today's steps."""
        self.cadence.origin = origin
        self._steps = self._scope.steps
        self._surveys.carry_on(earlier)

    def run(self, gpus_ready: Callable[[], bool] = lambda: True) -> None:
        """Sample until the scope ends."""
        heard = False
        while not self._scope.ended:
            now = time.monotonic()
            self.overhead.count(now, bool(self.gpus and self.gpus.behind))
            self.sample(urgent=heard)
            # Not before now: a command that we start would inherit our CPU and our class.
            self._tune(now)
            for callback in self.tick_callbacks:
                callback()
            # Doubling pauses at first, so that a job of half a second still has samples.
            age = max(_FIRST_PAUSE_SECONDS, time.monotonic() - self.cadence.origin)
            pause = min(age, self.cadence.seconds_to_next_tick())
            # Last, or the two threads would wake each other for every call that either makes.
            if self.gpus and not self._scope.ended and gpus_ready():
                self.gpus.start()
                self.gpus.request(changed=heard)
            heard = not self._scope.ended and self._scope.wait(pause)
            if heard:
                self._limit_event_rate()
        self.overhead.count(time.monotonic())
        self.sample()

    def finish(self) -> None:
        """Take the GPUs' last sample, and end the journal."""
        self._tuner.release()
        self._declare()
        if self.gpus:
            self.gpus.stop()
        self._note_steps(frozenset())
        self._scope_gaps.close()
        self._collectors.close()
        self._surveys.close()
        self._note_cost()
        self._journal.event(
            {"kind": "end", "complete": self._complete and self._scope.counts_all_cpu_time}
        )
        self._journal.close()
        self._tuner.close()

    def sample(self, urgent: bool = True) -> None:
        """Write one row of the host. An urgent one may be the last, so it reads every collector."""
        now, wallclock, scope = time.monotonic(), time.time(), self._scope
        try:
            scope.refresh()
            self._scope_gaps.succeeded()
        except Exception as error:
            self._scope_gaps.failed(error)
        # The node's counters outlive the job's. But until the job has been seen, nothing says how
        # much of them is its own, and on a site without job cgroups it never is seen.
        self._job_seen = self._job_seen or scope.present
        if not self._job_seen:
            return
        slow_too = urgent or now >= self._slow_due or not scope.present
        if slow_too:
            self._slow_due = now + self.cadence.young_pause_seconds
        values = self._collectors.read(slow_too)
        self._note_steps(scope.steps)
        if scope.present or not all(map(math.isnan, values)):
            self._journal.row(HOST, (now, wallclock, *values))
        if scope.present:
            # After scancel the cgroup can vanish with its steps, whose last moments go unread.
            self._complete = self._steps <= _IDLE_STEPS and not math.isnan(values[_CPU_COLUMN])
            self._follow_allocation()
        if slow_too or now < self.cadence.origin + _YOUNG_SECONDS:
            self._surveys.ask(self.overhead.spare_cores(self._tuner.job_cpus))

    def _tune(self, now: float) -> None:
        """Apply a calibration that has been found, and keep within the budget of CPU time."""
        idle_before = self._tuner.idle
        changed = self._tuner.tune()
        self.cadence.slow_seconds = self._tuner.tuning.slow_seconds
        # Loading the driver is start-up too, whenever it happens.
        if self.overhead.due(now) and (self.gpus is None or self.gpus.sampled.is_set()):
            # The surveys keep to their own share, and a long one must not slow the ticks.
            cpu_seconds = time.process_time() - self._surveys.used_cpu_seconds()
            changed |= self.overhead.judge(now, cpu_seconds, self._tuner.job_cpus)
        if changed or idle_before is not self._tuner.idle:
            self._declare()
        if changed or now >= self._cost_note_due:
            self._note_cost()

    def _declare(self) -> None:
        """Tell the journal how to read the rows, unless nothing has changed since the last time."""
        energy, published = self._settings.energy, self._tuner.idle or IdlePower()
        cpu_watts, memory_watts = (
            calibrated if configured is None else configured
            for configured, calibrated in zip(
                (energy.idle_cpu_watts, energy.idle_memory_watts), published, strict=True
            )
        )
        facts = self.cadence.longest_gap_seconds, cpu_watts, memory_watts
        if facts == self._declared:
            return
        self._declared = facts
        self._journal.declare(
            {
                "kind": "host",
                "columns": [metric.name for metric in self._collectors.metrics],
                "metrics": self._collectors.descriptions,
                "node_cpus": os.cpu_count(),
                "longest_gap_seconds": self.cadence.longest_gap_seconds,
                "clock_offset_microseconds": self._clock_offset_microseconds,
                "weights": self._settings.gpu.weights,
                "idle_cpu_watts": cpu_watts,
                "idle_memory_watts": memory_watts,
            }
        )

    def _note_cost(self) -> None:
        self._cost_note_due = time.monotonic() + _COST_NOTE_SECONDS
        tuning = self._tuner.tuning
        self._journal.event(
            {
                "kind": "sampler",
                "cpu_seconds": time.process_time(),
                "ticks": self.overhead.ticks,
                "missed_ticks": self.overhead.missed_ticks,
                "slowed": self.overhead.slowed,
                "settings": {
                    "placement": tuning.placement,
                    "scheduling": tuning.scheduling,
                    "slow_seconds": tuning.slow_seconds,
                },
                "settings_source": self._tuner.source,
                "collector_seconds": self._collectors.seconds | self._surveys.seconds,
            }
        )

    def _limit_event_rate(self) -> None:
        """Pause if steps come too fast, since a storm of them must not cost the job a CPU."""
        second = int(time.monotonic())
        self._events = self._events + 1 if second == self._event_second else 1
        self._event_second = second
        if self._events > _MOST_EVENTS_PER_SECOND:
            time.sleep(1 / _MOST_EVENTS_PER_SECOND)

    def _note_steps(self, steps: frozenset[str]) -> None:
        if steps != self._steps:
            self._journal.event(
                {
                    "kind": "steps",
                    "at": time.monotonic(),
                    "started": sorted(steps - self._steps),
                    "ended": sorted(self._steps - steps),
                }
            )
            self._steps = steps

    def _follow_allocation(self) -> None:
        cpus, limit_bytes = self._scope.cpus, self._scope.memory_limit_bytes
        if (cpus, limit_bytes) == self._allocation:
            return
        self._allocation = cpus, limit_bytes
        self._tuner.confine()
        self._journal.event(
            {"kind": "allocation", "cpuset": sorted(cpus), "memory_limit_bytes": limit_bytes}
        )
