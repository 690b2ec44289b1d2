"""What /proc says of one process. A read may block, and raises OSError if the process is gone."""

from __future__ import annotations

import os
from typing import NamedTuple

from .kernel_file import number_after, text_of
from .ticks import TICKS_PER_SECOND

# Launchers that run inside a task of srun come first, since they number their own processes.
_RANK_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMIX_RANK", b"PMI_RANK")
_MOST_RANK_DIGITS = 9
_MOST_ENVIRONMENT_BYTES = 1 << 18
_LONGEST_NAME = 64


class Stat(NamedTuple):
    """The `stat` file of a process or of a thread, without what its children used."""

    command: bytes  # It changes with an exec, unless the new program has the same name.
    state: str
    parent: int
    major_faults: int
    cpu_seconds: float
    threads: int
    start_seconds: float  # Since the boot.
    code_end: int  # An address that differs between programs. It is 0 during an exec or an exit.


class Io(NamedTuple):
    """The bytes that a process has moved, with those of the children that it has waited for."""

    read_bytes: float = 0.0
    write_bytes: float = 0.0
    storage_read_bytes: float = 0.0
    storage_write_bytes: float = 0.0

    def plus(self, other: Io) -> Io:
        return Io(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def beyond(self, other: Io) -> Io:
        """By how much each counter exceeds the other's, or 0."""
        return Io(*(max(0.0, mine - theirs) for mine, theirs in zip(self, other, strict=True)))


class Status(NamedTuple):
    """Part of a process's `status` file. A process that has exited has NaN for its memory."""

    peak_bytes: float
    mapped_bytes: float
    allowed_cpus: str  # As the kernel lists them, such as 0-3,8.


def read_stat(directory: str) -> Stat:
    head, _, tail = text_of(f"{directory}/stat").rpartition(b")")
    cells = tail.split(None, 25)  # From the third field of proc(5).
    if len(cells) < 20:
        raise ProcessLookupError(directory)
    return Stat(
        command=head.partition(b"(")[2],
        state=cells[0].decode(),
        parent=int(cells[1]),
        major_faults=int(cells[9]),
        cpu_seconds=(int(cells[11]) + int(cells[12])) / TICKS_PER_SECOND,
        threads=int(cells[17]),
        start_seconds=int(cells[19]) / TICKS_PER_SECOND,
        code_end=int(cells[24]) if len(cells) > 24 else 0,
    )


def read_schedstat(directory: str) -> tuple[float, float] | None:
    """The seconds that a thread has run and has waited to run, if the kernel counts them."""
    try:
        cells = text_of(f"{directory}/schedstat").split()
    except FileNotFoundError:
        return None
    if len(cells) < 3 or cells[2] == b"0":
        return None
    return int(cells[0]) / 1e9, int(cells[1]) / 1e9


def read_io(directory: str) -> Io | None:
    """None if we may not look, or if the kernel does not count."""
    try:
        cells = text_of(f"{directory}/io").split()
    except (PermissionError, FileNotFoundError):
        return None
    if len(cells) < 12:
        return None
    return Io(float(cells[1]), float(cells[3]), float(cells[9]), float(cells[11]))


def read_status(directory: str) -> Status:
    text = text_of(f"{directory}/status")
    allowed = text.partition(b"\nCpus_allowed_list:")[2].partition(b"\n")[0]
    return Status(
        peak_bytes=1024 * number_after(b"VmHWM:", text),
        mapped_bytes=1024 * number_after(b"RssFile:", text),
        allowed_cpus=allowed.strip().decode(),
    )


def read_executable(directory: str, stat: Stat) -> str:
    """The name of a process's program. Its arguments are never read, as they may hold secrets."""
    try:
        name = os.path.basename(os.readlink(f"{directory}/exe".encode()))
    except OSError:
        name = stat.command
    return name.removesuffix(b" (deleted)").decode(errors="replace")[:_LONGEST_NAME] or "?"


def read_rank(directory: str) -> int | None:
    """The rank that a process's environment claims."""
    try:
        with open(f"{directory}/environ", "rb") as file:
            environment = b"\0" + file.read(_MOST_ENVIRONMENT_BYTES)
    except OSError:
        return None
    # A batch script has SLURM_PROCID too, but it is no rank.
    in_step = b"\0SLURM_STEP_ID=" in environment
    for name in (*_RANK_VARIABLES, b"SLURM_PROCID") if in_step else _RANK_VARIABLES:
        value = environment.partition(b"\0" + name + b"=")[2].partition(b"\0")[0]
        if value.isdigit() and len(value) <= _MOST_RANK_DIGITS:
            return int(value)
    return None
