"""Signs that a GPU, rather than the job, was at fault."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from kempnerpulse.core.maths import most
from kempnerpulse.core.metrics import gpu as fields

from .model import Health
from .series import Array, Gauge, Span, whole

_FAULT_BITS = 0xE8  # Thermal, hardware slowdown, power brake. A power cap is normal at full load.
_HOT_CELSIUS = {"H100|H200": 95, "RTX.*6000": 92, "": 93}
_WATCHED = (
    fields.TEMPERATURE,
    fields.MEMORY_TEMPERATURE,
    fields.XIDS,
    fields.XID_CODE,
    fields.PCIE_REPLAYS,
    fields.UNCORRECTABLE_ROWS,
    fields.REMAP_FAILURE,
)


class HealthTotals:
    def __init__(self, model: str, span: Span) -> None:
        self._hot_celsius = next(c for name, c in _HOT_CELSIUS.items() if re.search(name, model))
        self._gauges = {field: Gauge(span) for field in _WATCHED}
        self._throttled = Gauge(span)

    def add(self, times: Array, columns: Mapping[str, Array]) -> None:
        for field, gauge in self._gauges.items():
            gauge.add(times, columns[field.name])
        bits = columns[fields.CLOCK_EVENTS.name]
        faulty = np.nan_to_num(bits).astype(np.int64) & _FAULT_BITS != 0
        self._throttled.add(times, np.where(np.isnan(bits), np.nan, faulty))

    def summary(self) -> Health:
        peaks = {field: gauge.peak for field, gauge in self._gauges.items()}
        heats = [peaks[fields.TEMPERATURE], peaks[fields.MEMORY_TEMPERATURE]]
        hottest = most(heats)
        xids, replays = self._rise(fields.XIDS), self._rise(fields.PCIE_REPLAYS)
        rows, failed = peaks[fields.UNCORRECTABLE_ROWS], peaks[fields.REMAP_FAILURE]
        throttled = self._throttled.mean
        statuses = {
            "CRIT": rows or failed,
            "WARN": replays or xids,
            "HOT": (hottest is not None and hottest >= self._hot_celsius) or throttled,
            "OK": throttled is not None or any(peak is not None for peak in peaks.values()),
            "unknown": True,
        }
        return Health(
            status=next(status for status, holds in statuses.items() if holds),
            xid_errors=xids,
            last_xid_code=whole(self._gauges[fields.XID_CODE].last) if xids else None,
            pcie_replays=replays,
            uncorrectable_remapped_rows=whole(rows),
            row_remap_failed=None if failed is None else bool(failed),
            temperature_peak_celsius=hottest,
            throttled_fraction=throttled,
        )

    def _rise(self, field: fields.Field) -> int | None:
        """What a counter held before the job began is not the job's."""
        gauge = self._gauges[field]
        return None if gauge.peak is None else round(gauge.rise)
