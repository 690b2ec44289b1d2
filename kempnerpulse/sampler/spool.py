"""A run's files on the node's local disk. KEY is JOBID.RESTARTS; the hooks know these names too.

KEY.start    made by the prolog; the sampler locks it for as long as it may hold GPUs
KEY.pid      the sampler, for the epilog to signal
KEY.journal  the samples
KEY.end      the epilog's environment; from now on the run belongs to the sealer
"""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress


class SpooledRun:
    def __init__(self, base: str) -> None:
        self.spool, self.key = os.path.split(base)
        self.start, self.pid, self.journal, self.end = (
            f"{base}.{suffix}" for suffix in ("start", "pid", "journal", "end")
        )

    @classmethod
    def ended(cls, spool: str) -> list[SpooledRun]:
        names = sorted(name for name in os.listdir(spool) if name.endswith(".end"))
        return [cls(os.path.join(spool, name.removesuffix(".end"))) for name in names]

    def claim(self) -> int | None:
        """Become this run's sampler. Closing the result lets go; None means the job is over."""
        try:
            fd = os.open(self.start, os.O_RDONLY)
        except FileNotFoundError:
            return None
        with open(self.pid, "w") as file:
            print(os.getpid(), file=file)
        if try_lock(fd, fcntl.LOCK_EX) and not os.path.exists(self.end) and os.fstat(fd).st_nlink:
            return fd
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(self.pid)
        return None

    def sampling(self) -> bool:
        with suppress(FileNotFoundError), open(self.start) as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
        return False

    def times(self) -> tuple[float, float]:
        """When the prolog and the epilog ran. The prolog skips nodes that never get a step."""
        ended = os.stat(self.end).st_mtime
        with suppress(FileNotFoundError):
            return os.stat(self.start).st_mtime, ended
        return ended, ended

    def epilog_environment(self) -> dict[str, str]:
        """With the prolog's restart count: a requeue raises it before the epilog runs."""
        with open(self.end, errors="replace", newline="") as file:
            env = dict(item.partition("=")[::2] for item in file.read().split("\0"))
        return env | {"SLURM_JOB_RESTART_COUNT": self.key.rpartition(".")[2]}

    def remove(self) -> None:
        for path in (self.journal, self.pid, self.start, self.end):
            with suppress(FileNotFoundError):
                os.unlink(path)


def try_lock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
