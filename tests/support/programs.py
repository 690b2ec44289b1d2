"""Simulated processes and waiting, to add to a simulated job."""

from kempnerpulse.core.metrics import processes
from kempnerpulse.core.metrics.processes import PROGRAMS
from kempnerpulse.sampler.declarations import table_event
from kempnerpulse.sources.host import paging, pressure

_METRICS = {
    metric.name: metric
    for metric in (*processes.TASKS_STREAM.metrics, *paging.METRICS, *pressure.JOB_METRICS)
}
_ALWAYS_MEASURED = ("io_read_bytes", "io_write_bytes", "blocked_seconds", "cpu_wait_seconds")


def program(executable="python3", rank=None, cores=1.0, seconds=7200, **row):
    """A row of the table of programs. Its one process uses `cores` all along."""
    usual = dict.fromkeys(PROGRAMS.columns, 0) | {"allowed_cpus": "0-7", "stacked_cpus": None}
    usual |= {"executable": executable, "rank": rank, "processes": 1, "threads": 1, "state": "R"}
    usual |= {"seconds": seconds, "cpu_seconds": cores * seconds, "busiest_pid": 4242}
    return usual | {"busiest_seconds": seconds, "busiest_cpu_seconds": cores * seconds} | row


def program_events(*programs):
    return [table_event(PROGRAMS), {"kind": "rows", "table": PROGRAMS.name, "rows": programs}]


def surveyed(case, *programs, **counters):
    """The job with these programs on each node, and with counters by their metrics' names.

    A counter is given as a steady rate, or as its value by the seconds since the start.
    """
    job, samples = case
    counters = dict.fromkeys(_ALWAYS_MEASURED, 0) | counters
    others = samples["host"]

    def host(t):
        return others(t) | {name: c(t) if callable(c) else c * t for name, c in counters.items()}

    return job, samples | {
        "host": host,
        "metrics": [_METRICS[name] for name in counters],
        "events": [*samples.get("events", ()), *program_events(*programs)],
    }
