"""CPU time as /proc counts it."""

from __future__ import annotations

import os
from typing import NamedTuple

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class CpuTicks(NamedTuple):
    """The busy and the idle time of one CPU, or of all, in clock ticks."""

    busy: int
    idle: int

    @classmethod
    def parse(cls, line: bytes | str) -> CpuTicks:
        """Read a `cpu` line of /proc/stat. Guest time is already inside user time."""
        ticks = [int(cell) for cell in line.split()[1:9]]
        idle = ticks[3] + sum(ticks[4:5])
        return cls(sum(ticks) - idle, idle)

    def percent_since(self, before: CpuTicks) -> float:
        busy, idle = self.busy - before.busy, self.idle - before.idle
        return min(100.0, max(0.0, 100 * busy / (busy + idle))) if busy + idle > 0 else 0.0
