"""What the sampler watches: a job's cgroup, or a command's process tree."""

from __future__ import annotations

import math
import os
from typing import NamedTuple, Protocol


class Usage(NamedTuple):
    """One reading of a scope. NaN is "not measured"."""

    cpu_seconds: float = math.nan
    memory_bytes: float = math.nan  # Anonymous and shared.
    cache_bytes: float = math.nan
    kernel_peak_bytes: float = math.nan  # Includes cache.
    oom_kills: float = math.nan


class Scope(Protocol):
    ended: bool
    steps: frozenset[str]
    cpus: frozenset[int]
    memory_limit_bytes: int | None

    def read(self) -> Usage | None:
        """The counters now, or None if there is nothing to read."""

    def wait(self, seconds: float) -> bool:
        """Sleep at most `seconds`. True if something happened that deserves a sample."""

    def step_of(self, pid: int) -> str | None:
        """The step of a process: "" outside any step, None if it is not in this scope."""


class Counter:
    """A kernel file, kept open: pread costs a tenth of open."""

    def __init__(self, path: str, size: int = 8192) -> None:
        self._fd = os.open(path, os.O_RDONLY)
        self._size = size

    def text(self) -> bytes:
        return os.pread(self._fd, self._size, 0)

    def close(self) -> None:
        os.close(self._fd)


def keyed(text: bytes, key: bytes) -> float:
    """The number on the line that starts with `key`, or NaN."""
    at = 0 if text.startswith(key) else text.find(b"\n" + key) + 1 or None
    if at is None:
        return math.nan
    return float(text[at + len(key) : at + len(key) + 32].split(None, 1)[0])
