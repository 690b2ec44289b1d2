"""The public reader of NVML, which gives its readings under DCGM's names and in DCGM's units."""

from __future__ import annotations

import math
import time

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import Field
from kempnerpulse.sources.gpu.backend import Backend, BackendCaps, RawRecord, ReaderConfig
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.errors import ReaderError
from kempnerpulse.sources.gpu.terms import INSTANCE_LABEL, UUID_LABEL, WINDOW_KEY, BackendKind
from kempnerpulse.sources.gpu.vendor import GpuRow

from .dcgm_names import RAW_FIELDS
from .nvml import NvmlDevices
from .readings import READ_FIELDS, dcgm_factor

_SLOW_SECONDS = 9.5  # Between readings of what rarely changes; just under the late cadence.
_WHOLE_IN_DCGM_UNITS = (fields.ENERGY, fields.BUSY, fields.MEMORY_BUSY)  # Millijoules, percent.


class NvmlReader(Backend):
    """Reads the devices that `gpu_ids` names by index or UUID, or else every board."""

    def __init__(self) -> None:
        self._open: NvmlDevices | None = None
        self._slow_read_at = -math.inf
        self._seen: set[str] = set()

    @property
    def caps(self) -> BackendCaps:
        """The fields that have been read so far."""
        return BackendCaps(BackendKind.NVML_DIRECT, frozenset(self._seen))

    def open(self, config: ReaderConfig) -> None:
        """Start an NVML session, and end any earlier one."""
        self.close()
        self.config = config
        self._open = NvmlDevices(None if config.all_gpus else config.gpu_ids)
        self._slow_read_at = -math.inf

    def read(self) -> list[RawRecord]:
        """A record for each device. What rarely changes is in one about every 10 s."""
        if self._open is None:
            raise ReaderError("The NVML reader is not open.", "Call open() first.")
        slow = time.monotonic() - self._slow_read_at >= _SLOW_SECONDS
        if slow:
            self._slow_read_at = time.monotonic()
        rows = self._open.read(slow, last=False)
        records = [
            _raw_record(probes.device, row, self._open.driver_version)
            for probes, row in zip(self._open.probes, rows, strict=True)
        ]
        self._seen.update(*(record.fields for record in records))
        return records

    def close(self) -> None:
        """End the session."""
        devices, self._open = self._open, None
        if devices:
            devices.close()


def _raw_record(device: Device, row: GpuRow, driver_version: str) -> RawRecord:
    raw: dict[str, float | str | None] = {
        UUID_LABEL: device.board_uuid,
        WINDOW_KEY: row.window_microseconds,
    }
    if device.gpu_instance is not None:
        raw[INSTANCE_LABEL] = str(device.gpu_instance)
    for field, value in zip(READ_FIELDS, row.values, strict=True):
        if not math.isnan(value):
            raw[RAW_FIELDS[field].name] = _in_dcgm_unit(field, value)
    return RawRecord(
        timestamp=row.monotonic_seconds,
        wallclock=row.wallclock_seconds,
        entity_id=str(device.index),
        fields=raw,
        source=BackendKind.NVML_DIRECT.value,
        source_version=driver_version,
        error=row.error,
    )


def _in_dcgm_unit(field: Field, value: float) -> float | None:
    if field == fields.MEMORY_TEMPERATURE:
        return value or None  # Boards without the sensor can answer 0.
    if field in _WHOLE_IN_DCGM_UNITS:
        return round(value / dcgm_factor(field))
    factor = dcgm_factor(field)
    return value if factor == 1 else value / factor  # Dividing would make a float of a count.
