"""The job's processes together: which are new, which have ended, and where their counters went."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from . import procfs
from .process import NO_IO, IoAccount, Process
from .procfs import Io
from .scope import JobScope

if TYPE_CHECKING:  # The samplers of Slurm's jobs do not carry it.
    from .proctree import ProcessTree

_STEP_DAEMON = b"slurmstepd"


class Family:
    """Keeps a `Process` for each of the job's own, and follows those outside that wait for them."""

    def __init__(self, job: JobScope, proc_root: str) -> None:
        self._job = job
        self._proc_root = proc_root
        self._members: dict[int, Process] = {}
        self._daemons: dict[int, IoAccount] = {}  # The slurmstepd of each step.
        self._own = IoAccount()  # Under `kpulse run`, we wait for the command ourselves.

    def refresh(self) -> list[Process]:
        """The living, with each parent before its children.

        In the other order, a child that ended in between would be counted in both.
        """
        before, self._members = self._members, {}
        for pid in list(self._job.pids()):
            with suppress(OSError):
                self._find(pid, before.get(pid))
        ended = {pid: one for pid, one in before.items() if self._members.get(pid) is not one}
        for process in ended.values():
            if heir := self._heir(process, ended):
                heir.inherit(process.io)
        return sorted(self._members.values(), key=lambda one: (one.stat.start_seconds, one.pid))

    def last_io(self) -> Io:
        """What the job's topmost processes moved between their last survey and their end."""
        if self._job.cgroup_version is None:
            return self._own.rise(cast("ProcessTree", self._job).reaped_io)
        total = NO_IO
        parents = {one.stat.parent for one in self._members.values()} - self._members.keys()
        known, self._daemons = self._daemons, {}
        for pid in parents | {pid for pid, account in known.items() if account.expects}:
            if (io := self._daemon_io(pid)) is not None:
                account = self._daemons[pid] = known.get(pid) or IoAccount(io)
                task_ended = account.expects  # At other times, all that it moved is its own.
                rise = account.rise(io)
                if task_ended:
                    total = total.plus(rise)
        return total

    def is_worker(self, process: Process) -> bool:
        """Whether a process was started by another of the same program and rank."""
        parent = self._members.get(process.stat.parent)
        return bool(
            parent and (parent.executable, parent.rank) == (process.executable, process.rank)
        )

    def _find(self, pid: int, known: Process | None) -> None:
        directory = f"{self._proc_root}/{pid}"
        stat = procfs.read_stat(directory)
        if known and known.stat.start_seconds == stat.start_seconds:
            known.note(stat)
            self._members[pid] = known
        elif stat.command != _STEP_DAEMON and not self._holds_step_open(pid, stat):
            self._members[pid] = Process(pid, directory, stat)

    def _holds_step_open(self, pid: int, stat: procfs.Stat) -> bool:
        """Whether this is the `sleep` that Slurm itself keeps in the extern step."""
        return stat.command == b"sleep" and self._job.step_of(pid) == "extern"

    def _heir(self, process: Process, ended: dict[int, Process]) -> IoAccount | None:
        """The account of the nearest ancestor that still lives."""
        parent = process.stat.parent
        for _ in ended:  # Bounded, since reused ids could form a circle.
            if parent not in ended:
                break
            parent = ended[parent].stat.parent
        if parent in self._members:
            return self._members[parent].io
        return self._own if parent == os.getpid() else self._daemons.get(parent)

    def _daemon_io(self, pid: int) -> Io | None:
        directory = f"{self._proc_root}/{pid}"
        with suppress(OSError):
            if procfs.read_stat(directory).command == _STEP_DAEMON:
                return procfs.read_io(directory)
        return None
