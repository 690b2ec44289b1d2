"""A look at the node before anything of ours runs: is it free, and what does it draw idle?"""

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
    """The fractions are of the allocation's CPUs, and None where the kernel does not say."""

    busy_fraction: float | None
    busiest_cpu_fraction: float | None
    idle: IdlePower
    idle_reason: str  # Why there is no idle power, if there is none.

    @property
    def busy(self) -> bool:
        mean, most = self.busy_fraction or 0, self.busiest_cpu_fraction or 0
        return mean > _BUSY_MEAN_FRACTION or most > _BUSY_CPU_FRACTION

    @property
    def disturbed(self) -> bool:
        """Whether another look might find more."""
        return self.busy or self.idle_reason == _NOT_IDLE


def observe(
    cpus: Sequence[int], seconds: float, sys_root: str = "/sys", proc_root: str = "/proc"
) -> Observation:
    rapl = Rapl(sys_root, proc_root)
    ticks, joules, began = _ticks(proc_root), rapl.read(), time.monotonic()
    time.sleep(seconds)
    after, elapsed = rapl.read(), time.monotonic() - began
    loads = {
        cpu: now.percent_since(ticks[cpu]) / 100
        for cpu, now in _ticks(proc_root).items()
        if ticks.get(cpu, now) != now
    }
    watts = ((now - then) / elapsed for now, then in zip(after[:2], joules[:2], strict=True))
    idle, reason = IdlePower(*(w if 0 < w < MOST_WATTS else None for w in watts)), ""
    if idle.cpu_watts is None:
        reason = "no RAPL counter" + (" that this user may read" if os.geteuid() else "")
    elif not loads or sum(loads.values()) > _IDLE_CORES:
        reason = _NOT_IDLE
    own = [loads[cpu] for cpu in cpus if cpu in loads]
    mean = sum(own) / len(own) if own else None
    return Observation(mean, max(own, default=None), IdlePower() if reason else idle, reason)


def _ticks(proc_root: str) -> dict[int, CpuTicks]:
    with open(f"{proc_root}/stat") as file:
        lines = [line for line in file if line.startswith("cpu") and line[3].isdigit()]
    return {int(line.split()[0][3:]): CpuTicks.parse(line) for line in lines}
