"""Keeps the node's background programs from slowing jobs, and from hanging with the store."""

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
    """Move this process to the sealer's cgroup, at the lowest priority.

    It exits instead if other users could change the spool.
    """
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
    """A descriptor of a lock file.

    A hook starts the sealer with the lock already held, as its standard output. The descriptor then
    takes that lock over.
    """
    lock = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    if os.path.sameopenfile(lock, 1):
        os.dup2(1, lock, inheritable=False)
        with open(os.devnull, "w") as nothing:
            os.dup2(nothing.fileno(), 1)
    return lock


def run_watched(work: Callable[[], bool], config: str | None, log: Log) -> bool:
    """Do `work` in a child process, and return whether it succeeded.

    The child is killed once it has used no CPU for `store_patience_seconds`, since nothing inside a
    process can end a call into a hung file system. If even SIGKILL cannot end it, the child keeps
    its lock, so that no other starts.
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
                os._exit(0 if work() else 1)
            except Exception as error:
                log(str(error) if isinstance(error, KpulseError) else f"stopped: {error!r}")
            finally:
                os._exit(1)
        cpu_clock = (~child << 3) | 2  # The child's, as clock_getcpuclockid(3) gives it.
        last_cpu_nanoseconds = -1
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if signal.sigtimedwait([signal.SIGCHLD], patience_seconds):
                continue
            cpu_nanoseconds = time.clock_gettime_ns(cpu_clock)
            if cpu_nanoseconds == last_cpu_nanoseconds:
                os.kill(child, signal.SIGKILL)
                signal.sigtimedwait([signal.SIGCHLD], 1)
                log(
                    f"The store {settings.store} gave no answer in {patience_seconds:g} s. "
                    "Journals stay in the spool for the next try."
                )
                return False
            last_cpu_nanoseconds = cpu_nanoseconds
        return ended[1] == 0
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
