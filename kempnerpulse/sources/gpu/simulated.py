"""Simulated GPUs for `kpulse demo`. Their devices carry the label that says so."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from .backend import Backend, BackendCaps, RawRecord, ReaderConfig
from .device import Device
from .terms import UUID_LABEL, BackendKind

_IDLE_WATTS, _FULL_WATTS = 73.0, 650.0
_RIPPLE, _RADIANS_PER_SECOND = 0.05, 2.0


class SimulatedReader(Backend):
    """One H100-like GPU for each load, from 0 (idle) to 0.95 (training flat out)."""

    def __init__(self, loads: Sequence[float]) -> None:
        self._loads = loads
        self._began = time.monotonic()
        self.devices = [
            Device(index, f"GPU-simulated-{index}", "Simulated H100", index, simulated=True)
            for index in range(len(loads))
        ]

    @property
    def caps(self) -> BackendCaps:
        return BackendCaps(BackendKind.REPLAY, frozenset(_fields(0, 0)))

    def open(self, config: ReaderConfig) -> None:
        self.config = config

    def read(self) -> list[RawRecord]:
        now, wallclock = time.monotonic(), time.time()
        return [
            RawRecord(
                now,
                wallclock,
                str(device.index),
                {UUID_LABEL: device.uuid, **_fields(load, now - self._began)},
                BackendKind.REPLAY.value,
                "simulated",
            )
            for device, load in zip(self.devices, self._loads, strict=True)
        ]

    def close(self) -> None:
        """Nothing is held."""


def _fields(mean_load: float, seconds: float) -> dict[str, float]:
    phase = _RADIANS_PER_SECOND * seconds
    load = mean_load * (1 + _RIPPLE * math.cos(phase))
    load_seconds = mean_load * (seconds + _RIPPLE * math.sin(phase) / _RADIANS_PER_SECOND)
    span_watts = _FULL_WATTS - _IDLE_WATTS
    return {
        "DCGM_FI_DEV_GPU_UTIL": round(100 * load),
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE": load,
        "DCGM_FI_PROF_SM_ACTIVE": 0.76 * load,
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": 0.23 * load,
        "DCGM_FI_PROF_DRAM_ACTIVE": 0.39 * load,
        "DCGM_FI_DEV_POWER_USAGE": _IDLE_WATTS + span_watts * load,
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 1000
        * (_IDLE_WATTS * seconds + span_watts * load_seconds),
        "DCGM_FI_DEV_GPU_TEMP": round(39 + 34 * load),
        "DCGM_FI_DEV_FB_USED": round(70000 * mean_load),
        "DCGM_FI_DEV_FB_TOTAL": 81559,
    }
