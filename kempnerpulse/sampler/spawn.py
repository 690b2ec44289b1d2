"""Starts the node's one publisher and its one sealer, so that no sampler writes to the store."""

from __future__ import annotations

import fcntl
import os
import sys
import time
from contextlib import suppress

from .spool import SpooledRun, try_lock

_FIRST_SECONDS = 20.0  # Shorter jobs never pay for a publisher.
_PASSED_ON = ("PATH", "KPULSE_STORE", "SLURM_CONF")


class PublisherStarter:
    """Starts the node's publisher of live reports, and again whenever it has gone."""

    def __init__(self, spool: str, config: str, interval_seconds: float) -> None:
        self._spool, self._config, self._interval_seconds = spool, config, interval_seconds
        self._due = time.monotonic() + min(_FIRST_SECONDS, interval_seconds)

    def start_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + min(_FIRST_SECONDS, self._interval_seconds)
            _start("publisher", "live.lock", self._spool, self._config)


def start_sealer(spool: str, config: str) -> None:
    """Start the sealer if a journal waits that nobody writes to, as after a crash or a reboot."""
    if not all(run.sampling() for run in SpooledRun.having(spool, ".journal")):
        _start("sealer", "sealer.lock", spool, config)


def _start(module: str, lock_name: str, spool: str, config: str) -> None:
    with suppress(OSError), open(f"{spool}/{lock_name}", "a") as lock:
        if try_lock(lock.fileno(), fcntl.LOCK_EX):
            command = sys.executable, "-I", "-m", f"kempnerpulse.archive.{module}", spool, config
            # It holds the lock from birth, as its standard output, so none can pile up.
            shell = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", '"$@" &', "sh", *command],
                {name: value for name, value in os.environ.items() if name in _PASSED_ON},
                file_actions=[(os.POSIX_SPAWN_DUP2, lock.fileno(), 1)],
                setpgroup=0,  # Not setsid, which conda's builds of Python lack.
                setsigmask=(),
            )
            os.waitpid(shell, 0)
