"""A table of samples, with its rows merged into fewer. NaN is "not measured"."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import FRESHNESS, PROCESS, SHARE, WINDOW
from kempnerpulse.summary.series import Array


def _with_units(*units: str) -> set[str]:
    return {field.name for field in fields.STORED_FIELDS if field.unit in units}


COUNTERS = _with_units("J", "count") | {
    *("cpu_seconds", "oom_kills"),
    *("node_cpu_seconds", "node_package_joules", "node_dram_joules"),
}
STATES = _with_units("flag", "code") | {PROCESS, SHARE}
_MEANS = _with_units("fraction", "W", "B/s", "MHz")
_PEAKS = _with_units("MiB", "celsius") | {"memory_bytes", "cache_bytes", "kernel_peak_bytes"}


class Downsampling:
    """Each kept row stands for the rows since the one kept before, as a reading does."""

    def __init__(
        self,
        times: Array,
        interval_seconds: float,
        longest_gap_seconds: float,
        exact: Iterable[tuple[str, Array]],
    ) -> None:
        """`exact` has the counters and states. Rows on both sides of a break in one are kept."""
        seconds = np.diff(times)
        breaks = seconds > longest_gap_seconds
        for name, values in exact:
            before, after = values[:-1], values[1:]
            broken = after < before if name in COUNTERS else np.abs(after - before) > 0
            broken |= np.isnan(before) != np.isnan(after)
            breaks |= broken.any(axis=tuple(range(1, values.ndim)))
        ends = np.diff(np.ceil((times - times[0]) / interval_seconds)) > 0
        self.kept = np.flatnonzero(np.append(ends | breaks, True) | np.append(True, breaks))
        self._firsts = np.append(0, self.kept[:-1] + 1)
        self._seconds = np.append(0, seconds)

    def apply(self, name: str, values: Array) -> Array:
        rule = self._rule(name)
        thinned = values[self.kept]
        if rule:
            merged = self.kept > self._firsts
            thinned[merged] = rule(values)[merged]
        return thinned

    def _rule(self, name: str) -> Callable[[Array], Array] | None:
        """None takes the kept row's own value: right for clocks, counters and states."""
        if name == fields.MEMORY_FREE.name:
            return lambda values: np.fmin.reduceat(values, self._firsts)
        if name in _PEAKS or name == FRESHNESS:
            return lambda values: np.fmax.reduceat(values, self._firsts)
        if name in _MEANS:
            return self._mean
        if name == WINDOW:
            return lambda values: self._where_known(values, self._measured_seconds(values) * 1e6)
        return self._any_bits if name == fields.CLOCK_EVENTS.name else None

    def _weights(self, values: Array) -> Array:
        return np.where(np.isnan(values), 0, self._seconds.reshape(-1, *[1] * (values.ndim - 1)))

    def _measured_seconds(self, values: Array) -> Array:
        return np.add.reduceat(self._weights(values), self._firsts)

    def _mean(self, values: Array) -> Array:
        sums = np.add.reduceat(np.nan_to_num(values) * self._weights(values), self._firsts)
        seconds = self._measured_seconds(values)
        means: Array = sums / np.where(seconds > 0, seconds, np.nan)
        return means

    def _any_bits(self, values: Array) -> Array:
        bits = np.bitwise_or.reduceat(np.nan_to_num(values).astype(np.uint64), self._firsts)
        return self._where_known(values, bits)

    def _where_known(self, values: Array, merged: Array) -> Array:
        return np.where(np.logical_or.reduceat(~np.isnan(values), self._firsts), merged, np.nan)
