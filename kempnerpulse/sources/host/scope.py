"""What the sampler watches: a job's cgroup, or a command's process tree."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, Protocol


class JobScope(Protocol):
    """A job on this node: how long it lives, what it was given, and where its counters are."""

    cgroup_version: Literal[1, 2] | None  # None for a command that has no cgroup of its own.
    present: bool  # Whether there is anything to read. A job's cgroup comes late and goes early.
    ended: bool
    counts_all_cpu_time: bool  # False if some may be missing, so that its sum is only a floor.
    steps: frozenset[str]
    cpus: frozenset[int]
    memory_limit_bytes: int | None

    def refresh(self) -> None:
        """Bring the attributes up to date. The sampler calls it before each round of readings."""

    def counter(self, file_name: str) -> bytes | None:
        """The text of a file in the job's cgroup, such as `cpu.stat`. None while there is none."""

    def pids(self) -> Collection[int]:
        """The job's processes on this node."""

    def wait(self, seconds: float) -> bool:
        """Sleep at most `seconds`. True if something happened that deserves a sample."""

    def step_of(self, pid: int) -> str | None:
        """The step of a process: "" outside any step, None if it is not the job's."""
