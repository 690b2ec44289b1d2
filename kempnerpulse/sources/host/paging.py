"""The files that the job keeps in memory, and how often it has to fetch their pages again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.core.metrics.processes import MAPPED

from .collector import Collector, Roots
from .kernel_file import PAGE_BYTES, number_after
from .scope import JobScope

if TYPE_CHECKING:  # The samplers of Slurm's jobs do not carry it.
    from .proctree import ProcessTree

METRICS = (
    MAPPED,
    Metric("memory_active_file_bytes", "bytes", "peak", "Cache in active use", show=("detail",)),
    Metric(
        "memory_refault_bytes",
        "bytes",
        "counter",
        "Read again after eviction",
        show=("detail", "plot", "ledger"),
    ),
    Metric("major_faults", "count", "counter", "Major faults", show=("detail", "plot", "ledger")),
)


class Paging:
    """Reads the job's cgroup. Of a command, only the faults are known here."""

    slow = True

    def __init__(self, job: JobScope) -> None:
        self.metrics = METRICS if job.cgroup_version else METRICS[-1:]
        self._job = job

    def read(self) -> Sequence[float]:
        if self._job.cgroup_version is None:
            return (cast("ProcessTree", self._job).major_faults,)
        stat = self._job.counter("memory.stat") or b""
        if self._job.cgroup_version == 1:
            return _from_cgroup(stat, b"total_", b"mapped_file", b"cache")
        return _from_cgroup(stat, b"", b"file_mapped", b"file")

    def close(self) -> None:
        """The job's scope holds the files."""


def _from_cgroup(stat: bytes, prefix: bytes, mapped: bytes, cache: bytes) -> Sequence[float]:
    def value(key: bytes) -> float:
        return number_after(prefix + key + b" ", stat)

    # The kernel counts mapped shared memory with mapped files. To subtract all shared memory would
    # hide a mapped file behind one that lies unmapped in /dev/shm, so the cache is a cap instead.
    file_bytes = value(cache) - value(b"shmem")
    mapped_bytes = value(mapped)
    if file_bytes < mapped_bytes:
        mapped_bytes = max(0.0, file_bytes)
    refaults = value(b"workingset_refault_file")
    if math.isnan(refaults):  # Before Linux 5.9, only files' pages were counted.
        refaults = value(b"workingset_refault")
    return mapped_bytes, value(b"active_file"), refaults * PAGE_BYTES, value(b"pgmajfault")


def open_collector(job: JobScope, roots: Roots) -> Collector:
    return Paging(job)
