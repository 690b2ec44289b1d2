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


class GpuShares:
    def __init__(self, run: SpooledRun, weight: int) -> None:
        self._run, self._weight = run, weight
        self._directories: list[str] = []
        self._shares: list[float] = []
        self._watching = False
        self.changed = True  # Set by whoever hears the watch's signal.

    def register(self, devices: Sequence[Device]) -> None:
        for device in devices:
            path = os.path.join(self._run.spool, "tenants", device.uuid.replace("/", "_"))
            os.makedirs(path, exist_ok=True)
            os.close(os.open(f"{path}/{self._run.key}@{self._weight}", os.O_CREAT, 0o600))
            self._directories.append(path)
            fd = os.open(path, os.O_RDONLY)  # The watch lasts as long as this stays open.
            with suppress(OSError):
                fcntl.fcntl(
                    fd, fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_DELETE | fcntl.DN_MULTISHOT
                )
                self._watching = True

    def shares(self) -> list[float]:
        """This job's share of each device, from now until the next change."""
        if self.changed or not self._watching:
            self.changed = False
            weights = (
                [int(n.rpartition("@")[2]) for n in os.listdir(d)] for d in self._directories
            )
            self._shares = [self._weight / max(sum(held), self._weight) for held in weights]
        return self._shares


def release_shares(run: SpooledRun) -> None:
    for path in glob.glob(f"{glob.escape(run.spool)}/tenants/*/{glob.escape(run.key)}@*"):
        with suppress(FileNotFoundError):
            os.unlink(path)
