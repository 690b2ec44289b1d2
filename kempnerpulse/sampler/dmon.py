"""The node's one `dcgmi dmon`, shared by its samplers: the host engine allows only 64 groups.

dmon/users    every sampler that needs it holds a shared lock
dmon/service  the service holds this lock; a sampler that can take it starts the service
dmon/latest   the newest tick, a line for each GPU or instance
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from kempnerpulse.core.log import node_log
from kempnerpulse.core.trust import require_trusted
from kempnerpulse.sources.gpu.backend import Backend, BackendCaps, RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.terms import (
    FRESHNESS_KEY,
    INSTANCE_LABEL,
    UUID_LABEL,
    WINDOW_KEY,
    BackendKind,
    DcgmStreamError,
)

from .spool import try_lock

_TICK_SECONDS = 1.0
_SILENCE_SECONDS = 15.0
_RETRY_SECONDS = 10.0
_LOCK_FD = 3
_BLANK = 2.0**47


class SharedDmon(Backend):
    """A sampler's view of the service. `gpu_ids` are the UUIDs of its boards."""

    def __init__(self, spool: str, dcgmi: str) -> None:
        self._directory, self._dcgmi = os.path.join(spool, "dmon"), dcgmi
        self._users: int | None = None
        self._service = 0
        self._start_after = self._read_until = 0.0
        self._sums: dict[object, dict[str, list[float]]] = {}
        self._seen: set[str] = set()

    @property
    def caps(self) -> BackendCaps:
        return BackendCaps(BackendKind.DCGMI, frozenset(self._seen))

    def open(self, config: ReaderConfig) -> None:
        self.config = config
        if self._users is None:
            os.makedirs(self._directory, exist_ok=True)
            self._users = os.open(f"{self._directory}/users", os.O_RDONLY | os.O_CREAT)
            fcntl.flock(self._users, fcntl.LOCK_SH)
            self._read_until = time.monotonic()

    def close(self) -> None:
        """Keeps the lock: a failed read must not stop the service until the retry."""

    def leave(self) -> None:
        if self._users is not None:
            os.close(self._users)
            self._users = None

    def read(self) -> list[RawRecord]:
        head: dict[str, Any] = {"at": 0.0, "error": None}
        lines: list[str] = []
        with suppress(OSError, ValueError), open(f"{self._directory}/latest") as file:
            head, lines = json.loads(file.readline()), file.readlines()
        now, wallclock = time.monotonic(), time.time()
        if not 0 <= now - head["at"] < 2.5 * _TICK_SECONDS or not lines:
            self._ensure_service(now)
            if head["error"]:
                raise DcgmStreamError(head["error"])
            if now - self._read_until > _SILENCE_SECONDS:
                raise DcgmStreamError("no answer")
            return []
        if head["at"] <= self._read_until:
            return []
        window_seconds = head["at"] - self._read_until if self._sums else _TICK_SECONDS
        timing = {
            WINDOW_KEY: round(window_seconds, 3) * 1e6,
            FRESHNESS_KEY: round(now - head["at"], 3) * 1e6,
        }
        self._read_until, records = head["at"], []
        for line in lines:
            if line.partition(" ")[0] in (self.config.gpu_ids or ()):
                gpu_id, fields, sums = json.loads(line.partition(" ")[2])
                fields |= self._means(fields, sums) | timing
                self._seen.update(fields)
                source = BackendKind.DCGMI.value
                records.append(RawRecord(now, wallclock, gpu_id, fields, source, "", head["error"]))
        if not records:
            raise DcgmStreamError("DCGM does not list these GPUs")
        return records

    def _means(self, fields: dict[str, Any], sums: dict[str, list[float]]) -> dict[str, float]:
        """Over all ticks since our last: multiplexed counters are right only on average."""
        key = fields[UUID_LABEL], fields.get(INSTANCE_LABEL)
        before, self._sums[key] = self._sums.get(key, {}), sums
        return {
            name: (total - before[name][0]) / (ticks - before[name][1])
            for name, (total, ticks, epoch) in sums.items()
            if name in before and epoch == before[name][2] and ticks > before[name][1]
        }

    def _ensure_service(self, now: float) -> None:
        if self._service:
            with suppress(ChildProcessError):
                os.waitpid(self._service, os.WNOHANG)
        lock = os.open(f"{self._directory}/service", os.O_RDONLY | os.O_CREAT)
        try:
            if now >= self._start_after and try_lock(lock, fcntl.LOCK_EX):
                self._start_after = now + _RETRY_SECONDS
                self._service = os.posix_spawn(
                    sys.executable,
                    [sys.executable, "-I", "-m", __name__, self._directory, self._dcgmi],
                    {name: value for name, value in os.environ.items() if "SLURM" not in name},
                    file_actions=[(os.POSIX_SPAWN_DUP2, lock, _LOCK_FD)],
                    setpgroup=0,  # Not setsid, which conda's builds of Python lack.
                    setsigmask=(),
                )
        finally:
            os.close(lock)


class _Service:
    def __init__(self, directory: str, dcgmi: str) -> None:
        self._directory, self._dcgmi = directory, dcgmi
        self._users = os.open(f"{directory}/users", os.O_RDONLY)
        self._sums: dict[object, dict[str, list[float]]] = defaultdict(dict)
        self._epoch = time.monotonic()

    def needed(self) -> bool:
        unused = try_lock(self._users, fcntl.LOCK_EX)
        fcntl.flock(self._users, fcntl.LOCK_UN)
        return not unused

    def run(self) -> None:
        logged = None
        while self.needed():
            try:
                self._relay()
            except Exception as error:
                if logged != (logged := str(error)):
                    node_log("dmon")(logged)
                self._publish([], str(error))
                retry_at = time.monotonic() + _RETRY_SECONDS
                while self.needed() and time.monotonic() < retry_at:
                    time.sleep(0.25)

    def _relay(self) -> None:
        from kempnerpulse.sources.gpu.nvidia.dcgmi import DcgmiReader

        if os.path.isabs(self._dcgmi):
            require_trusted(self._dcgmi, "program")
        with closing(DcgmiReader(self._dcgmi)) as reader:
            reader.open(ReaderConfig(poll_seconds=_TICK_SECONDS, all_gpus=True))
            heard_at = time.monotonic()
            while self.needed():
                if records := reader.poll(0.25):
                    heard_at = time.monotonic()
                    self._publish(records, reader.refusal)
                elif time.monotonic() - heard_at > _SILENCE_SECONDS:
                    raise DcgmStreamError("dcgmi dmon hangs")

    def _publish(self, records: Sequence[RawRecord], error: str | None) -> None:
        with open(f"{self._directory}/next", "w") as file:
            print(json.dumps({"at": time.monotonic(), "error": error}), file=file)
            for record in records:
                fields = record.fields
                sums = self._sums[fields[UUID_LABEL], fields.get(INSTANCE_LABEL)]
                for name, value in fields.items():
                    if "_PROF_" in name and isinstance(value, float) and 0 <= value < _BLANK:
                        total, ticks, _ = sums.get(name, (0.0, 0, 0))
                        sums[name] = [total + value, ticks + 1, self._epoch]
                print(fields[UUID_LABEL], json.dumps([record.entity_id, fields, sums]), file=file)
        os.replace(file.name, f"{self._directory}/latest")


def main() -> None:
    directory, dcgmi = sys.argv[1:]
    os.set_inheritable(_LOCK_FD, False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(
        OSError
    ):  # It serves every job, so it leaves the CPUs of the one that started it.
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    with ExitStack() as stack:
        stack.enter_context(suppress(FileNotFoundError))
        stack.callback(os.unlink, f"{directory}/latest")
        _Service(directory, dcgmi).run()


if __name__ == "__main__":
    main()
