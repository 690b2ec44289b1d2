"""Small questions and requests to the kernel."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from kempnerpulse.core.slurm_env import slurm_metadata_in

_TIME_ERROR = 5
_STA_NANO = 0x2000


def pin(cpus: Iterable[int]) -> None:
    """Move every thread of this process, the driver's included, onto `cpus`."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cpus)


def clock_offset_microseconds() -> int | None:
    """The kernel's estimate of its clock's error, if something keeps it synchronised."""
    timex = ctypes.create_string_buffer(512)  # All zero: read, change nothing.
    if ctypes.CDLL(None).adjtimex(timex) in (-1, _TIME_ERROR):
        return None
    _, offset, _, _, _, status = struct.unpack_from("Illlli", timex)
    return round(offset / 1000) if status & _STA_NANO else int(offset)


def executable_name(pid: int) -> str | None:
    """The name of a process's program, without its arguments, which may hold secrets."""
    try:
        name = os.path.basename(os.readlink(f"/proc/{pid}/exe".encode()))
    except OSError:
        return None
    return name.decode(errors="replace")[:64]


def mpi_rank(pid: int) -> int | None:
    """The rank that a process claims in its environment."""
    try:
        with open(f"/proc/{pid}/environ", errors="replace") as file:
            env = dict(item.partition("=")[::2] for item in file.read(1 << 20).split("\0"))
    except OSError:
        return None
    rank = slurm_metadata_in(env).get("record_mpi_rank")
    return rank if isinstance(rank, int) else None
