"""The job's memory. Page cache is kept apart, since the kernel can take it back."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress

from kempnerpulse.core.metrics.host import MEMORY_METRICS

from .cgroup import JobCgroup
from .collector import Collector, Roots
from .kernel_file import number_after
from .proctree import ProcessTree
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


class _ProcessMemory(_Memory):
    """The sum over a command's processes. Their cache and their kills cannot be known."""

    def __init__(self, tree: ProcessTree, proc_root: str) -> None:
        self._tree, self._proc_root = tree, proc_root
        self._next_proportional_read = 0.0

    def read(self) -> Sequence[float]:
        return self._used_bytes(), math.nan, self._tree.largest_reaped_bytes or math.nan, math.nan

    def _used_bytes(self) -> float:
        if len(self._tree.pids()) == 1:
            return self._sum("status", b"RssAnon:", b"RssShmem:")
        # Forked workers share pages, which only PSS counts once. Reading it walks the page
        # tables, so it may take a hundredth of the time at most.
        if time.monotonic() < self._next_proportional_read:
            return math.nan
        before = time.thread_time()  # Not the clock: waiting for a busy CPU costs the job nothing.
        total = self._sum("smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:")
        self._next_proportional_read = time.monotonic() + 100 * (time.thread_time() - before)
        return self._sum("status", b"RssAnon:", b"RssShmem:") if math.isnan(total) else total

    def _sum(self, file_name: str, *keys: bytes) -> float:
        kibibytes = []
        for pid in self._tree.pids():
            with suppress(OSError), open(f"{self._proc_root}/{pid}/{file_name}", "rb") as file:
                text = file.read()
                kibibytes.append(sum(number_after(key, text) for key in keys))
        known = [value for value in kibibytes if not math.isnan(value)]
        return 1024 * sum(known) if known else math.nan


def open_collector(job: JobScope, roots: Roots) -> Collector:
    if isinstance(job, ProcessTree):
        return _ProcessMemory(job, roots.proc)
    if isinstance(job, JobCgroup) and job.cgroup_version == 1:
        return _CgroupV1Memory(job)
    return _CgroupV2Memory(job)
