"""The service that runs the node's one `dcgmi dmon` for as long as any sampler needs it.

A sampler starts it as `python -I -m kempnerpulse.sampler.dmon DIRECTORY DCGMI`.
sources/gpu/nvidia/shared_dmon.py describes the files in that directory, and reads them.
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
from contextlib import closing, suppress

from kempnerpulse.core.log import node_log
from kempnerpulse.core.trust import require_trusted
from kempnerpulse.sources.gpu.backend import RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.errors import DcgmStreamError
from kempnerpulse.sources.gpu.nvidia.dcgmi import DcgmiReader
from kempnerpulse.sources.gpu.nvidia.shared_dmon import (
    RETRY_SECONDS,
    SERVICE_LOCK_FD,
    SILENCE_SECONDS,
    TICK_SECONDS,
    EntityLine,
    RunningSum,
    TickHead,
)
from kempnerpulse.sources.gpu.terms import INSTANCE_LABEL, UUID_LABEL

from .spool import try_lock

_POLL_SECONDS = 0.25
_BLANK_FROM = 2.0**47  # DCGM's 64-bit codes for "no value" start here.


class _Service:
    """Copies dmon's ticks into `latest`, and starts dmon again when it fails."""

    def __init__(self, directory: str, dcgmi: str) -> None:
        self._directory = directory
        self._dcgmi = dcgmi
        self._users_lock = os.open(f"{directory}/users", os.O_RDONLY)
        self._sums: dict[object, dict[str, RunningSum]] = defaultdict(dict)
        self._started_at = time.monotonic()

    def run(self) -> None:
        """Serve until no sampler is left."""
        logged = None
        while self._needed():
            try:
                self._relay()
            except Exception as error:
                if str(error) != logged:
                    logged = str(error)
                    node_log("dmon")(logged)
                self._publish([], str(error))
                retry_at = time.monotonic() + RETRY_SECONDS
                while self._needed() and time.monotonic() < retry_at:
                    time.sleep(_POLL_SECONDS)

    def _needed(self) -> bool:
        unused = try_lock(self._users_lock, fcntl.LOCK_EX)
        fcntl.flock(self._users_lock, fcntl.LOCK_UN)
        return not unused

    def _relay(self) -> None:
        if os.path.isabs(self._dcgmi):
            require_trusted(self._dcgmi, "program")
        with closing(DcgmiReader(self._dcgmi)) as reader:
            reader.open(ReaderConfig(poll_seconds=TICK_SECONDS, all_gpus=True))
            heard_at = time.monotonic()
            while self._needed():
                if records := reader.poll(_POLL_SECONDS):
                    heard_at = time.monotonic()
                    self._publish(records, reader.refusal)
                elif time.monotonic() - heard_at > SILENCE_SECONDS:
                    raise DcgmStreamError("dcgmi dmon hangs")

    def _publish(self, records: Sequence[RawRecord], error: str | None) -> None:
        with open(f"{self._directory}/next", "w") as file:
            print(json.dumps(TickHead(at=time.monotonic(), error=error)), file=file)
            for record in records:
                line = EntityLine(record.entity_id, dict(record.fields), self._add_up(record))
                print(record.fields[UUID_LABEL], json.dumps(line), file=file)
        os.replace(file.name, f"{self._directory}/latest")

    def _add_up(self, record: RawRecord) -> dict[str, RunningSum]:
        """The running sums of an entity's profiling fields, with this record added."""
        sums = self._sums[record.fields[UUID_LABEL], record.fields.get(INSTANCE_LABEL)]
        for name, value in record.fields.items():
            if "_PROF_" in name and isinstance(value, float) and 0 <= value < _BLANK_FROM:
                total, ticks, _ = sums.get(name, (0.0, 0, 0))
                sums[name] = RunningSum(total + value, ticks + 1, self._started_at)
        return sums


def main() -> None:
    """Run the service, and remove its last tick when it ends."""
    directory, dcgmi = sys.argv[1:]
    os.set_inheritable(SERVICE_LOCK_FD, False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # It serves every job, so it leaves the CPUs of the one that started it.
    with suppress(OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    with suppress(FileNotFoundError):
        try:
            _Service(directory, dcgmi).run()
        finally:
            os.unlink(f"{directory}/latest")


if __name__ == "__main__":
    main()
