"""The sampler's two sources that speak DCGM: the node's shared dmon, and dcgm-exporter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.terms import (
    DEFAULTS,
    FRESHNESS_KEY,
    INSTANCE_LABEL,
    UUID_LABEL,
    WINDOW_KEY,
    BackendKind,
    Sample,
)
from kempnerpulse.sources.gpu.vendor import GpuRow, GpuSource

from .dcgm_names import converted
from .dcgm_rows import XidCounter
from .shared_dmon import SharedDmon

if TYPE_CHECKING:  # Dataclasses would cost a sampler over a mebibyte.
    from kempnerpulse.sources.gpu.backend import RawRecord

_EXPORTER_PAUSE_SECONDS = 4.9  # It refreshes every 30 s unless told otherwise.


def dmon_source(devices: Sequence[Device], dcgmi: str, spool: str) -> GpuSource:
    """The source that reads the node's one `dcgmi dmon`, and starts it if need be."""
    provenance, window_microseconds = DEFAULTS[BackendKind.DCGMI]
    dmon = SharedDmon(spool, dcgmi, [device.board_uuid for device in devices])
    reader = _DcgmRows(dmon.read, devices, window_microseconds)

    def open_reader() -> _DcgmRows:
        dmon.join()
        return reader

    # It leaves only at the end, so that a failed read does not stop the service until the retry.
    return GpuSource("dcgm", provenance, open_reader, release=dmon.leave)


def exporter_source(devices: Sequence[Device], url: str, timeout_seconds: float) -> GpuSource:
    """The source that scrapes dcgm-exporter."""
    from kempnerpulse.sources.gpu.backend import ReaderConfig

    from .exporter import PrometheusReader

    provenance, window_microseconds = DEFAULTS[BackendKind.PROMETHEUS]
    boards = tuple(device.board_uuid for device in devices)
    config = ReaderConfig(
        BackendKind.PROMETHEUS, source=url, gpu_ids=boards, timeout=timeout_seconds
    )
    exporter = PrometheusReader()
    reader = _DcgmRows(exporter.read, devices, window_microseconds)

    def open_reader() -> _DcgmRows:
        exporter.open(config)
        return reader

    return GpuSource("exporter", provenance, open_reader, _EXPORTER_PAUSE_SECONDS)


class _DcgmRows:
    """A `GpuReader` over records in DCGM's names. It outlives a failure, so its Xid counts do."""

    def __init__(
        self,
        read_records: Callable[[], Sequence[RawRecord | Sample]],
        devices: Sequence[Device],
        usual_window_microseconds: int,
    ) -> None:
        self._read_records = read_records
        self._usual_window_microseconds = usual_window_microseconds
        self._xids = XidCounter(counts_first_code=False)
        self._labels = [
            (device.board_uuid, str(device.gpu_instance) if device.board else None)
            for device in devices
        ]

    def read(self, slow: bool, last: bool) -> list[GpuRow | None]:
        """Each device's row, found among the records by its UUID and instance."""
        by_labels = {
            (record.fields.get(UUID_LABEL), record.fields.get(INSTANCE_LABEL)): record
            for record in self._read_records()
        }
        if not by_labels:
            return []
        return [self._row(by_labels[own]) if own in by_labels else None for own in self._labels]

    def processes(self, device: Device) -> None:
        """DCGM is not asked for them."""

    def close(self) -> None:
        """Nothing is held between readings."""

    def _row(self, record: RawRecord | Sample) -> GpuRow:
        values = converted(record.fields)
        self._xids.fill(values, record)
        window = record.fields.get(WINDOW_KEY, self._usual_window_microseconds)
        freshness = record.fields.get(FRESHNESS_KEY)
        return GpuRow(
            values,
            record.timestamp,
            record.wallclock,
            window_microseconds=float(window or 0),
            freshness_microseconds=float(freshness or 0),
            error=record.error,
        )
