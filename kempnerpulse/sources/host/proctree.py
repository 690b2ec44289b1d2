"""A command and all its descendants, for profiling without a cgroup of our own."""

from __future__ import annotations

import ctypes
import errno
import os
import resource
import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple, NoReturn

from .procfs import Io, read_io
from .signals import Listener
from .ticks import TICKS_PER_SECOND

FORWARDED = frozenset(
    {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
)
SIGNALS = FORWARDED | {signal.SIGCHLD, signal.SIGIO}

_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80
_LOCALES_OF_PYTHON = ("C.UTF-8", "C.utf8", "UTF-8")


class _Stat(NamedTuple):
    """What /proc/PID/stat says of a process. The first figures include the children it reaped."""

    parent: int
    cpu_seconds: float
    page_faults: int
    major_faults: int
    resident_pages: int
    ignores_children: bool  # It ignores SIGCHLD, so the kernel drops its children's CPU time.


class ProcessTree:
    """The `JobScope` of a command. Make it before any thread: it blocks the signals it forwards."""

    def __init__(self, memory_limit_bytes: int | None = None) -> None:
        self.cgroup_version: Literal[1, 2] | None = None
        self.present = True
        self.ended = False
        self.steps: frozenset[str] = frozenset()
        self.cpus = frozenset(os.sched_getaffinity(0))
        self.memory_limit_bytes = memory_limit_bytes
        self.wait_status = 0
        self._child = 0
        self._members: dict[int, _Stat] = {}
        self._reaped: set[int] = set()  # Since the last scan.
        self._dropped_cpu_seconds = 0.0
        self.counts_all_cpu_time = True
        self._strangers: set[int] = set()
        self.cpu_seconds = 0.0  # Of the living and the dead, as of the last refresh.
        self._reaped_cpu_seconds = 0.0
        self.major_faults = 0  # Of the living and the dead too.
        self._reaped_major_faults = 0
        self.reaped_io = Io()
        self.largest_reaped_bytes = 0.0  # The highest peak of any one process that has ended.
        self._listener = Listener(SIGNALS)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        # Orphans now come to us instead of init, and stay counted.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def start(self, command: Sequence[str]) -> None:
        """Start the command, with the signals that it would have had from a shell."""
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        spawn = partial(os.posix_spawnp, setsigmask=self._mask, setsigdef=ignored_by_python)
        self._child = _launch(spawn, command)

    def become(self, command: Sequence[str]) -> NoReturn:
        """Replace this process with the command, which then runs without a profiler."""
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        _launch(os.execvpe, command)
        raise AssertionError("exec never returns")

    @property
    def page_faults(self) -> int:
        """Of all the processes, as of the last refresh."""
        return sum(stat.page_faults for stat in self._members.values())

    @property
    def resident_pages(self) -> int:
        """Of all the processes, as of the last refresh. Shared pages count once for each."""
        return sum(stat.resident_pages for stat in self._members.values())

    def refresh(self) -> None:
        before, self._members = self._members, self._scan()
        self._keep_dropped_cpu_time(before)
        live_seconds = sum(stat.cpu_seconds for stat in self._members.values())
        ended_seconds = self._reaped_cpu_seconds + self._dropped_cpu_seconds
        # A child that its parent reaps during the scan is missed once; never count backwards.
        self.cpu_seconds = max(self.cpu_seconds, ended_seconds + live_seconds)
        live_faults = sum(stat.major_faults for stat in self._members.values())
        self.major_faults = max(self.major_faults, self._reaped_major_faults + live_faults)

    def counter(self, file_name: str) -> None:
        """A command has no cgroup of its own."""

    def pids(self) -> Collection[int]:
        return self._members.keys()

    def wait(self, seconds: float) -> bool:
        heard = self._listener.wait(seconds)
        if heard is None:
            return False
        if heard.number == signal.SIGIO:  # The phase has changed.
            return True
        if heard.number == signal.SIGCHLD:
            self._reap()
        elif heard.sender_pid and self.step_of(heard.sender_pid) is not None:
            pass  # The command signalled its own process group, and has it already.
        elif heard.code != _SI_KERNEL or heard.number == signal.SIGHUP:
            # The terminal sends Ctrl-C to the command itself; twice often means "abort".
            os.kill(self._child, heard.number)
        return self.ended

    def step_of(self, pid: int) -> str | None:
        while pid > 1 and (stat := _stat(pid)):
            pid = stat.parent
            if pid == os.getpid():
                return ""
        return None

    def _reap(self) -> None:
        """Collect the children that have ended. The kernel adds their I/O to our own counters."""
        before = read_io("/proc/self")
        self._wait_for_children()
        if before and (after := read_io("/proc/self")):
            self.reaped_io = self.reaped_io.plus(after.beyond(before))

    def _wait_for_children(self) -> None:
        with suppress(ChildProcessError):
            while (reaped := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, used = reaped
                self._reaped.add(pid)
                self._reaped_cpu_seconds += used.ru_utime + used.ru_stime
                self._reaped_major_faults += used.ru_majflt
                # A child starts with our own peak; only what exceeds that is its own.
                if used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
                    largest = max(self.largest_reaped_bytes, used.ru_maxrss * 1024.0)
                    self.largest_reaped_bytes = largest
                if pid == self._child:
                    self.ended, self.wait_status = True, status

    def _keep_dropped_cpu_time(self, before: dict[int, _Stat]) -> None:
        """Keep the last seen CPU time of the processes that ended without anyone being told it."""
        gone = before.keys() - self._members.keys() - self._reaped
        self._reaped.clear()

        def was_dropped(pid: int) -> bool:
            parent = before[pid].parent
            # One that a parent waited for was passed on to it, and is dropped only with it.
            return parent in before and (
                before[parent].ignores_children or (parent in gone and was_dropped(parent))
            )

        self._dropped_cpu_seconds += sum(
            before[pid].cpu_seconds for pid in gone if was_dropped(pid)
        )
        if any(stat.ignores_children for stat in self._members.values()):
            self.counts_all_cpu_time = False  # What its children use after a scan is never seen.

    def _scan(self) -> dict[int, _Stat]:
        """The living members."""
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        self._strangers &= pids
        stats = {pid: stat for pid in sorted(pids - self._strangers) if (stat := _stat(pid))}
        members, parents = set[int](), {os.getpid()}
        while parents := {pid for pid, stat in stats.items() if stat.parent in parents} - members:
            members |= parents
        # A stranger never joins the tree, so it is read only once. A process whose parent died
        # during the scan is not yet known to be one.
        known = self._strangers | stats.keys() | {0}
        self._strangers |= {pid for pid in stats.keys() - members if stats[pid].parent in known}
        self._strangers -= self._members.keys()
        # Such a process is kept too if it was a member, or it would be taken to have ended.
        members |= stats.keys() & self._members.keys()
        return {pid: stats[pid] for pid in members}


def _launch(how: Callable[[str, list[str], dict[str, str]], int], command: Sequence[str]) -> int:
    """Spawn or exec a command as a shell would, and return what `how` does."""
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, "the command is empty")
    env = _callers_environment()
    try:
        return how(command[0], list(command), env)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # A script with no #! line, which a shell would run.
        return how("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], env)


def _callers_environment() -> dict[str, str]:
    """Our environment, without the LC_CTYPE that Python sets when it starts in the C locale."""
    env = dict(os.environ)
    if env.get("LC_CTYPE") in _LOCALES_OF_PYTHON:
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
            del env["LC_CTYPE"]
            for name, _, value in (entry.partition("=") for entry in entries):
                if name == "LC_CTYPE":
                    env[name] = value
    return env


def _stat(pid: int) -> _Stat | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            cells = file.read().rpartition(b")")[2].split()  # From the third field of proc(5).
        return _Stat(
            parent=int(cells[1]),
            cpu_seconds=sum(map(int, cells[11:15])) / TICKS_PER_SECOND,
            page_faults=sum(map(int, cells[7:11])),
            major_faults=sum(map(int, cells[9:11])),
            resident_pages=int(cells[21]),
            ignores_children=bool(int(cells[30]) & 1 << (signal.SIGCHLD - 1)),
        )
    except (OSError, IndexError):
        return None
