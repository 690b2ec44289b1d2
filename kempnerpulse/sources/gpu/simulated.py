"""Simulated GPUs for `kpulse demo`. Their devices carry the label that says so."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from kempnerpulse.core.config import GpuSettings
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.record_terms import Provenance

from .device import Device
from .rows import in_canonical_order
from .vendor import GpuRow, GpuSource, GpuVendor, VendorWords

_IDLE_WATTS = 73.0
_FULL_WATTS = 650.0
_RIPPLE_FRACTION = 0.05
_RADIANS_PER_SECOND = 2.0
_WINDOW_MICROSECONDS = 100_000


class Simulator(GpuVendor):
    """One H100-like GPU for each load, from 0 (idle) to 0.95 (training flat out)."""

    name = "simulated"
    words = VendorWords("simulated", "The simulator", "kpulse demo", "kpulse demo")

    def __init__(self, loads: Sequence[float]) -> None:
        self._loads = loads
        self._began = time.monotonic()

    def session(self) -> AbstractContextManager[str]:
        """A context that holds nothing, since there is no driver."""
        return nullcontext("simulated")

    def devices(self) -> list[Device]:
        """A simulated device for each load."""
        return [
            Device(index, f"GPU-simulated-{index}", "Simulated H100", index, simulated=True)
            for index in range(len(self._loads))
        ]

    def allocated(self, env: Mapping[str, str], devices: Sequence[Device]) -> Sequence[Device]:
        """All the devices, whatever Slurm says."""
        return devices

    def visible(self, env: Mapping[str, str], devices: Sequence[Device]) -> Sequence[Device]:
        """All the devices, whatever the environment says."""
        return devices

    def sources(
        self, devices: Sequence[Device], settings: GpuSettings, spool: str | None
    ) -> list[GpuSource]:
        """The one source, which computes its readings."""
        reader = _Reader([self._loads[device.index] for device in devices], self._began)
        return [GpuSource("simulated", Provenance.REPLAY, lambda: reader)]


class _Reader:
    """A `GpuReader` whose readings are functions of the time since `began`."""

    def __init__(self, loads: Sequence[float], began: float) -> None:
        self._loads = loads
        self._began = began

    def read(self, slow: bool, last: bool) -> list[GpuRow]:
        """A row for each load."""
        now, wallclock = time.monotonic(), time.time()
        return [
            GpuRow(_values(load, now - self._began), now, wallclock, _WINDOW_MICROSECONDS)
            for load in self._loads
        ]

    def processes(self, device: Device) -> None:
        """No process runs on a simulated GPU."""

    def close(self) -> None:
        """Nothing is held."""


def _values(mean_load: float, seconds: float) -> list[float]:
    """The readings of a GPU whose load ripples about its mean. Energy is power's exact integral."""
    phase = _RADIANS_PER_SECOND * seconds
    load = mean_load * (1 + _RIPPLE_FRACTION * math.cos(phase))
    load_seconds = mean_load * (seconds + _RIPPLE_FRACTION * math.sin(phase) / _RADIANS_PER_SECOND)
    span_watts = _FULL_WATTS - _IDLE_WATTS
    return in_canonical_order(
        {
            fields.BUSY: round(load, 2),
            fields.ENGINE: load,
            fields.SM: 0.76 * load,
            fields.TENSOR: 0.23 * load,
            fields.DRAM: 0.39 * load,
            fields.POWER: _IDLE_WATTS + span_watts * load,
            fields.ENERGY: _IDLE_WATTS * seconds + span_watts * load_seconds,
            fields.TEMPERATURE: round(39 + 34 * load),
            fields.MEMORY_USED: round(70000 * mean_load),
            fields.MEMORY_TOTAL: 81559,
        }
    )
