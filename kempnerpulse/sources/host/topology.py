"""What kind of machine this is, and how its CPUs are grouped. Nothing here loads a driver."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from typing import NamedTuple

from kempnerpulse.core.cpu_lists import parse_cpu_list

Groups = tuple[frozenset[int], ...]

_MODEL_KEYS = ("model name", "CPU implementer", "CPU part", "cpu")  # x86, Arm and POWER.


class AllocationClass(NamedTuple):
    """How many CPUs an allocation has, and how many groups of each kind they lie in."""

    cpus: int
    l3_groups: int = 1
    numa_nodes: int = 1
    sockets: int = 1

    @property
    def key(self) -> str:
        return f"{self.cpus}cpu-{self.l3_groups}l3-{self.numa_nodes}numa-{self.sockets}socket"

    def holds(self, other: AllocationClass) -> bool:
        return all(mine >= theirs for mine, theirs in zip(self, other, strict=True))


class Topology(NamedTuple):
    """The machine's CPUs, grouped by socket, NUMA node and L3 cache."""

    sockets: Groups = ()
    numa_nodes: Groups = ()
    l3_groups: Groups = ()
    fastest: frozenset[int] = frozenset()  # Empty unless the chip has several kinds of core.

    @classmethod
    def read(cls, sys_root: str = "/sys") -> Topology:
        system = f"{sys_root}/devices/system"
        online = _read_cpus(f"{system}/cpu/online")

        def groups(name: str) -> Groups:
            found, left = [], set(online)
            while left and (group := _read_cpus(f"{system}/cpu/cpu{min(left)}/{name}")) & left:
                found.append(group)
                left -= group
            return tuple(found)

        nodes = map(_read_cpus, glob.glob(f"{glob.escape(system)}/node/node[0-9]*/cpulist"))
        return cls(
            groups("topology/core_siblings_list"),
            tuple(sorted(filter(None, nodes), key=min)),
            groups("cache/index3/shared_cpu_list"),
            _read_cpus(f"{sys_root}/devices/cpu_core/cpus"),
        )

    def classify(self, cpus: Iterable[int]) -> AllocationClass:
        held = frozenset(cpus)
        kinds = self.l3_groups, self.numa_nodes, self.sockets
        return AllocationClass(len(held), *(sum(1 for g in k if g & held) or 1 for k in kinds))


def describe_machine(
    topology: Topology, sys_root: str = "/sys", proc_root: str = "/proc"
) -> dict[str, object]:
    """The facts of this machine on which a calibration depends.

    Identical nodes give the same answer, inside a job or outside.
    """
    # The first CPU's lines only: the kernel is slow to write them all. Arm's model comes last.
    first, *_ = _head(f"{proc_root}/cpuinfo", 1024).split("\n\n")
    lines = (line.partition(":") for line in first.splitlines())
    named = {key.strip(): value.strip() for key, _, value in lines}
    boards = glob.glob(f"{glob.escape(sys_root)}/bus/pci/drivers/nvidia/*:*/device")
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    # Some C libraries count only the CPUs that this process may use.
    online = frozenset().union(*topology.sockets) or range(os.cpu_count() or 1)
    return {
        "cpu": " ".join(named[key] for key in _MODEL_KEYS if key in named) or os.uname().machine,
        **topology.classify(online)._asdict(),
        "memory_gib": float(f"{gibibytes:.2g}"),  # Twins differ by what their firmware keeps.
        "kernel": ".".join(os.uname().release.split(".")[:2]),
        "gpu_pci_ids": sorted(map(_head, boards)),
        "gpu_driver": _head(f"{sys_root}/module/nvidia/version") or None,
    }


def _head(path: str, size: int = 4096) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(size).decode(errors="replace").strip()
    except OSError:
        return ""


def _read_cpus(path: str) -> frozenset[int]:
    return parse_cpu_list(_head(path))
