"""One of the job's processes, followed from each survey to the next."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from typing import NamedTuple

from . import procfs
from .procfs import Io, Stat, Status

NO_IO = Io()
_LEAST_DEMAND_CORES = 0.1  # The CPUs of a thread that wants less are not looked up.


class _Thread(NamedTuple):
    """A thread's running totals."""

    run_seconds: float = 0.0
    wait_seconds: float = 0.0
    major_faults: int = 0


class Demand(NamedTuple):
    """How much of a core a thread used or waited for, and the CPUs that it may run on."""

    cores: float
    cpus: frozenset[int]


class Change:
    """What a process did since the last survey, and what its threads are doing now."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds  # In which it lived.
        self.cpu_seconds = 0.0
        self.cpu_wait_seconds: float | None = None
        self.major_faults = 0
        self.io: Io | None = None
        self.runnable_threads = 0
        self.blocked = False  # A thread is in uninterruptible sleep, which mostly means I/O.
        self.paging = False  # Such a thread has been taking major faults.
        self.demands: list[Demand] = []


class IoAccount:
    """Turns a process's I/O counters into their rise, without what was counted for its children.

    When a process waits for a child, the kernel adds the child's counters to its own.
    """

    def __init__(self, counted: Io = NO_IO) -> None:
        self.counted = counted
        self._inherited = NO_IO
        # A child may end just after its parent was read, so its counters show one survey late.
        self._inherited_before = NO_IO

    def inherit(self, child: IoAccount) -> None:
        """Expect the counters of a child that has ended, and those that it expected itself."""
        expected = child.counted.plus(child._inherited).plus(child._inherited_before)
        self._inherited = self._inherited.plus(expected)

    @property
    def expects(self) -> bool:
        """Whether a child has ended lately."""
        return self._inherited is not NO_IO or self._inherited_before is not NO_IO

    def rise(self, now: Io) -> Io:
        rise = now.beyond(self.counted)
        self.counted = now
        if not self.expects:
            return rise
        rise = rise.beyond(self._inherited_before)
        unseen = self._inherited.beyond(rise)
        rise = rise.beyond(self._inherited)
        self._inherited_before = unseen if any(unseen) else NO_IO
        self._inherited = NO_IO
        return rise


class Process:
    """A process as it was last read."""

    def __init__(self, pid: int, directory: str, stat: Stat) -> None:
        self.pid = pid
        self.directory = directory
        self.stat = stat
        self.executable = procfs.read_executable(directory, stat)
        self.rank = procfs.read_rank(directory)
        self.status = Status(math.nan, math.nan, "")
        self.io = IoAccount()
        self._counted_cpu_seconds = 0.0
        self._counted_faults = 0
        self._io_known = False
        self._threads: dict[int, _Thread] = {}

    def note(self, stat: Stat) -> None:
        """Take in a new reading of its `stat` file."""
        has_new_code = stat.code_end not in (0, self.stat.code_end)
        if (has_new_code or stat.command != self.stat.command) and stat.state != "Z":
            self.executable = procfs.read_executable(self.directory, stat)
            self.rank = procfs.read_rank(self.directory)
        self.stat = stat

    def read(self, seconds: float) -> Change:
        """Read the rest of it. It has lived for `seconds` since the last survey."""
        change = Change(seconds)
        change.cpu_seconds = max(0.0, self.stat.cpu_seconds - self._counted_cpu_seconds)
        change.major_faults = max(0, self.stat.major_faults - self._counted_faults)
        self._counted_cpu_seconds = self.stat.cpu_seconds
        self._counted_faults = self.stat.major_faults
        before, self._threads = self._threads, {}
        with suppress(OSError):  # It has just ended.
            self._read_threads(before, change)
            if change.cpu_wait_seconds is not None and self._threads == before:
                change.io = NO_IO if self._io_known else None  # It has not run.
                return change
            if (io := procfs.read_io(self.directory)) is not None:
                change.io = self.io.rise(io)
                self._io_known = True
            self.status = procfs.read_status(self.directory)
        return change

    def _read_threads(self, before: dict[int, _Thread], change: Change) -> None:
        if self.stat.threads == 1:
            self._read_thread(self.pid, self.directory, self.stat, before, change)
            return
        for name in os.listdir(f"{self.directory}/task"):
            directory = f"{self.directory}/task/{name}"
            with suppress(OSError):
                self._read_thread(int(name), directory, procfs.read_stat(directory), before, change)

    def _read_thread(
        self, tid: int, directory: str, stat: Stat, before: dict[int, _Thread], change: Change
    ) -> None:
        times = procfs.read_schedstat(directory)
        last = before.get(tid) or _Thread()
        now = self._threads[tid] = _Thread(*(times or (stat.cpu_seconds, 0.0)), stat.major_faults)
        waited_seconds = max(0.0, now.wait_seconds - last.wait_seconds)
        if times:
            change.cpu_wait_seconds = (change.cpu_wait_seconds or 0.0) + waited_seconds
        if stat.state == "R":
            change.runnable_threads += 1
        elif stat.state == "D":
            change.blocked = True
            change.paging |= tid in before and now.major_faults > last.major_faults
        wanted_seconds = now.run_seconds - last.run_seconds + waited_seconds
        if change.seconds and wanted_seconds > _LEAST_DEMAND_CORES * change.seconds:
            cores = min(1.0, wanted_seconds / change.seconds)
            change.demands.append(Demand(cores, frozenset(os.sched_getaffinity(tid))))
