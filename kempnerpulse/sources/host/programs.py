"""The table of a job's programs: its processes, added up by executable and rank."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, cast

from kempnerpulse.core.cpu_lists import cpu_list
from kempnerpulse.core.metrics.model import Row
from kempnerpulse.core.metrics.processes import OTHER_PROGRAMS, PROGRAMS, Program

from .process import Change, Process

Reading = tuple[Process, Change]
_Key = tuple[str, int | None]
_Counter = Literal[
    "cpu_seconds",
    "cpu_wait_seconds",
    "major_faults",
    "read_bytes",
    "write_bytes",
    "storage_read_bytes",
    "storage_write_bytes",
]
_IO_COUNTERS: tuple[_Counter, ...] = (
    "read_bytes",
    "write_bytes",
    "storage_read_bytes",
    "storage_write_bytes",
)
_STATES = "DRTtSIZ"  # From the most telling to the least.


class Programs:
    """The rows so far, and which of them the journal does not have yet."""

    def __init__(self, is_worker: Callable[[Process], bool]) -> None:
        self._is_worker = is_worker
        self._rows: dict[_Key, Program] = {}
        self._living: set[_Key] = set()
        self._unwritten: set[_Key] = set()
        self._overlaps = False  # The next readings hold what an earlier sampler has counted too.

    def carry_on(self, rows: Iterable[Row]) -> None:
        """Go on from the rows of an earlier sampler, as far as they have today's columns."""
        for row in rows:
            if PROGRAMS.columns.keys() <= row.keys():
                program = cast(Program, dict(row))
                self._rows[program["executable"], program["rank"]] = program
        self._overlaps = True

    def add(self, readings: Sequence[Reading], stacked: set[frozenset[int]], now: float) -> None:
        """Take in one survey, which was made `now` seconds after the boot."""
        groups: defaultdict[_Key, list[Reading]] = defaultdict(list)
        for process, change in readings:
            groups[self._key_for(process)].append((process, change))
        for key, group in groups.items():
            row = self._rows[key]
            self._add_counters(row, [change for _, change in group])
            _add_states(row, group, stacked)
            self._note_extremes(row, [process for process, _ in group], now)
        self._living = set(groups)
        self._unwritten |= self._living
        self._overlaps = False

    def take(self, living_too: bool) -> list[Row]:
        """The rows that have changed since they were last taken."""
        keys = self._unwritten if living_too else self._unwritten - self._living
        self._unwritten = self._unwritten - keys
        rows = list(self._rows.items())  # A last survey that is late may still add some.
        return [_rounded(row) for key, row in rows if key in keys]

    def _key_for(self, process: Process) -> _Key:
        key: _Key = process.executable, process.rank
        if key not in self._rows and len(self._rows) + 1 >= (PROGRAMS.max_rows or math.inf):
            key = OTHER_PROGRAMS, None
        if key not in self._rows:
            self._rows[key] = _empty_row(*key)
        return key

    def _add_counters(self, row: Program, changes: Sequence[Change]) -> None:
        rises: dict[_Counter, float] = {
            "cpu_seconds": sum(change.cpu_seconds for change in changes),
            "major_faults": sum(change.major_faults for change in changes),
        }
        if waits := [one.cpu_wait_seconds for one in changes if one.cpu_wait_seconds is not None]:
            rises["cpu_wait_seconds"] = sum(waits)
        if moved := [change.io for change in changes if change.io is not None]:
            rises.update(zip(_IO_COUNTERS, map(sum, zip(*moved, strict=True)), strict=True))
        counters = cast("dict[_Counter, float | None]", row)
        for name, rise in rises.items():
            so_far = counters[name] or 0
            counters[name] = max(so_far, rise) if self._overlaps else so_far + rise

    def _note_extremes(self, row: Program, processes: Sequence[Process], now: float) -> None:
        row["processes"] = max(row["processes"], len(processes))
        row["threads"] = max(row["threads"], sum(one.stat.threads for one in processes))
        peaks = [one.status.peak_bytes for one in processes if one.status.peak_bytes > 0]
        if peaks:
            row["memory_peak_bytes"] = int(max(row["memory_peak_bytes"] or 0, *peaks))
        busiest = max(processes, key=lambda one: one.stat.cpu_seconds)
        if busiest.stat.cpu_seconds >= row["busiest_cpu_seconds"]:
            row["busiest_pid"] = busiest.pid
            row["busiest_cpu_seconds"] = busiest.stat.cpu_seconds
            row["busiest_seconds"] = max(0.0, now - busiest.stat.start_seconds)
            row["busiest_is_worker"] = self._is_worker(busiest)
            row["allowed_cpus"] = busiest.status.allowed_cpus or row["allowed_cpus"]


def _add_states(row: Program, group: Sequence[Reading], stacked: set[frozenset[int]]) -> None:
    """Let what the threads are doing now stand for the time since the last survey."""
    changes = [change for _, change in group]
    seconds = max(change.seconds for change in changes)
    runnable_threads = sum(change.runnable_threads for change in changes)
    row["seconds"] += seconds
    row["runnable_thread_seconds"] += runnable_threads * seconds
    states = {process.stat.state for process, _ in group}
    if runnable_threads:
        states.add("R")
    if any(change.blocked for change in changes):
        states.add("D")
        row["blocked_seconds"] += seconds
    if any(change.paging for change in changes):
        row["paging_seconds"] += seconds
    row["state"] = next((state for state in _STATES if state in states), min(states))
    if crowded := stacked & {demand.cpus for change in changes for demand in change.demands}:
        row["stacked_seconds"] += seconds
        row["stacked_cpus"] = cpu_list(frozenset().union(*crowded))


def _rounded(row: Program) -> Row:
    return {name: round(cell, 3) if isinstance(cell, float) else cell for name, cell in row.items()}


def _empty_row(executable: str, rank: int | None) -> Program:
    return Program(
        executable=executable,
        rank=rank,
        processes=0,
        threads=0,
        seconds=0.0,
        state="S",
        cpu_seconds=0.0,
        cpu_wait_seconds=None,
        runnable_thread_seconds=0.0,
        blocked_seconds=0.0,
        paging_seconds=0.0,
        major_faults=0,
        memory_peak_bytes=None,
        read_bytes=None,
        write_bytes=None,
        storage_read_bytes=None,
        storage_write_bytes=None,
        allowed_cpus=None,
        busiest_pid=0,
        busiest_cpu_seconds=0.0,
        busiest_seconds=0.0,
        busiest_is_worker=False,
        stacked_seconds=0.0,
        stacked_cpus=None,
    )
