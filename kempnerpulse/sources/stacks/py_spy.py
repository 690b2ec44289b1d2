"""Runs py-spy on one process: without pausing it, without its variables, and never as root."""

from __future__ import annotations

import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from kempnerpulse.core.errors import KpulseError

from . import problems
from .bounded import Output, read_output
from .encoding import MOST_FRAMES
from .model import ELIDED, Frame, Stack, Thread

_PATIENCE_SECONDS = 10.0
_MOST_OUTPUT_BYTES = 4 << 20
_MOST_MEMORY_BYTES = 256 << 20
_MOST_STUCK = 2  # While so many cannot be killed, no other is started.
_MOST_THREADS = 16
_LONGEST_TEXT = 200
_OUTERMOST_FRAMES = 32  # Of a stack that is too deep, these are kept, and the innermost.
_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_prctl = ctypes.CDLL(None).prctl


class Unreadable(KpulseError):
    """A process's stacks could not be read. The message is a cause and its remedy."""


class Torn(Unreadable):
    """py-spy failed, perhaps only since the stack changed while it was being read."""


def die_with_parent() -> None:
    """Have the kernel kill this process, even a stopped one, when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


class PySpy:
    """The py-spy program.

    A `shielded` one cannot be traced by the user as whom it runs. Outside the job's cgroup, that
    user would otherwise gain a process that none of the job's limits hold.
    """

    def __init__(self, configured: str | None, shielded: bool = False) -> None:
        search = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        self._path = shutil.which(configured or "py-spy", path=search)
        self._shielded = shielded
        self._stuck: list[subprocess.Popen[bytes]] = []

    def threads(self, pid: int) -> tuple[Thread, ...]:
        """A process's threads that have a stack, the main one first. Raises Unreadable."""
        if 0 in os.getresuid():
            raise Unreadable(problems.ROOT)
        if self._path is None:
            raise Unreadable(problems.NO_PY_SPY)
        self._stuck = [process for process in self._stuck if process.poll() is None]
        if len(self._stuck) >= _MOST_STUCK:
            raise Unreadable(problems.NO_ANSWER)
        try:
            output = self._dump(self._path, pid)
        except OSError as error:
            raise Unreadable(
                f"{self._path} cannot be run: {error.strerror}. Let every user read and run it."
            ) from None
        return _threads_in(output, pid)

    def _dump(self, path: str, pid: int) -> Output:
        with self._program(path) as (program, descriptors):
            process = subprocess.Popen(
                ["py-spy", "dump", "--nonblocking", "--json", "--pid", str(pid)],
                executable=program,
                pass_fds=descriptors,
                env={},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                preexec_fn=_confine,
            )
        try:
            return read_output(process, _PATIENCE_SECONDS, _MOST_OUTPUT_BYTES)
        finally:
            process.kill()
            try:
                process.wait(1)
            except subprocess.TimeoutExpired:  # It is inside a file system that hangs.
                self._stuck.append(process)

    @contextmanager
    def _program(self, path: str) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The path to execute, and the descriptors that it needs."""
        if not self._shielded:
            yield path, ()
            return
        # The kernel lets nobody trace a program that its user may execute but not read.
        with open(path, "rb") as original, open(os.memfd_create("py-spy"), "wb") as copy:
            if original.peek(2).startswith(b"#!"):
                raise Unreadable(f"{path} is a script. Set `stacks.py_spy` to the program itself.")
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fchmod(copy.fileno(), 0o100)
            yield f"/proc/self/fd/{copy.fileno()}", (copy.fileno(),)


def _confine() -> None:
    """Limit what py-spy can do, since it parses memory that the job controls."""
    die_with_parent()
    _prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    limits = {
        resource.RLIMIT_NPROC: 0,
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_DATA: _MOST_MEMORY_BYTES,
    }
    for kind, most in limits.items():
        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(kind, (most, most))


def _threads_in(output: Output, pid: int) -> tuple[Thread, ...]:
    if output.timed_out:
        raise Unreadable(problems.NO_ANSWER)
    if output.too_large:
        raise Unreadable(problems.TOO_LARGE)
    if not output.out and "Permission Denied" in output.errors:
        raise Unreadable(problems.refusal())
    try:
        # py-spy lists the oldest thread last. Before Python 3.11 it gives no ids to tell them by.
        listed = json.loads(output.out)[::-1]
        listed.sort(
            key=lambda one: (one["os_thread_id"] != pid, one["thread_name"] != "MainThread")
        )
        threads = tuple(
            Thread(
                str(one["thread_name"] or "")[:_LONGEST_TEXT],
                bool(one["active"] and one["os_thread_id"]),
                _shortened([_frame(f["name"], f["filename"], f["line"]) for f in one["frames"]]),
            )
            for one in listed
            if one["frames"]
        )
    except (ValueError, TypeError, LookupError):
        threads = ()
    if not threads:
        said = output.errors.strip().partition("\n")[0].removeprefix("Error: ")[:_LONGEST_TEXT]
        raise Torn(
            f"py-spy found no stack{f' ({said})' if said else ''}. Try again, and check that it "
            "knows this version of Python."
        )
    return threads[:_MOST_THREADS]


@lru_cache(8192)  # Most frames come again and again, and are then kept only once.
def _frame(function: str, file: str, line: int) -> Frame:
    return Frame(str(function)[:_LONGEST_TEXT], str(file)[-_LONGEST_TEXT:], int(line))


def _shortened(frames: list[Frame]) -> Stack:
    if len(frames) > MOST_FRAMES:
        frames[MOST_FRAMES - _OUTERMOST_FRAMES - 1 : -_OUTERMOST_FRAMES] = [ELIDED]
    return tuple(frames)
