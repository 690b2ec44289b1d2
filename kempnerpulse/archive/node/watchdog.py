"""What the sealer and the publisher share: they yield to jobs, and no store can hold them."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.log import Log
from kempnerpulse.core.trust import require_trusted
from kempnerpulse.sampler.own_cgroups import SEALER, enter


def yield_to_jobs(spool: str, log: Log) -> None:
    try:
        require_trusted(spool, "spool")
    except KpulseError as error:
        log(str(error))
        sys.exit(1)
    enter(SEALER, spool, log)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start a thread for every core.
    os.nice(19)
    with suppress(OSError):  # It serves every job, so it leaves the CPUs of the one it came from.
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))


def open_lock(path: str) -> int:
    """The lock that this process was born holding as its standard output, else the same file."""
    lock = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    if os.path.sameopenfile(lock, 1):
        os.dup2(1, lock, inheritable=False)
        with open(os.devnull, "w") as nothing:
            os.dup2(nothing.fileno(), 1)
    return lock


def run_watched(work: Callable[[], bool], config: str | None, log: Log) -> bool:
    """Do `work` in a child, which is killed once it has used no CPU for the store's patience.

    Nothing inside a process can end a call into a hung file system. If even SIGKILL cannot,
    the child keeps its lock, so that no other joins it.
    """
    settings = Settings()
    with suppress(KpulseError):
        settings = load_settings(config)
    patience_seconds = settings.store_patience_seconds
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        if not (child := os.fork()):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            try:
                os._exit(not work())
            except Exception as error:
                log(str(error) if isinstance(error, KpulseError) else f"stopped: {error!r}")
            finally:
                os._exit(1)
        cpu_clock, used = (~child << 3) | 2, -1  # As clock_getcpuclockid(3) gives it.
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if signal.sigtimedwait([signal.SIGCHLD], patience_seconds):
                continue
            if used == (used := time.clock_gettime_ns(cpu_clock)):
                os.kill(child, signal.SIGKILL)
                signal.sigtimedwait([signal.SIGCHLD], 1)
                log(
                    f"The store {settings.store} gave no answer in {patience_seconds:g} s. "
                    "Journals stay in the spool for the next try."
                )
                return False
        return ended[1] == 0
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
