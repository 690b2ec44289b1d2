"""A made-up GPU vendor, written as a real one would be. All its readings are simulated.

Each card is a directory under $TOY_CARDS, with files named `watts`, `busy_percent` and `pids`.
A card whose `watts` is missing gives no row, and one whose `watts` is no number breaks the reader.
"""

import os
import time
from contextlib import contextmanager
from pathlib import Path

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.record_terms import Provenance
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.errors import DriverUnavailable
from kempnerpulse.sources.gpu.rows import in_canonical_order
from kempnerpulse.sources.gpu.vendor import GpuRow, GpuSource, GpuVendor, VendorWords
from kempnerpulse.sources.slurm.gres import allocated_names


def cards():
    return Path(os.environ["TOY_CARDS"])


class Reader:
    def __init__(self, devices):
        self._paths = [cards() / str(device.index) for device in devices]
        self._opened_at = time.monotonic()

    def read(self, slow, last):
        return [
            self._row(path, slow) if (path / "watts").exists() else None for path in self._paths
        ]

    def _row(self, path, slow):
        now, watts = time.monotonic(), float((path / "watts").read_text())
        used_mebibytes = 100 * len((path / "pids").read_text().split())
        readings = {
            fields.BUSY: float((path / "busy_percent").read_text()) / 100,
            fields.POWER: watts,
            fields.ENERGY: watts * (now - self._opened_at),  # So each new reader resets it.
            fields.TEMPERATURE: 99,
            fields.CLOCK_EVENTS: 0xFF,
            fields.MEMORY_USED: used_mebibytes,
            fields.MEMORY_FREE: 1000 - used_mebibytes,
            fields.MEMORY_RESERVED: 24,
        }
        if slow:
            readings[fields.POWER_LIMIT] = 500
        return GpuRow(in_canonical_order(readings), now, time.time())

    def processes(self, device):
        return dict.fromkeys(map(int, (cards() / f"{device.index}/pids").read_text().split()), 100)

    def close(self):
        """No file stays open."""


class Toy(GpuVendor):
    name = "toy"
    words = VendorWords("Toy", "toyfs", "toy-smi", "toy-smi list")

    @contextmanager
    def session(self):
        if not cards().is_dir():
            raise DriverUnavailable("no cards")
        yield "1.0"

    def devices(self):
        indexes = sorted(int(path.name) for path in cards().glob("*"))
        return [Device(index, f"TOY-{index}", "Toy T1", simulated=True) for index in indexes]

    def allocated(self, env, devices):
        return [device for device in devices if str(device.index) in allocated_names(env)]

    def visible(self, env, devices):
        return devices

    def sources(self, devices, settings, spool):
        return [GpuSource("toyfs", Provenance.REPLAY, lambda: Reader(devices))]


VENDOR = Toy()
