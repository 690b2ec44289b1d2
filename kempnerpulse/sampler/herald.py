"""Keeps the node's one publisher of live reports going, so that no sampler touches the store."""

from __future__ import annotations

import fcntl
import os
import sys
import time
from contextlib import suppress

from .spool import try_lock

_FIRST_SECONDS = 20.0  # Shorter jobs never pay for a publisher.


class Herald:
    def __init__(self, spool: str, config: str, interval_seconds: float) -> None:
        self._spool, self._config, self._interval_seconds = spool, config, interval_seconds
        self._due = time.monotonic() + min(_FIRST_SECONDS, interval_seconds)

    def summon(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + min(_FIRST_SECONDS, self._interval_seconds)
        with suppress(OSError), open(f"{self._spool}/live.lock", "a") as lock:
            if try_lock(lock.fileno(), fcntl.LOCK_EX):
                module = "-I", "-m", "kempnerpulse.archive.publisher", self._spool, self._config
                # It holds the lock from birth, as its standard output, so none can pile up.
                shell = os.posix_spawn(
                    "/bin/sh",
                    ["sh", "-c", '"$@" &', "sh", sys.executable, *module],
                    {k: v for k, v in os.environ.items() if k in ("PATH", "KPULSE_STORE")},
                    file_actions=[(os.POSIX_SPAWN_DUP2, lock.fileno(), 1)],
                    setsid=True,
                    setsigmask=(),
                )
                os.waitpid(shell, 0)
