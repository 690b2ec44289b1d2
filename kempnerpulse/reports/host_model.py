"""The types of a report's I/O, waiting and processes. docs/processes.md defines their keys."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import Literal, TypedDict

from kempnerpulse.core.metrics.processes import Program

# Where a time of waiting comes from.
#   scheduler  Each thread's own count of the time that it was queued.
#   pressure   The kernel's count for the job's cgroup v2.
#   sampled    The threads' states at each survey, which makes it an estimate.
WaitBasis = Literal["scheduler", "pressure", "sampled"]


class Waiting(TypedDict):
    """The time that a job waited for one resource, summed over its nodes."""

    wait_seconds: float | None
    wait_fraction: float | None  # Of the time that it covers. For a CPU, it can exceed 1.
    wait_basis: WaitBasis | None
    wait_coverage_fraction: float | None


class Io(Waiting):
    """The bytes that the job's processes moved. They are lower bounds."""

    read_bytes: float | None  # Through system calls, so with pipes and hits in the cache.
    write_bytes: float | None
    storage_read_bytes: float | None
    storage_write_bytes: float | None
    coverage_fraction: float | None


class ProcessReport(Program):
    """One node's processes of one executable and rank."""

    node: str
    cores: float | None  # This and the next three are means over `seconds`.
    runnable_threads: float | None
    blocked_fraction: float | None
    stacked_fraction: float | None
    busiest_cores: float | None  # Of the busiest single process, over its life.
    allowed_cpu_count: int | None
