"""Downsampling that keeps peaks and gaps, in memory that does not grow with the samples."""

from __future__ import annotations

import math

import numpy as np

from kempnerpulse.summary.series import Array, Intervals, Outages, crossing

_MOST_BINS = 2880
_ROUND_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800)
_INSTANT_SECONDS = 0.001


def bin_edges(first: float, last: float) -> Array:
    """Equal bins of a round width. The last one may reach past `last`."""
    least = (last - first) / _MOST_BINS
    width = next((w for w in _ROUND_SECONDS if w >= least), 3600 * math.ceil(least / 3600))
    count = max(1, math.ceil((last - first) / width - 1e-6))
    return first + width * np.arange(count + 1, dtype=float)


class Envelope:
    """The lowest, mean and highest reading in each bin. All three are NaN where there is none."""

    def __init__(self, edges: Array) -> None:
        self.edges = edges
        self.low, self.high = np.full((2, len(edges) - 1), np.nan)
        self._weighted, self._seconds = np.zeros((2, len(edges) - 1))

    @property
    def measured(self) -> bool:
        return bool(self._seconds.any())

    def mean(self, bins: int = 1) -> Array:
        """Weighted by time, over each `bins` bins."""
        firsts = np.arange(0, len(self._seconds), bins)
        weighted, seconds = np.add.reduceat([self._weighted, self._seconds], firsts, axis=1)
        mean: Array = weighted / np.where(seconds > 0, seconds, np.nan)
        return mean

    def add(self, starts: Array, ends: Array, values: Array) -> None:
        """Each value holds from its start to its end. One outside the bins goes to the nearest."""
        last_bin = len(self.low) - 1
        # Rounding must not carry a reading over an edge, and into a gap.
        slack = _INSTANT_SECONDS / 4
        first = np.clip(np.searchsorted(self.edges, starts + slack) - 1, 0, last_bin)
        last = np.clip(np.searchsorted(self.edges, ends - slack) - 1, first, last_bin)
        counts = last - first + 1
        row = np.repeat(np.arange(len(values)), counts)
        at = first[row] + np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
        overlap = np.minimum(ends[row], self.edges[at + 1]) - np.maximum(
            starts[row], self.edges[at]
        )
        seconds = np.maximum(overlap, slack)
        self._seconds += np.bincount(at, seconds, last_bin + 1)
        self._weighted += np.bincount(at, seconds * values[row], last_bin + 1)
        np.fmin.at(self.low, at, values[row])
        np.fmax.at(self.high, at, values[row])

    def include(self, other: Envelope) -> None:
        self.low, self.high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        self._weighted += other._weighted
        self._seconds += other._seconds


class Series(Envelope):
    """One device's readings, as they arrive in blocks."""

    def __init__(self, edges: Array, longest_gap_seconds: float, outages: Outages = ()) -> None:
        super().__init__(edges)
        self._outages = outages
        self._longest_gap_seconds = longest_gap_seconds
        self._intervals = Intervals()
        self._last = -math.inf

    def add_gauge(self, times: Array, values: Array) -> None:
        """A reading stands for the time since the one before; after a gap, for an instant."""
        known = np.isfinite(values)
        if known.any():
            ends = times[known]
            starts = np.concatenate([[self._last], ends[:-1]])
            joined = ends - starts <= self._longest_gap_seconds
            joined &= ~crossing(self._outages, starts, ends)
            self.add(np.where(joined, starts, ends - _INSTANT_SECONDS), ends, values[known])
            self._last = ends[-1]

    def add_counter(self, times: Array, totals: Array) -> None:
        """Add the rise per second between each two readings of a running total."""
        read = np.isfinite(totals)  # A slow counter is missing from most rows.
        if not read.any():
            return
        times, totals = times[read], totals[read]
        # An extra sample, as a step starts, may follow a tick too closely to give a true rate.
        pauses = np.diff(times, prepend=self._last)
        apart = pauses >= min(0.25, float(np.median(pauses)) / 2)
        self._last = times[-1]
        before, after = self._intervals(apart, times, totals)
        seconds, rise = after - before
        known = (seconds > 0) & (seconds <= self._longest_gap_seconds) & (rise >= 0)
        known &= ~crossing(self._outages, before[0], after[0])
        self.add(before[0][known], after[0][known], rise[known] / seconds[known])
