"""Starts the programs of which a node has one: its publisher, its sealer and its watcher."""

from __future__ import annotations

import fcntl
import os
import sys
import time
from contextlib import suppress

from .spool import SpooledRun, try_lock

_FIRST_SECONDS = 20.0  # Shorter jobs never pay for a publisher.
_PASSED_ON = ("PATH", "KPULSE_STORE", "SLURM_CONF")


class Starter:
    """Starts the node's publisher of live reports and its watcher, whenever they have gone."""

    def __init__(self, spool: str, config: str, live_interval_seconds: float) -> None:
        """Without an interval there are no live reports, and so no publisher."""
        self._spool = spool
        self._config = config
        self._publishes = live_interval_seconds > 0
        self._pause_seconds = min(_FIRST_SECONDS, live_interval_seconds or _FIRST_SECONDS)
        self._due = time.monotonic() + self._pause_seconds

    def start_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._pause_seconds
            start_watcher(self._spool)
            if self._publishes:
                _start_module("publisher", "live.lock", self._spool, self._config)


def start_watcher(spool: str, from_outside: bool = False) -> None:
    """Start the watcher, which has dead samplers replaced, unless it runs.

    If it is started `from_outside` the samplers' cgroup, it moves there before this returns.
    """
    script = f"{os.path.dirname(os.path.dirname(__file__))}/archive/watcher.sh"
    _start(f"{spool}/watcher.lock", script, spool, sys.executable, "enter" if from_outside else "")


def start_sealer(spool: str, config: str) -> None:
    """Start the sealer if a journal waits that nobody writes to, as after a crash or a reboot."""
    if not all(run.sampling() for run in SpooledRun.having(spool, ".journal")):
        _start_module("sealer", "sealer.lock", spool, config)


def _start_module(module: str, lock_name: str, spool: str, config: str) -> None:
    command = sys.executable, "-I", "-m", f"kempnerpulse.archive.{module}", spool, config
    _start(f"{spool}/{lock_name}", "-c", '"$@" &', "sh", *command)


def _start(lock_path: str, *arguments: str) -> None:
    """Run a shell that leaves a process in the background, unless one holds the lock."""
    with suppress(OSError), open(lock_path, "a") as lock:
        if try_lock(lock.fileno(), fcntl.LOCK_EX):
            # It holds the lock from birth, as its standard output, so none can pile up.
            shell = os.posix_spawn(
                "/bin/sh",
                ["sh", *arguments],
                {name: value for name, value in os.environ.items() if name in _PASSED_ON},
                file_actions=[(os.POSIX_SPAWN_DUP2, lock.fileno(), 1)],
                setpgroup=0,  # Not setsid, which conda's builds of Python lack.
                setsigmask=(),
            )
            os.waitpid(shell, 0)
