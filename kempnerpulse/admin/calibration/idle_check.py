"""A look at the node before anything of ours runs: whether it is free, and its idle power."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.sampler.tuning import MOST_WATTS, IdlePower
from kempnerpulse.sources.host.rapl import Rapl
from kempnerpulse.sources.host.ticks import CpuTicks

_BUSY_CPU_FRACTION = 0.5  # Of any one of the allocation's CPUs: someone's work is there.
_BUSY_MEAN_FRACTION = 0.15
_IDLE_CORES = 0.25  # On the whole node. More than its daemons use, less than any job.
_NOT_IDLE = "the node was not idle"


class Observation(NamedTuple):
    """The load on the allocation's CPUs, or None where the kernel does not say, and idle power."""

    busy_fraction: float | None
    busiest_cpu_fraction: float | None
    idle: IdlePower
    idle_reason: str  # Why there is no idle power, if there is none.

    @property
    def busy(self) -> bool:
        """Whether someone's work runs on the allocation's CPUs."""
        mean, most = self.busy_fraction or 0, self.busiest_cpu_fraction or 0
        return mean > _BUSY_MEAN_FRACTION or most > _BUSY_CPU_FRACTION

    @property
    def disturbed(self) -> bool:
        """Whether other work was in the way, so that another look might do better."""
        return self.busy or self.idle_reason == _NOT_IDLE


def observe(
    cpus: Sequence[int], seconds: float, sys_root: str = "/sys", proc_root: str = "/proc"
) -> Observation:
    """Watch the node's CPUs and RAPL counters for `seconds`."""
    rapl = Rapl(sys_root, proc_root)
    ticks_before = _ticks(proc_root)
    cpu_joules_before, memory_joules_before, *_ = rapl.read()
    began = time.monotonic()
    time.sleep(seconds)
    cpu_joules, memory_joules, *_ = rapl.read()
    elapsed_seconds = time.monotonic() - began
    loads = {
        cpu: ticks.percent_since(ticks_before[cpu]) / 100
        for cpu, ticks in _ticks(proc_root).items()
        if cpu in ticks_before and ticks != ticks_before[cpu]
    }
    idle = IdlePower(
        _plausible((cpu_joules - cpu_joules_before) / elapsed_seconds),
        _plausible((memory_joules - memory_joules_before) / elapsed_seconds),
    )
    reason = ""
    if idle.cpu_watts is None:
        reason = "no RAPL counter that this user may read" if os.geteuid() else "no RAPL counter"
    elif not loads or sum(loads.values()) > _IDLE_CORES:
        reason = _NOT_IDLE
    own = [loads[cpu] for cpu in cpus if cpu in loads]
    mean = sum(own) / len(own) if own else None
    return Observation(mean, max(own, default=None), IdlePower() if reason else idle, reason)


def _plausible(watts: float) -> float | None:
    return watts if 0 < watts < MOST_WATTS else None


def _ticks(proc_root: str) -> dict[int, CpuTicks]:
    """Each CPU's times so far, by its number."""
    with open(f"{proc_root}/stat") as file:
        lines = [line for line in file if line.startswith("cpu") and line[3].isdigit()]
    return {int(line.split()[0].removeprefix("cpu")): CpuTicks.parse(line) for line in lines}
