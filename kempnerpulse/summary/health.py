"""Signs that a GPU, rather than the job, was at fault."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import numpy as np

from kempnerpulse.core.gpu_models import vendor_facts
from kempnerpulse.core.maths import most
from kempnerpulse.core.metrics import gpu as fields

from .model import Health
from .series import Array, Gauge, Span, whole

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
    """Takes in one GPU's samples block by block, and judges them by its vendor's limits."""

    def __init__(self, vendor_name: str | None, model: str, span: Span) -> None:
        facts = vendor_facts(vendor_name)
        limits = (limit for name, limit in facts.hot_celsius.items() if re.search(name, model))
        self._hot_celsius = next(limits, math.inf)
        self._fault_bits = facts.fault_bits
        self._gauges = {field: Gauge(span) for field in _WATCHED}
        self._throttled = Gauge(span)

    def add(self, times: Array, columns: Mapping[str, Array]) -> None:
        """Take in the next block of samples."""
        for field, gauge in self._gauges.items():
            gauge.add(times, columns[field.name])
        if self._fault_bits is not None:
            bits = columns[fields.CLOCK_EVENTS.name]
            faulty = np.nan_to_num(bits).astype(np.int64) & self._fault_bits != 0
            self._throttled.add(times, np.where(np.isnan(bits), np.nan, faulty))

    def summary(self) -> Health:
        """The GPU's status, and the figures behind it."""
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
