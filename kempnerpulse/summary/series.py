"""Time-weighted statistics over a series that arrives in blocks. NaN is "not measured"."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from .model import HOUR_SECONDS, Trend

Array = NDArray[np.float64]

_TREND_POINTS = 24


class Intervals:
    """Pairs each row with the one before it, across blocks, skipping rows that hold nothing."""

    def __init__(self) -> None:
        self._last: Array | None = None

    def __call__(self, keep: NDArray[np.bool_], *columns: Array) -> tuple[Array, Array]:
        """The columns at the start and at the end of each interval."""
        rows = np.stack(columns)[:, keep]
        if self._last is not None:
            rows = np.concatenate([self._last, rows], axis=1)
        self._last = rows[:, -1:].copy()
        return rows[:, :-1], rows[:, 1:]


class Bins:
    """Amounts spread evenly over their intervals, and summed between edges."""

    def __init__(self, edges: Array) -> None:
        self.edges = edges
        self.sums = np.zeros(len(edges) - 1)
        self.measured = False

    def add(self, starts: Array, ends: Array, amounts: Array) -> None:
        known = ~np.isnan(amounts)
        if known.any():
            after = np.cumsum(amounts[known])
            times = np.column_stack([starts[known], ends[known]]).ravel()
            totals = np.column_stack([after - amounts[known], after]).ravel()
            self.sums += np.diff(np.interp(self.edges, times, totals, left=0, right=after[-1]))
            self.measured = True

    @property
    def total(self) -> float | None:
        return float(self.sums.sum()) if self.measured else None


class Span:
    """The sampled span in Unix seconds, and the two ways it is cut up."""

    def __init__(self, first: float, last: float, longest_gap_seconds: float) -> None:
        self.longest_gap_seconds = longest_gap_seconds
        self.first_hour = math.floor((first - 1) / HOUR_SECONDS) * HOUR_SECONDS
        self._hours = np.arange(self.first_hour, last + 1 + HOUR_SECONDS, HOUR_SECONDS, dtype=float)
        self._parts = np.linspace(first, max(last, first + 0.001), _TREND_POINTS + 1)

    def hours(self) -> Bins:
        return Bins(self._hours)

    def parts(self) -> Bins:
        return Bins(self._parts)


class TrendLine:
    """The mean of one or more series over each part of the span."""

    def __init__(self, span: Span) -> None:
        self._amounts, self._seconds = span.parts(), span.parts()

    def add(self, starts: Array, ends: Array, amounts: Array) -> None:
        self._amounts.add(starts, ends, amounts)
        self._seconds.add(starts, ends, np.where(np.isnan(amounts), np.nan, ends - starts))

    def points(self) -> Trend:
        pairs = zip(self._amounts.sums, self._seconds.sums, strict=True)
        points = [float(f"{a / seconds:.3g}") if seconds > 1e-6 else None for a, seconds in pairs]
        return points if self._amounts.measured else []


class Gauge:
    """A reading stands for the time since the one before, as a utilisation does."""

    def __init__(self, span: Span, trend: TrendLine | None = None) -> None:
        self._longest_gap_seconds, self._trend = span.longest_gap_seconds, trend
        self._intervals = Intervals()
        self._weighted = 0.0
        self.seconds = 0.0
        self.rise = 0.0  # Of a counter, whose falls are resets.
        self.last: float | None = None
        self.peak: float | None = None

    def add(self, times: Array, values: Array) -> None:
        known = ~np.isnan(values)
        if not known.any():
            return
        seen = values[known]
        self.last = float(seen[-1])
        self.peak = float(seen.max() if self.peak is None else max(seen.max(), self.peak))
        (starts, before), (ends, readings) = self._intervals(known, times, values)
        self.rise += float(np.maximum(readings - before, 0).sum())
        seconds = np.where(ends - starts <= self._longest_gap_seconds, ends - starts, np.nan)
        self.seconds += float(np.nansum(seconds))
        self._weighted += float(np.nansum(seconds * readings))
        if self._trend:
            self._trend.add(starts, ends, seconds * readings)

    @property
    def mean(self) -> float | None:
        return self._weighted / self.seconds if self.seconds else self.last


def whole(value: float | None, factor: float = 1) -> int | None:
    return None if value is None else round(value * factor)
