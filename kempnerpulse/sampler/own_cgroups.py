"""kpulse's own cgroups, which keep its processes from using up slurmd's memory.

Whatever a hook starts is born in slurmd's cgroup. Ours lie beside the one that holds the jobs,
since a CPU weight ranks only among siblings. A process that Slurm did not start is not moved.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.core.log import Log


class OwnCgroup(NamedTuple):
    """The name and the limits of one of our cgroups."""

    name: str
    memory_mebibytes: int
    cpu_weight: int  # Everyone else has 100.


# With room for journals, which count as memory where the spool is a tmpfs.
SAMPLERS = OwnCgroup("kpulse-samplers", 2048 + 32 * (os.cpu_count() or 1), 100)
SEALER = OwnCgroup("kpulse-sealer", 1024, 5)  # And the publisher of live reports.

_UNIFIED = ""
_CAPPED = {"memory", "cpu"}


def enter(cgroup: OwnCgroup, spool: str, log: Log, sys_root: str = "/sys") -> None:
    """Move into a cgroup, and leave links by which the hooks start later processes in it."""
    try:
        with open("/proc/self/cgroup") as file:
            membership = file.read()
    except OSError:
        return
    for number, directory in enumerate(places(cgroup, membership, f"{sys_root}/fs/cgroup")):
        try:
            _create(directory, cgroup)
            _write(f"{directory}/cgroup.procs", 0)
        except OSError as error:
            log(f"cannot enter the cgroup {directory}: {error.strerror}")
            continue
        with suppress(OSError):
            os.makedirs(f"{spool}/cgroups", exist_ok=True)
            os.symlink(f"{directory}/cgroup.procs", f"{spool}/cgroups/{cgroup.name}.{number}")


def places(cgroup: OwnCgroup, membership: str, root: str) -> Iterator[str]:
    """The cgroup's directories that a process with this /proc/self/cgroup has yet to enter."""
    unified = os.path.exists(f"{root}/cgroup.controllers")
    paths = dict(line.split(":", 2)[1:] for line in membership.splitlines())
    capped = [h for h in paths if (h == _UNIFIED if unified else _CAPPED & set(h.split(",")))]
    above = {hierarchy: _above_slurm(path) for hierarchy, path in paths.items()}
    # Without systemd, as in a container, slurmd runs at the top.
    if set(above.values()) == {None} and any(paths[hierarchy] != "/" for hierarchy in capped):
        return
    for hierarchy, path in paths.items():
        wanted = hierarchy in capped or above[hierarchy] is not None
        if not wanted or path.endswith(f"/{cgroup.name}"):
            continue
        if not unified:
            mount = f"{root}/{hierarchy.removeprefix('name=') or 'unified'}"
            if os.path.isdir(mount):
                yield f"{mount}/{cgroup.name}"
        elif hierarchy == _UNIFIED:
            yield f"{root}{above[hierarchy] or ''}/{cgroup.name}"


def _above_slurm(path: str) -> str | None:
    """The part of a cgroup's path above Slurm's or ours, if it has one."""
    names = path.split("/")
    for depth, name in enumerate(names):
        if (
            name in ("slurm", SAMPLERS.name, SEALER.name)
            or name.startswith("slurm_")
            or name.endswith("slurmstepd.scope")
            or (name.startswith("slurmd") and name.endswith(".service"))
        ):
            return "/".join(names[:depth])
    return None


def _create(directory: str, cgroup: OwnCgroup) -> None:
    with suppress(FileExistsError):
        os.mkdir(directory)
    limits = {
        "memory.max": cgroup.memory_mebibytes << 20,
        "memory.limit_in_bytes": cgroup.memory_mebibytes << 20,
        "cpu.weight": cgroup.cpu_weight,
        "cpu.shares": cgroup.cpu_weight * 1024 // 100,
    }
    for name, value in limits.items():
        with suppress(FileNotFoundError):  # Of the other version, or of another controller.
            _write(f"{directory}/{name}", value)
    if os.path.exists(f"{directory}/cpuset.effective_cpus"):  # A v1 cpuset starts empty.
        for name in ("cpuset.cpus", "cpuset.mems"):
            with open(f"{directory}/../{name}") as file:
                _write(f"{directory}/{name}", file.read())


def _write(path: str, value: object) -> None:
    with open(os.open(path, os.O_WRONLY), "w") as file:
        file.write(str(value))
