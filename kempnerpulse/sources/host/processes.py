"""The survey of the job's processes: their I/O, their waiting, and the table of programs."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence

from kempnerpulse.core.cpu_lists import parse_cpu_list
from kempnerpulse.core.metrics import processes as metrics
from kempnerpulse.core.metrics.model import Metric, Row, Table

from .collector import Roots, Survey
from .family import Family
from .process import Change
from .programs import Programs, Reading
from .scope import JobScope
from .stacking import stacked_sets

_IO_METRICS = metrics.READ, metrics.WRITTEN, metrics.STORAGE_READ, metrics.STORAGE_WRITTEN
# The rows of living programs are written ever more rarely, since they would fill the journal.
_ROWS_AGE_FRACTION = 0.125
_LONGEST_ROWS_PAUSE_SECONDS = 300.0


class Processes:
    """Reads every process and thread of the job in /proc."""

    entity = "job"
    from_zero = True
    table: Table | None = metrics.PROGRAMS

    def __init__(self, job: JobScope, proc_root: str) -> None:
        self.stream = metrics.TASKS_STREAM
        if job.cgroup_version is None:  # A cgroup counts this itself, and each page only once.
            self.stream = self.stream._replace(metrics=(*self.stream.metrics, metrics.MAPPED))
        self._job = job
        self._family = Family(job, proc_root)
        self._programs = Programs(self._family.is_worker)
        self._totals: dict[str, float] = {}  # By metric. One that was never measured is absent.
        self._overlaps = False  # The next readings hold what an earlier sampler has counted too.
        self._began_at = self._read_at = self._rows_due = _seconds_since_boot()

    def carry_on(self, values: Mapping[str, float], rows: Sequence[Row]) -> None:
        counters = {metric.name for metric in self.stream.metrics if metric.kind == "counter"}
        self._totals = {name: values[name] for name in counters & values.keys()}
        self._programs.carry_on(rows)
        self._overlaps = True

    def read(self) -> Sequence[float]:
        now = _seconds_since_boot()
        seconds, self._read_at = now - self._read_at, now
        readings = [
            (process, process.read(max(0.0, min(seconds, now - process.stat.start_seconds))))
            for process in self._family.refresh()
        ]
        changes = [change for _, change in readings]
        self._count(changes)
        self._programs.add(readings, self._stacked(readings), now)
        self._overlaps = False
        values = dict(self._totals)
        if readings:
            values[metrics.RUNNABLE.name] = sum(change.runnable_threads for change in changes)
            mapped = [one.status.mapped_bytes for one, _ in readings if one.status.mapped_bytes > 0]
            values[metrics.MAPPED.name] = sum(mapped) or math.nan
        return [values.get(metric.name, math.nan) for metric in self.stream.metrics]

    def rows(self, last: bool) -> Sequence[Row]:
        now = _seconds_since_boot()
        if due := last or now >= self._rows_due:
            pause_seconds = _ROWS_AGE_FRACTION * (now - self._began_at)
            self._rows_due = now + min(pause_seconds, _LONGEST_ROWS_PAUSE_SECONDS)
        return self._programs.take(living_too=due)

    def _count(self, changes: Sequence[Change]) -> None:
        moved = [change.io for change in changes if change.io is not None]
        if any(last_io := self._family.last_io()):
            moved.append(last_io)
        for metric, rises in zip(_IO_METRICS, zip(*moved, strict=True), strict=False):
            self._add(metric, sum(rises))
        if waits := [one.cpu_wait_seconds for one in changes if one.cpu_wait_seconds is not None]:
            self._add(metrics.CPU_WAIT, sum(waits))
        if changes:
            # The whole interval, since a young process stands for others that went unseen.
            seconds = max(change.seconds for change in changes)
            self._add(metrics.BLOCKED, seconds if any(one.blocked for one in changes) else 0.0)
            self._add(metrics.PAGING, seconds if any(one.paging for one in changes) else 0.0)

    def _add(self, metric: Metric, rise: float) -> None:
        so_far = self._totals.get(metric.name, 0.0)
        self._totals[metric.name] = max(so_far, rise) if self._overlaps else so_far + rise

    def _stacked(self, readings: Sequence[Reading]) -> set[frozenset[int]]:
        cpus = self._job.cpus
        if not cpus:  # The site does not confine jobs to their cores.
            lists = {process.status.allowed_cpus for process, _ in readings}
            cpus = frozenset().union(*map(parse_cpu_list, lists))
        return stacked_sets((one for _, change in readings for one in change.demands), cpus)


def _seconds_since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def open_survey(job: JobScope, roots: Roots) -> Survey:
    return Processes(job, roots.proc)
