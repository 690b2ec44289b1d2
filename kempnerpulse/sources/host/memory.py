"""The job's memory. Page cache is kept apart, since the kernel can take it back."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kempnerpulse.core.metrics.host import MEMORY_METRICS

from .cgroup import JobCgroup
from .collector import Collector, Roots
from .kernel_file import number_after
from .scope import JobScope


class _Memory:
    metrics = MEMORY_METRICS
    slow = False

    def close(self) -> None:
        """The job's scope holds the files."""


class _CgroupV1Memory(_Memory):
    def __init__(self, job: JobCgroup) -> None:
        self._job = job

    def read(self) -> Sequence[float]:
        counter = self._job.counter
        stat = counter("memory.stat") or b""
        shared = number_after(b"total_shmem ", stat)
        if math.isnan(shared):  # Not listed before Linux 4.12.
            shared = 0.0
        kills = number_after(b"oom_kill ", counter("memory.oom_control") or b"")
        events = self._job.oom_events.count()
        return (
            number_after(b"total_rss ", stat) + shared,
            number_after(b"total_cache ", stat) - shared,
            float(counter("memory.max_usage_in_bytes") or math.nan),
            max(events, kills) if events else kills,
        )


class _CgroupV2Memory(_Memory):
    def __init__(self, job: JobScope) -> None:
        self._job = job

    def read(self) -> Sequence[float]:
        counter = self._job.counter
        stat = counter("memory.stat") or b""
        shared = number_after(b"shmem ", stat)
        return (
            number_after(b"anon ", stat) + shared,
            number_after(b"file ", stat) - shared,
            float(counter("memory.peak") or math.nan),
            number_after(b"oom_kill ", counter("memory.events") or b""),
        )


def open_collector(job: JobScope, roots: Roots) -> Collector:
    if isinstance(job, JobCgroup):
        return _CgroupV1Memory(job) if job.cgroup_version == 1 else _CgroupV2Memory(job)
    # Imported here, so that the samplers of Slurm's jobs do not carry them.
    from .process_memory import ProcessMemory
    from .proctree import ProcessTree

    return ProcessMemory(job, roots.proc) if isinstance(job, ProcessTree) else _CgroupV2Memory(job)
