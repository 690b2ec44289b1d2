"""A sampler's use of the node's one `dcgmi dmon`. DCGM's host engine allows only 64 groups.

The service, `kempnerpulse.sampler.dmon`, runs dmon and writes its ticks into the spool. Samplers
and services of different releases meet there during an upgrade, so these files do not change:

dmon/users    every sampler that needs the service holds a shared lock on this
dmon/service  the service holds this lock; a sampler that can take it starts the service
dmon/latest   a `TickHead`, then for each GPU or instance its board's UUID and an `EntityLine`
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, TypedDict

from kempnerpulse.sources.gpu.errors import DcgmStreamError
from kempnerpulse.sources.gpu.terms import (
    FRESHNESS_KEY,
    INSTANCE_LABEL,
    UUID_LABEL,
    WINDOW_KEY,
    Sample,
)

TICK_SECONDS = 1.0
SILENCE_SECONDS = 15.0  # After this long without a tick, dmon is taken to hang.
RETRY_SECONDS = 10.0
SERVICE_LOCK_FD = 3  # As which the service inherits its lock.

_SERVICE_MODULE = "kempnerpulse.sampler.dmon"


class TickHead(TypedDict):
    """The first line of `latest`."""

    at: float  # Monotonic seconds.
    error: str | None


class RunningSum(NamedTuple):
    """One profiling field, added up over all the ticks of one service."""

    total: float
    ticks: int
    service_started_at: float


class EntityLine(NamedTuple):
    """The newest tick of one GPU or instance."""

    gpu_id: str
    fields: dict[str, float | str | None]
    sums: dict[str, RunningSum]

    @classmethod
    def parse(cls, text: str) -> EntityLine:
        """From its JSON."""
        gpu_id, fields, sums = json.loads(text)
        return cls(gpu_id, fields, {name: RunningSum(*three) for name, three in sums.items()})


class SharedDmon:
    """Reads the service's ticks for the boards with these UUIDs, between `join` and `leave`."""

    def __init__(self, spool: str, dcgmi: str, board_uuids: Sequence[str]) -> None:
        self._directory = os.path.join(spool, "dmon")
        self._dcgmi = dcgmi
        self._board_uuids = board_uuids
        self._users_lock: int | None = None
        self._service_pid = 0
        self._start_after = 0.0
        self._read_until = 0.0
        self._sums: dict[object, dict[str, RunningSum]] = {}

    def join(self) -> None:
        """Say that the service is needed, unless that has been said."""
        if self._users_lock is None:
            os.makedirs(self._directory, exist_ok=True)
            self._users_lock = os.open(f"{self._directory}/users", os.O_RDONLY | os.O_CREAT)
            fcntl.flock(self._users_lock, fcntl.LOCK_SH)
            self._read_until = time.monotonic()

    def leave(self) -> None:
        """Stop needing the service, which ends once nobody does."""
        if self._users_lock is not None:
            os.close(self._users_lock)
            self._users_lock = None

    def read(self) -> list[Sample]:
        """The newest tick, or nothing if it has been read. It starts the service if none runs."""
        head, lines = self._latest()
        now, wallclock = time.monotonic(), time.time()
        if not 0 <= now - head["at"] < 2.5 * TICK_SECONDS or not lines:
            self._ensure_service(now)
            if head["error"]:
                raise DcgmStreamError(head["error"])
            if now - self._read_until > SILENCE_SECONDS:
                raise DcgmStreamError("no answer")
            return []
        if head["at"] <= self._read_until:
            return []
        window_seconds = head["at"] - self._read_until if self._sums else TICK_SECONDS
        timing = {
            WINDOW_KEY: round(window_seconds, 3) * 1e6,
            FRESHNESS_KEY: round(now - head["at"], 3) * 1e6,
        }
        self._read_until = head["at"]
        samples = []
        for line in lines:
            uuid, _, text = line.partition(" ")
            if uuid in self._board_uuids:
                entity = EntityLine.parse(text)
                fields = {**entity.fields, **self._means(entity), **timing}
                samples.append(Sample(now, wallclock, entity.gpu_id, fields, head["error"]))
        if not samples:
            raise DcgmStreamError("DCGM does not list these GPUs")
        return samples

    def _latest(self) -> tuple[TickHead, list[str]]:
        try:
            with open(f"{self._directory}/latest") as file:
                return json.loads(file.readline()), file.readlines()
        except (OSError, ValueError):
            return {"at": 0.0, "error": None}, []

    def _means(self, entity: EntityLine) -> dict[str, float]:
        """Each profiling field's mean over the ticks since the last call.

        The counters are multiplexed, so they are right only on average.
        """
        key = entity.fields[UUID_LABEL], entity.fields.get(INSTANCE_LABEL)
        earlier = self._sums.get(key, {})
        self._sums[key] = entity.sums
        means = {}
        for name, now in entity.sums.items():
            then = earlier.get(name)
            if (
                then
                and then.service_started_at == now.service_started_at
                and then.ticks < now.ticks
            ):
                means[name] = (now.total - then.total) / (now.ticks - then.ticks)
        return means

    def _ensure_service(self, now: float) -> None:
        if self._service_pid:
            with suppress(ChildProcessError):
                os.waitpid(self._service_pid, os.WNOHANG)
        if now < self._start_after:
            return
        lock = os.open(f"{self._directory}/service", os.O_RDONLY | os.O_CREAT)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pass  # A service is running.
        else:
            self._start_after = now + RETRY_SECONDS
            self._service_pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-m", _SERVICE_MODULE, self._directory, self._dcgmi],
                {name: value for name, value in os.environ.items() if "SLURM" not in name},
                file_actions=[(os.POSIX_SPAWN_DUP2, lock, SERVICE_LOCK_FD)],
                setpgroup=0,  # Not setsid, which conda's builds of Python lack.
                setsigmask=(),
            )
        finally:
            os.close(lock)
