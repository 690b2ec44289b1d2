"""What makes a sampler give up early, for the node's sake."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeVar

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.host.scope import JobScope

from .spool import SpooledRun, disk_is_full, spool_is_full, switched_off, wait_for_lock

T = TypeVar("T")

FULL = "the spool is full"
SWITCHED_OFF = "kpulse was switched off"

_PAUSE_SECONDS = 4.5
_GROWTH_BYTES = 64 << 10  # Adding up the spool costs a stat for each file, so it waits for this.
_EXIT_SECONDS = 2.0


class Halt(Exception):
    """Raised to stop sampling. The job goes on."""


class Guard:
    """Checks every few seconds that the run goes on, kpulse is on, and the spool has room."""

    def __init__(self, run: SpooledRun, scope: JobScope, most_mebibytes: float) -> None:
        self._run, self._scope, self._most_mebibytes = run, scope, most_mebibytes
        self._due = time.monotonic() + _PAUSE_SECONDS
        self._counted_bytes = 0

    def check(self) -> None:
        """Raise Halt if sampling must stop."""
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _PAUSE_SECONDS
        spool = self._run.spool
        if self._run.over():  # The epilog's signal did not reach us.
            self._scope.ended = True
        elif switched_off(spool):
            raise Halt(SWITCHED_OFF)
        elif disk_is_full(spool) or (self._grown() and spool_is_full(spool, self._most_mebibytes)):
            raise Halt(FULL)

    def _grown(self) -> bool:
        size = os.stat(self._run.journal).st_size
        if grown := size >= self._counted_bytes + _GROWTH_BYTES:
            self._counted_bytes = size
        return grown


class DriverLock:
    """Keeps new samplers away from a GPU driver in which an earlier one is stuck.

    A thread that the driver never lets go of keeps its process, and so this lock, for ever.
    Without it, each job would add another process that cannot die.
    """

    def __init__(self, spool: str) -> None:
        self._path, self._inside = f"{spool}/driver.lock", False

    @contextmanager
    def around(self, use_driver: Callable[[], AbstractContextManager[T]]) -> Iterator[T]:
        """Enter `use_driver()`, unless an earlier sampler is stuck."""
        with suppress(FileNotFoundError), open(self._path) as lock:
            if not wait_for_lock(lock.fileno(), fcntl.LOCK_EX, _EXIT_SECONDS):
                raise KpulseError("an earlier sampler is still stuck in the driver")
        self._inside = True
        try:
            with use_driver() as opened:
                yield opened
        finally:
            self._inside = False

    def take_if_stuck(self) -> None:
        """Take the lock if our own thread is still inside the driver."""
        if self._inside:
            with suppress(OSError):
                lock = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
                wait_for_lock(lock, fcntl.LOCK_SH, _EXIT_SECONDS)
