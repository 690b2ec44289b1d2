"""Which jobs on this node hold the same GPU, through shards or MPS.

Each sampler leaves a file in its device's directory. Every change there makes all of them
sample at once, so they agree on when the shares changed and never claim more than the whole.
"""

from __future__ import annotations

import fcntl
import glob
import os
from collections.abc import Sequence
from contextlib import suppress

from kempnerpulse.sampler.spool import SpooledRun
from kempnerpulse.sources.gpu.device import Device

_COMING_AND_GOING = fcntl.DN_CREATE | fcntl.DN_DELETE | fcntl.DN_MULTISHOT


class GpuShares:
    """This job's share of each of its devices: its weight over that of all the jobs there."""

    def __init__(self, run: SpooledRun, weight: int) -> None:
        self._run = run
        self._weight = weight
        self._directories: list[str] = []
        self._shares: list[float] = []
        self._watching = False
        self.changed = True  # Set by whoever hears the watch's signal.

    def register(self, devices: Sequence[Device]) -> None:
        """Say that this job holds these devices, and watch for others that come or go."""
        for device in devices:
            path = os.path.join(self._run.spool, "tenants", device.uuid.replace("/", "_"))
            os.makedirs(path, exist_ok=True)
            os.close(os.open(f"{path}/{self._run.key}@{self._weight}", os.O_CREAT, 0o600))
            self._directories.append(path)
            fd = os.open(path, os.O_RDONLY)  # The watch lasts as long as this stays open.
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_NOTIFY, _COMING_AND_GOING)
                self._watching = True

    def shares(self) -> list[float]:
        """This job's share of each device, from now until the next change."""
        if self.changed or not self._watching:
            self.changed = False
            self._shares = [self._share(directory) for directory in self._directories]
        return self._shares

    def _share(self, directory: str) -> float:
        total_weight = sum(int(name.rpartition("@")[2]) for name in os.listdir(directory))
        return self._weight / max(total_weight, self._weight)


def release_shares(run: SpooledRun) -> None:
    """Say that a job no longer holds any device."""
    for path in glob.glob(f"{glob.escape(run.spool)}/tenants/*/{glob.escape(run.key)}@*"):
        with suppress(FileNotFoundError):
            os.unlink(path)
