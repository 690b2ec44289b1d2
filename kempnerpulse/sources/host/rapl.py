"""The whole node's CPU and DRAM energy, and the CPU time by which it is shared out."""

from __future__ import annotations

import glob
import math
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.core.metrics.host import DRAM_JOULES, PACKAGE_JOULES, RAPL_METRICS

from .collector import Collector, PartialReading, Roots, Wrapping
from .kernel_file import KernelFile
from .scope import JobScope
from .ticks import TICKS_PER_SECOND, CpuTicks

_MOST_WATTS = 600  # Of one package, or of its memory.


class NodeEnergy(NamedTuple):
    """Running totals. NaN marks a reading whose difference from the one before is unknown."""

    node_package_joules: float = math.nan
    node_dram_joules: float = math.nan
    node_cpu_seconds: float = math.nan


class _Domain:
    """One meter, whose counter wraps."""

    def __init__(self, path: str) -> None:
        self._counter = KernelFile(f"{path}/energy_uj")
        self._last_uj = int(self._counter.head(32))
        self.first_uj = self._last_uj
        self.range_uj: int | None = None
        with suppress(OSError, ValueError), open(f"{path}/max_energy_range_uj") as file:
            self.range_uj = int(file.read())

    def close(self) -> None:
        self._counter.close()

    def new_joules(self) -> float:
        try:
            now_uj = int(self._counter.head(32))
        except (OSError, ValueError):
            return math.nan
        step_uj, self._last_uj = now_uj - self._last_uj, now_uj
        if step_uj < 0:
            return (step_uj + self.range_uj) / 1e6 if self.range_uj else math.nan
        return step_uj / 1e6


def _zones(sys_root: str, proc_root: str) -> list[tuple[str, str]]:
    """The name and the path of each of the kernel's zones that has a counter of its own.

    Each of Intel's dies has its own. AMD's counter is the socket's, yet kernels before 6.12 may
    show it once for each die, as package-0-die-0, package-0-die-1 and so on.
    """
    zones = []
    for path in sorted(glob.glob(f"{glob.escape(sys_root)}/class/powercap/intel-rapl:*")):
        with suppress(OSError), open(f"{path}/name") as file:
            zones.append((file.read().strip(), path))
    dies = [(name, path) for name, path in zones if "-die-" in name]
    if not dies or not _counts_by_socket(proc_root):
        return zones
    by_socket = {name.partition("-die-")[0]: path for name, path in reversed(dies)}
    repeats = {path for _, path in dies} - set(by_socket.values())
    # A zone's own zones, such as its memory, have its path and a further number.
    return [zone for zone in zones if not {zone[1], zone[1].rpartition(":")[0]} & repeats]


def _counts_by_socket(proc_root: str) -> bool:
    # Only the first CPU's lines, since the kernel is slow to write them all.
    with suppress(OSError), open(f"{proc_root}/cpuinfo", "rb", buffering=0) as file:
        first_cpu = file.read(256)
        return b"AuthenticAMD" in first_cpu or b"HygonGenuine" in first_cpu
    return False


class Rapl:
    """The node's package and DRAM meters. The others (psys, core, MMIO) overlap with these."""

    def __init__(self, sys_root: str = "/sys", proc_root: str = "/proc") -> None:
        self._domains: dict[str, list[_Domain]] = {"package": [], "dram": []}
        self._totals = dict.fromkeys(self._domains, 0.0)
        for name, path in _zones(sys_root, proc_root):
            kind = name.partition("-")[0]
            if kind in self._domains:
                with suppress(OSError, ValueError):
                    self._domains[kind].append(_Domain(path))
        self._stat = KernelFile(f"{proc_root}/stat") if self._domains["package"] else None

    @property
    def found(self) -> bool:
        """Whether there is a meter that this process may read."""
        return self._stat is not None

    def wrapping(self) -> list[Wrapping]:
        """How each total relates to the sum of its counters, which wraps if they do so alike."""
        found = []
        for kind, metric in (("package", PACKAGE_JOULES), ("dram", DRAM_JOULES)):
            if domains := self._domains[kind]:
                ranges_uj = {domain.range_uj for domain in domains}
                range_uj = ranges_uj.pop() if len(ranges_uj) == 1 else None
                origin = sum(domain.first_uj for domain in domains) / 1e6
                period = range_uj / 1e6 if range_uj else None
                found.append(Wrapping(metric.name, origin, period, _MOST_WATTS * len(domains)))
        return found

    def close(self) -> None:
        for domain in (*self._domains["package"], *self._domains["dram"]):
            domain.close()
        if self._stat:
            self._stat.close()

    def read(self) -> NodeEnergy:
        if self._stat is None:
            return NodeEnergy()
        busy_seconds = CpuTicks.parse(self._stat.head(256)).busy / TICKS_PER_SECOND
        return NodeEnergy(self._advance("package"), self._advance("dram"), busy_seconds)

    def _advance(self, kind: str) -> float:
        steps = [domain.new_joules() for domain in self._domains[kind]]
        # A meter that cannot be read now catches up later, so the others' steps must be kept.
        known = [step for step in steps if not math.isnan(step)]
        self._totals[kind] += sum(known)
        return self._totals[kind] if steps and len(known) == len(steps) else math.nan


class _RaplCollector:
    metrics = RAPL_METRICS
    slow = True  # Counters lose nothing by waiting, and /proc/stat is slow on a large node.

    def __init__(self, rapl: Rapl) -> None:
        self._rapl = rapl
        self.wrapping = rapl.wrapping()

    def read(self) -> NodeEnergy:
        energy = self._rapl.read()
        if math.isnan(energy.node_package_joules):
            raise PartialReading(
                "the counter wrapped with no known range, or cannot be read", energy
            )
        return energy

    def close(self) -> None:
        self._rapl.close()


def open_collector(job: JobScope, roots: Roots) -> Collector | None:
    rapl = Rapl(roots.sys, roots.proc)
    return _RaplCollector(rapl) if rapl.found else None
