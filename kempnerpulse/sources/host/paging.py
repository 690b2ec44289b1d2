"""The files that the job keeps in memory, and how often it has to fetch their pages again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from kempnerpulse.core.metrics.model import Metric

from .collector import Collector, Roots
from .kernel_file import PAGE_BYTES, number_after, text_of
from .scope import JobScope

if TYPE_CHECKING:  # The samplers of Slurm's jobs do not carry it.
    from .proctree import ProcessTree

METRICS = (
    Metric("memory_mapped_bytes", "bytes", "peak", "Mapped files", show=("detail", "ledger")),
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
    """Reads the job's cgroup, or a command's processes, which tell nothing of the cache."""

    metrics = METRICS
    slow = True

    def __init__(self, job: JobScope, proc_root: str) -> None:
        self._job = job
        self._proc_root = proc_root

    def read(self) -> Sequence[float]:
        if self._job.cgroup_version is None:
            faults = cast("ProcessTree", self._job).major_faults
            return self._mapped_by_processes(), math.nan, math.nan, faults
        stat = self._job.counter("memory.stat") or b""
        if self._job.cgroup_version == 1:
            return _from_cgroup(stat, b"total_", b"mapped_file", b"cache")
        return _from_cgroup(stat, b"", b"file_mapped", b"file")

    def close(self) -> None:
        """The job's scope holds the files."""

    def _mapped_by_processes(self) -> float:
        """An upper bound, since a page counts once for each process that maps it."""
        kibibytes = []
        for pid in self._job.pids():
            with suppress(OSError):
                status = text_of(f"{self._proc_root}/{pid}/status")
                kibibytes.append(number_after(b"RssFile:", status))
        known = [value for value in kibibytes if not math.isnan(value)]
        return 1024 * sum(known) if known else math.nan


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
    return Paging(job, roots.proc)
