"""The use of each of the job's cores."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from kempnerpulse.core.metrics.processes import CORE_ANY, CORE_OWN, CORES_STREAM

from .collector import Roots, StreamCollector
from .kernel_file import KernelFile
from .scope import JobScope
from .ticks import TICKS_PER_SECOND, CpuTicks

# Times are rounded to this. As a power of two, it leaves zero bits that take no room in a file.
STEP_SECONDS = 1 / 32
_SETTLE_SECONDS = 0.4  # Under cgroup v1, a new cpuset first has all its parent's CPUs.


class Cores:
    """Reads the job's cgroup v1, and else the node's /proc/stat, which counts everyone's work."""

    slow = True

    def __init__(self, job: JobScope, proc_root: str) -> None:
        own = job.cgroup_version == 1
        self.stream = CORES_STREAM._replace(metrics=(CORE_OWN if own else CORE_ANY,))
        self._job = job
        self._stat = None if own else KernelFile(f"{proc_root}/stat")
        self._cpus: list[int] = []
        self._settled_at = math.inf if own else -math.inf

    @property
    def entities(self) -> Sequence[str]:
        if not self._cpus and self._job.cpus:
            now = time.monotonic()
            self._settled_at = min(self._settled_at, now + _SETTLE_SECONDS)
            if now >= self._settled_at:
                self._cpus = sorted(self._job.cpus)
        return [str(cpu) for cpu in self._cpus]

    def read(self) -> Sequence[float]:
        return [seconds - seconds % STEP_SECONDS for seconds in self._seconds()]

    def _seconds(self) -> list[float]:
        if self._stat is None:
            cells = (self._job.counter("cpuacct.usage_percpu") or b"").split()
            return [int(cells[cpu]) / 1e9 if cpu < len(cells) else math.nan for cpu in self._cpus]
        listed = self._stat.text().partition(b"\nintr")[0].splitlines()
        lines = {line.partition(b" ")[0]: line for line in listed}
        found = (lines.get(b"cpu%d" % cpu) for cpu in self._cpus)  # One may be offline.
        return [CpuTicks.parse(one).busy / TICKS_PER_SECOND if one else math.nan for one in found]

    def close(self) -> None:
        if self._stat:
            self._stat.close()


def open_collector(job: JobScope, roots: Roots) -> StreamCollector:
    return Cores(job, roots.proc)
