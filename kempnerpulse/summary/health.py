"""Signs that a GPU, rather than the job, was at fault, gathered from its samples."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from kempnerpulse.core.gpu_models import vendor_facts
from kempnerpulse.core.maths import most
from kempnerpulse.core.metrics import gpu as fields

from .gpu_model import Health
from .health_rules import status_of
from .series import Array, Gauge, Intervals, Span, whole

_MINUTE_SECONDS = 60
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
        self._facts = vendor_facts(vendor_name)
        self._model = model
        self._gauges = {field: Gauge(span) for field in _WATCHED}
        self._throttled = Gauge(span)
        self._hardware_xid = _FirstHardwareXid()
        self._replays = _WorstMinute()

    def add(self, times: Array, columns: Mapping[str, Array]) -> None:
        """Take in the next block of samples."""
        for field, gauge in self._gauges.items():
            gauge.add(times, columns[field.name])
        self._hardware_xid.add(columns[fields.XIDS.name], columns[fields.XID_CODE.name])
        self._replays.add(times, columns[fields.PCIE_REPLAYS.name])
        if self._facts.fault_bits is not None:
            bits = columns[fields.CLOCK_EVENTS.name]
            faulty = np.nan_to_num(bits).astype(np.int64) & self._facts.fault_bits != 0
            self._throttled.add(times, np.where(np.isnan(bits), np.nan, faulty))

    def summary(self) -> Health:
        """The GPU's status, and the figures behind it. Samples do not show whether it was lost."""
        peaks = {field: gauge.peak for field, gauge in self._gauges.items()}
        xids = self._rise(fields.XIDS)
        remap_failed = peaks[fields.REMAP_FAILURE]
        health = Health(
            status="unknown",
            xid_errors=xids,
            last_xid_code=whole(self._gauges[fields.XID_CODE].last) if xids else None,
            pcie_replays=self._rise(fields.PCIE_REPLAYS),
            uncorrectable_remapped_rows=whole(peaks[fields.UNCORRECTABLE_ROWS]),
            row_remap_failed=None if remap_failed is None else bool(remap_failed),
            temperature_peak_celsius=most(
                [peaks[fields.TEMPERATURE], peaks[fields.MEMORY_TEMPERATURE]]
            ),
            throttled_fraction=self._throttled.mean,
            lost=False,
            hardware_xid=None if xids is None else self._hardware_xid.seen,
            hardware_xid_code=self._hardware_xid.code,
            new_uncorrectable_rows=self._rise(fields.UNCORRECTABLE_ROWS),
            pcie_replays_per_minute=self._replays.rise,
        )
        measured = any(value is not None for value in (self._throttled.mean, *peaks.values()))
        health["status"] = status_of(health, self._model, self._facts, measured)
        return health

    def _rise(self, field: fields.Field) -> int | None:
        """How far a counter rose during the run. What it held before is not this run's."""
        gauge = self._gauges[field]
        return None if gauge.peak is None else round(gauge.rise)


class _FirstHardwareXid:
    """Looks at the code of each Xid error as it comes, since a later one would hide it."""

    def __init__(self) -> None:
        self.seen = False
        self.code: int | None = None  # None also if the source counts errors but has no codes.
        self._intervals = Intervals()

    def add(self, counts: Array, codes: Array) -> None:
        if self.seen:
            return
        before, after = self._intervals(~np.isnan(counts), counts, codes)
        new_codes = after[1][after[0] > before[0]]
        hardware_codes = new_codes[~np.isin(new_codes, fields.PROGRAM_XIDS)]
        if len(hardware_codes):
            self.seen = True
            self.code = int(hardware_codes[0]) if hardware_codes[0] > 0 else None


class _WorstMinute:
    """The most that a counter rose in any minute. Between readings it is taken to rise evenly."""

    def __init__(self) -> None:
        self.rise: float | None = None
        self._times: Array = np.zeros(0)  # Of the readings that the next minutes may reach back to.
        self._counts: Array = np.zeros(0)

    def add(self, times: Array, counts: Array) -> None:
        known = ~np.isnan(counts)
        if not known.any():
            return
        carried = len(self._times)
        times = np.append(self._times, times[known])
        counts = np.append(self._counts, counts[known])
        totals = np.cumsum(np.maximum(np.diff(counts, prepend=counts[0]), 0))  # A fall is a reset.
        rises = totals - np.interp(times - _MINUTE_SECONDS, times, totals)
        self.rise = max(self.rise or 0.0, float(rises[carried:].max()))
        oldest_needed = max(int(np.searchsorted(times, times[-1] - _MINUTE_SECONDS)) - 1, 0)
        self._times = times[oldest_needed:]
        self._counts = counts[oldest_needed:]
