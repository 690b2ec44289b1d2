"""Which of a job's processes run Python, and the rank and role of each.

It reads what the caller may read, so it is for a process that runs as the job's owner.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from . import problems
from .model import Process, Role

# The first that is set wins: torchrun's ranks all inherit the SLURM_PROCID of their launcher.
_RANK_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMIX_RANK", b"PMI_RANK", b"SLURM_PROCID")
_MOST_BYTES = 1 << 20
_KPULSE = re.compile(rb"[^\0]*\0(-I\0)?(-m\0kempnerpulse[.\0]|([^\0]*/)?kpulse\0)")


class Status(NamedTuple):
    """What /proc/PID/stat says of a process."""

    name: bytes
    state: bytes
    parent: int


class _Python(NamedTuple):
    step: str | None
    rank: int | None
    rank_variable: bytes | None
    problem: str | None = None


def status_of(pid: int) -> Status | None:
    """A process's status, or None if it has ended."""
    name, _, rest = _read(pid, "stat").partition(b"(")[2].rpartition(b")")
    cells = rest.split()
    return Status(name, cells[0], int(cells[1])) if cells and cells[0] not in b"ZX" else None


def descendants(ancestor: int) -> set[int]:
    """The processes below one."""
    parents = {pid: status.parent for pid in _all_pids() if (status := status_of(pid))}
    found: set[int] = set()
    level = {ancestor}
    while level := {pid for pid, parent in parents.items() if parent in level} - found:
        found |= level
    return found


def with_job_id(raw_id: str) -> set[int]:
    """The caller's processes that name a job in their environment, for sites without cgroups."""
    return {pid for pid in _all_pids() if _environment(pid).get(b"SLURM_JOB_ID") == raw_id.encode()}


def python_processes(pids: Collection[int]) -> list[Process]:
    """The caller's Python processes among these, still without their threads."""
    statuses = {pid: status for pid in sorted(pids) if (status := status_of(pid))}
    pythons = {pid: one for pid, status in statuses.items() if (one := _python(pid, status))}
    roles: dict[int, Role] = dict.fromkeys(pythons, "main")
    for pid, python in pythons.items():
        above = next((one for one in _ancestors(pid, statuses) if one in pythons), None)
        if above is None:
            continue
        if python == pythons[above] or python.problem:
            roles[pid] = "child"
        elif python.rank_variable != pythons[above].rank_variable:
            roles[above] = "launcher"
    return [
        Process(pid, python.step, python.rank, roles[pid], problem=python.problem)
        for pid, python in pythons.items()
    ]


def _ancestors(pid: int, statuses: dict[int, Status]) -> Iterator[int]:
    for _ in statuses:  # Pids that were reused between two readings could make a circle.
        pid = statuses[pid].parent
        if pid not in statuses:
            return
        yield pid


def _python(pid: int, status: Status) -> _Python | None:
    """What a process is to the job, if it runs Python and is not kpulse itself."""
    try:
        program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except PermissionError:
        is_own = f"\nUid:\t{os.getuid()}\t".encode() in _read(pid, "status")
        words = b" ".join([status.name, _read(pid, "cmdline").partition(b"\0")[0]])
        if is_own and b"python" in words and not _KPULSE.match(_read(pid, "cmdline")):
            return _Python(None, None, None, problems.NOT_DUMPABLE)
        return None
    except OSError:
        return None
    if not program.startswith("python") and b"/libpython" not in _read(pid, "maps"):
        return None
    if _KPULSE.match(_read(pid, "cmdline")):
        return None
    env = _environment(pid)
    step = env.get(b"SLURM_STEP_ID", b"")[:20].decode(errors="replace") or None
    for variable in _RANK_VARIABLES:
        value = env.get(variable, b"")
        # A batch script has SLURM_PROCID too, but is no rank.
        if value.isdigit() and len(value) < 10 and (step or variable != b"SLURM_PROCID"):
            return _Python(step, int(value), variable)
    return _Python(step, None, None)


def _environment(pid: int) -> dict[bytes, bytes]:
    return dict(item.partition(b"=")[::2] for item in _read(pid, "environ").split(b"\0"))


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _read(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read(_MOST_BYTES)
    return b""
