"""What is measured of a job's processes and cores, and the table of its programs."""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from typing import TypedDict

from .model import Metric, Place, Stream, Table

_DETAIL: tuple[Place, ...] = ("detail", "plot", "ledger")
_COURSE: tuple[Place, ...] = (*_DETAIL, "course")

READ = Metric("io_read_bytes", "bytes", "counter", "Read", show=_COURSE)
WRITTEN = Metric("io_write_bytes", "bytes", "counter", "Written", show=_COURSE)
STORAGE_READ = Metric("storage_read_bytes", "bytes", "counter", "Read from storage", show=_COURSE)
STORAGE_WRITTEN = Metric(
    "storage_write_bytes", "bytes", "counter", "Written to storage", show=_DETAIL
)
CPU_WAIT = Metric(
    "cpu_wait_seconds", "seconds", "counter", "Threads queued for a CPU", show=_DETAIL
)
BLOCKED = Metric("blocked_seconds", "seconds", "counter", "Blocked, as sampled", show=_COURSE)
PAGING = Metric("paging_seconds", "seconds", "counter", "Paging, as sampled", show=("detail",))
RUNNABLE = Metric("runnable_threads", "count", "gauge", "Runnable threads", show=_DETAIL)
MAPPED = Metric("memory_mapped_bytes", "bytes", "peak", "Mapped files", show=("detail", "ledger"))

TASKS_STREAM = Stream(
    16, "tasks", (READ, WRITTEN, STORAGE_READ, STORAGE_WRITTEN, CPU_WAIT, BLOCKED, PAGING, RUNNABLE)
)

# Only cgroup v1 counts a job's own time on each CPU.
CORE_OWN = Metric("core_seconds", "seconds", "counter", "Use of a core", show=())
CORE_ANY = Metric("node_core_seconds", "seconds", "counter", "Use of a core", "node", ())
CORES_STREAM = Stream(17, "cores", ())

OTHER_PROGRAMS = "(others)"


class Program(TypedDict):
    """A node's processes of one executable and rank, until each was last seen."""

    executable: str
    rank: int | None
    processes: int  # The most at one time.
    threads: int
    seconds: float  # In which any of them lived.
    state: str  # As ps spells it: that of the most active one, when last seen.
    cpu_seconds: float
    cpu_wait_seconds: float | None  # Summed over the threads.
    runnable_thread_seconds: float
    blocked_seconds: float  # In which any thread was in uninterruptible sleep, as sampled.
    paging_seconds: float  # The part of that in which such a thread was taking major faults.
    major_faults: int
    memory_peak_bytes: int | None  # Of the largest one.
    read_bytes: int | None
    write_bytes: int | None
    storage_read_bytes: int | None
    storage_write_bytes: int | None
    allowed_cpus: str | None  # Of the busiest one.
    busiest_pid: int
    busiest_cpu_seconds: float
    busiest_seconds: float  # How long it had lived by then.
    busiest_is_worker: bool  # Another of these processes started it.
    stacked_seconds: float  # In which its threads queued on too few CPUs while others were idle.
    stacked_cpus: str | None


_TEXT_COLUMNS = ("executable", "state", "allowed_cpus", "stacked_cpus")
PROGRAMS = Table(
    "programs",
    {name: str if name in _TEXT_COLUMNS else float for name in Program.__annotations__},
    max_rows=257,  # The last is for all the others.
    key=("executable", "rank"),
)
