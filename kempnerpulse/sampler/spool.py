"""A run's files on the node's local disk. KEY is JOBID.RESTARTS; the hooks know these names too.

KEY.start    the prolog's boot id and uptime; the sampler locks it for as long as it may hold GPUs
KEY.pid      the sampler, for the epilog to signal
KEY.launch   how to start another sampler; one that leaves on purpose removes it
KEY.journal  the samples
KEY.stacks   the recorded Python stacks, if the job or the site asked for them
KEY.end      the epilog's environment, or empty; from now on the run belongs to the sealer
KEY.done     the same file, once the run is in the store and its other files are being removed
off          the node's copy of the kill switch
"""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress

_CLAIM_SECONDS = 1.0  # Whoever asks whether a run is being sampled holds its lock for a moment.
_RESERVE_BYTES = 64 << 20  # Of the disk, or a twentieth of a small one, are left to others.
_STEP_SECONDS = 1.0


class SpooledRun:
    """The paths of one run's files in the spool, and what they tell of it."""

    def __init__(self, base: str) -> None:
        self.spool, self.key = os.path.split(base)
        self.raw_id, _, self.restarts = self.key.rpartition(".")
        self.start, self.pid, self.journal, self.end, self.done = (
            f"{base}.{suffix}" for suffix in ("start", "pid", "journal", "end", "done")
        )
        self.launch = f"{base}.launch"
        self.stacks = f"{base}.stacks"

    @classmethod
    def having(cls, spool: str, suffix: str) -> list[SpooledRun]:
        """The runs that have a file with this suffix."""
        names = sorted(name for name in os.listdir(spool) if name.endswith(suffix))
        return [cls(os.path.join(spool, name.removesuffix(suffix))) for name in names]

    @classmethod
    def ended(cls, spool: str) -> list[SpooledRun]:
        """The runs whose epilog has run."""
        return cls.having(spool, ".end")

    def claim(self) -> int | None:
        """Become this run's sampler. Closing the result lets go; None: it is over, or has one."""
        try:
            fd = os.open(self.start, os.O_RDONLY)
        except FileNotFoundError:
            return None
        # The epilog signals the pid if the run is locked. So the pid is written before the run is
        # locked, by one claimant at a time, and never over that of a living sampler.
        with open(self.pid, "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not self.sampling():
                file.truncate(0)
                print(os.getpid(), file=file, flush=True)
                if wait_for_lock(fd, fcntl.LOCK_EX, _CLAIM_SECONDS) and not self.over():
                    return fd
                with suppress(FileNotFoundError):
                    os.unlink(self.pid)
        os.close(fd)
        return None

    def over(self) -> bool:
        """Whether the run has ended, or has left the spool."""
        # In the order in which they come and go, so that none slips by.
        exists = os.path.exists
        return exists(self.end) or exists(self.done) or not exists(self.start)

    def sampling(self) -> bool:
        """Whether a sampler holds the run."""
        with suppress(FileNotFoundError), open(self.start) as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
        return False

    def wants_sampler(self) -> bool:
        """Whether the run has a sampler that would be replaced, or is waiting for the next."""
        return os.path.exists(self.launch) and not self.over()

    def superseded(self) -> bool:
        """Whether the job was requeued, and a later run of it has begun on this node."""
        return any(
            other.raw_id == self.raw_id and int(other.restarts) > int(self.restarts)
            for other in SpooledRun.having(self.spool, ".start")
        )

    def times(self) -> tuple[float, float]:
        """When the prolog and the epilog ran. The prolog skips nodes that never get a step."""
        ended = os.stat(self.end).st_mtime
        with suppress(FileNotFoundError):
            return os.stat(self.start).st_mtime, ended
        return ended, ended

    def span(self) -> tuple[float, float]:
        """The run's start and end, on the clock of its start even if that was stepped since."""
        start, end = self.times()
        began, ended = self.prolog_clock(), self.epilog_environment().get("KPULSE_CLOCK", "")
        with suppress(ValueError):
            (boot, uptime), (last_boot, last_uptime) = began, ended.split()
            if boot != last_boot:
                return start, self.last_written()
            seconds = float(last_uptime) - float(uptime)
            if abs(end - start - seconds) > _STEP_SECONDS:
                return start, start + seconds
        return start, end

    def last_written(self) -> float:
        """When the journal last grew, or else when the prolog ran."""
        return os.stat(self.journal if os.path.exists(self.journal) else self.start).st_mtime

    def rebooted(self) -> bool:
        """Whether the node has booted again since the prolog."""
        with open("/proc/sys/kernel/random/boot_id") as file:
            return self.prolog_clock()[:1] not in ([], [file.read().strip()])

    def epilog_environment(self) -> dict[str, str]:
        """The epilog's environment, with the prolog's restart count, which a requeue raises."""
        with open(self.end, errors="replace", newline="") as file:
            env = dict(item.partition("=")[::2] for item in file.read().split("\0"))
        return env | {"SLURM_JOB_RESTART_COUNT": self.restarts}

    def remove(self) -> None:
        """Remove the run's files. Others must see it go at once, or they would seal it empty."""
        with suppress(FileNotFoundError):
            os.rename(self.end, self.done)
        temporaries = f"{self.launch}ing", f"{self.end}ing"
        files = self.journal, self.stacks, self.pid, self.launch, self.start
        for path in (*files, *temporaries, self.done):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def prolog_clock(self) -> list[str]:
        """The boot id and the uptime that the prolog wrote, or nothing if it did not."""
        with suppress(FileNotFoundError), open(self.start, errors="replace") as file:
            return file.read().strip("\0").split()
        return []


def switched_off(spool: str) -> bool:
    """Whether the node's copy of the kill switch is set."""
    return os.path.exists(f"{spool}/off")


def disk_is_full(spool: str) -> bool:
    """Whether the spool's disk is down to the room that we leave to others."""
    disk = os.statvfs(spool)
    return disk.f_bavail < min(_RESERVE_BYTES / disk.f_frsize, disk.f_blocks / 20)


def spool_is_full(spool: str, most_mebibytes: float) -> bool:
    """Whether the runs' files have reached their limit or filled the disk. Logs are not counted."""
    blocks = 0
    with os.scandir(spool) as entries:
        for entry in entries:
            if entry.name[0].isdigit():
                with suppress(FileNotFoundError):
                    blocks += entry.stat().st_blocks
    return blocks * 512 >= most_mebibytes * 2**20 or disk_is_full(spool)


def try_lock(fd: int, mode: int) -> bool:
    """Take a lock if it is free, and return whether it was."""
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(fd: int, mode: int, seconds: float) -> bool:
    """Try for a lock for some time, and return whether it was taken."""
    give_up_at = time.monotonic() + seconds
    while not (locked := try_lock(fd, mode)) and time.monotonic() < give_up_at:
        time.sleep(0.02)
    return locked
