"""Merging a stream's rows into fewer, each metric as its kind asks. NaN is "not measured"."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from kempnerpulse.core.metrics.gpu import CLOCK_EVENTS, ENERGY, MEMORY_FREE, WINDOW
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.summary.series import Array, Outages, crossing

Flags = NDArray[np.bool_]


def is_exact(metric: Metric) -> bool:
    """Whether its readings cannot be merged, so that a kept row has its own: counters, states."""
    return metric.kind not in ("gauge", "peak")


class Downsampling:
    """Chooses the rows to keep. Each stands for the rows since the one kept before it."""

    def __init__(
        self,
        times: Array,
        interval_seconds: float,
        longest_gap_seconds: float,
        series: Iterable[tuple[Metric, Array]],
        outages: Outages = (),
    ) -> None:
        """`series` has all of each metric that `is_exact`, and at least the start of the others.

        Rows on both sides of a break in an exact one are kept, and so is each one's first reading.
        """
        self._times = times
        self._intervals = np.ceil((times - times[0]) / interval_seconds)
        self._keep = np.zeros(len(times), bool)
        every_row = np.arange(len(times))
        self._keep_ends(every_row, np.diff(times) > longest_gap_seconds)
        self._keep_ends(every_row, crossing(outages, times[:-1], times[1:]))
        for metric, values in series:
            if metric.name == ENERGY.name:  # NVML's counter is read at only some ticks.
                metric = metric._replace(slow=True)
            for column in values.reshape(len(values), -1).T:
                known = np.flatnonzero(~np.isnan(column))
                if not is_exact(metric):
                    self._keep[known[:1]] = True
                    continue
                # A slow metric has no value in most rows, and those holes are no breaks.
                rows = known if metric.slow else every_row
                breaks = _breaks(metric, column[rows])
                breaks |= np.diff(times[rows]) > metric.longest_gap_seconds(longest_gap_seconds)
                breaks |= crossing(outages, times[rows][:-1], times[rows][1:])
                self._keep_ends(rows, breaks)
        self.kept = np.flatnonzero(self._keep)
        self._firsts = np.append(0, self.kept[:-1] + 1)
        self._seconds = np.append(0, np.diff(times))

    def apply(self, metric: Metric, values: Array) -> Array:
        """The metric's value for each kept row, merged from the rows before it as its kind asks."""
        fewer = values[self.kept]
        if rule := self._rule(metric):
            merged = self.kept > self._firsts
            fewer[merged] = rule(values)[merged]
        return fewer

    def _keep_ends(self, rows: NDArray[np.intp], breaks: Flags) -> None:
        """Keep the first of `rows`, the last in each interval, and both sides of each break."""
        if len(rows):
            interval_ends = np.diff(self._intervals[rows]) > 0
            self._keep[rows] |= np.append(interval_ends | breaks, True) | np.append(True, breaks)

    def _rule(self, metric: Metric) -> Callable[[Array], Array] | None:
        """How to merge the metric's readings. None takes the kept row's own."""
        if is_exact(metric):
            return None
        # Three of the GPUs' columns are neither plain means nor plain peaks.
        special = {
            MEMORY_FREE.name: self._least,
            WINDOW: self._measured_microseconds,
            CLOCK_EVENTS.name: self._any_bits,
        }
        if metric.name in special:
            return special[metric.name]
        if metric.kind == "peak":
            return self._most
        return self._slow_mean if metric.slow else self._mean

    def _least(self, values: Array) -> Array:
        return np.fmin.reduceat(values, self._firsts)

    def _most(self, values: Array) -> Array:
        return np.fmax.reduceat(values, self._firsts)

    def _mean(self, values: Array) -> Array:
        return self._weighted_mean(values, self._weights(values))

    def _slow_mean(self, values: Array) -> Array:
        """A slow reading stands for the time since the reading before, not since the row before."""
        times = self._times if values.ndim == 1 else self._times[:, np.newaxis]
        read_at = np.where(np.isnan(values), np.nan, times)
        seconds = np.diff(np.fmax.accumulate(read_at), axis=0, prepend=np.nan)
        # The first reading stands for an instant, so that a row that has only it keeps it.
        seconds = np.where(np.isnan(values), 0, np.nan_to_num(seconds, nan=1e-9))
        return self._weighted_mean(values, seconds)

    def _weighted_mean(self, values: Array, weights: Array) -> Array:
        sums = np.add.reduceat(np.nan_to_num(values) * weights, self._firsts)
        seconds = np.add.reduceat(weights, self._firsts)
        means: Array = sums / np.where(seconds > 0, seconds, np.nan)
        return means

    def _measured_microseconds(self, values: Array) -> Array:
        return self._where_known(values, self._measured_seconds(values) * 1e6)

    def _any_bits(self, values: Array) -> Array:
        bits = np.bitwise_or.reduceat(np.nan_to_num(values).astype(np.uint64), self._firsts)
        return self._where_known(values, bits)

    def _weights(self, values: Array) -> Array:
        seconds = self._seconds if values.ndim == 1 else self._seconds[:, np.newaxis]
        return np.where(np.isnan(values), 0, seconds)

    def _measured_seconds(self, values: Array) -> Array:
        return np.add.reduceat(self._weights(values), self._firsts)

    def _where_known(self, values: Array, merged: Array) -> Array:
        return np.where(np.logical_or.reduceat(~np.isnan(values), self._firsts), merged, np.nan)


def _breaks(metric: Metric, series: Array) -> Flags:
    """For each pair of neighbours: whether a counter fell, a state changed, or either was lost."""
    before, after = series[:-1], series[1:]
    changed = after < before if metric.kind == "counter" else np.abs(after - before) > 0
    breaks: Flags = changed | (np.isnan(before) != np.isnan(after))
    return breaks
