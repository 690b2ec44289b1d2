"""The job's CPU time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from kempnerpulse.core.metrics.host import CPU_SECONDS

from .collector import Collector, Roots
from .kernel_file import number_after
from .scope import JobScope

if TYPE_CHECKING:  # The samplers of Slurm's jobs do not carry it.
    from .proctree import ProcessTree


class CpuTime:
    """Reads the job's cgroup, or the sum over a command's processes."""

    metrics = (CPU_SECONDS,)
    slow = False

    def __init__(self, job: JobScope) -> None:
        self._job = job

    def read(self) -> Sequence[float]:
        job = self._job
        if job.cgroup_version is None:
            return (cast("ProcessTree", job).cpu_seconds,)
        if job.cgroup_version == 2:
            return (number_after(b"usage_usec ", job.counter("cpu.stat") or b"") / 1e6,)
        return (float(job.counter("cpuacct.usage") or math.nan) / 1e9,)

    def close(self) -> None:
        """The job's scope holds the files."""


def open_collector(job: JobScope, roots: Roots) -> Collector:
    return CpuTime(job)
