"""Time-weighted statistics over a series that arrives in blocks. NaN is "not measured"."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kempnerpulse.core.metrics.model import Stream
from kempnerpulse.sampler.events import GapEvent
from kempnerpulse.sampler.gaps import SAMPLER

from .model import HOUR_SECONDS, Trend

Array = NDArray[np.float64]
Outages = Sequence[tuple[float, float]]  # The start and end of each time without a sampler.

BLOCK_ROWS = 4096
_TREND_POINTS = 48


class Block(NamedTuple):
    """Consecutive rows of one stream."""

    stream: Stream
    monotonic: Array
    wallclock: Array
    columns: Mapping[str, Array]  # By metric. Each is by time, or by time and entity.
    entities: int | None  # How many. None: the columns are by time alone.
    entity_names: Sequence[str] = ()

    def column(self, name: str) -> Array:
        """One metric's values. They are all NaN if the journal or the file lacks it."""
        if name in self.columns:
            return self.columns[name]
        rows = len(self.monotonic)
        return np.full(rows if self.entities is None else (rows, self.entities), np.nan)


def outages_in(gaps: Iterable[GapEvent], shift_seconds: float) -> Outages:
    """Those of a node's gaps that had no sampler, on its monotonic clock plus `shift_seconds`."""
    return [
        (gap["start"] + shift_seconds, gap["end"] + shift_seconds)
        for gap in gaps
        if gap["source"] == SAMPLER
    ]


def crossing(outages: Outages, starts: Array, ends: Array) -> NDArray[np.bool_]:
    """Which of these intervals hold an outage."""
    found = np.zeros(len(starts), bool)
    for start, end in outages:
        found |= (starts < end) & (ends > start)
    return found


class Intervals:
    """Pairs each row with the one before it, across blocks, skipping rows that hold nothing."""

    def __init__(self) -> None:
        self._last: Array | None = None

    def __call__(self, keep: NDArray[np.bool_], *columns: Array) -> tuple[Array, Array]:
        """The columns at the start and at the end of each interval."""
        rows = np.array(columns) if keep.all() else np.array(columns).compress(keep, axis=1)
        if self._last is not None:
            rows = np.concatenate([self._last, rows], axis=1)
        self._last = rows[:, -1:].copy()
        return rows[:, :-1], rows[:, 1:]


class Bins:
    """Amounts spread evenly over their intervals, and summed between edges and up to marks."""

    def __init__(self, edges: Array, marks: dict[float, int]) -> None:
        self.edges = edges
        self._marks, self._until_marks, self._added = marks, np.zeros(0), 0.0
        self.sums = np.zeros(len(edges) - 1)
        self.measured = False

    def add(self, starts: Array, ends: Array, amounts: Array) -> None:
        known = ~np.isnan(amounts)
        if known.any():
            after = np.cumsum(amounts[known])
            times = np.column_stack([starts[known], ends[known]]).ravel()
            totals = np.column_stack([after - amounts[known], after]).ravel()
            self.sums += np.diff(np.interp(self.edges, times, totals, left=0, right=after[-1]))
            if self._marks:
                until = np.interp(list(self._marks), times, totals, left=0, right=after[-1])
                self._until_marks = self._padded() + until
            self.measured, self._added = True, self._added + after[-1]

    def within(self, pieces: Sequence[tuple[float, float]]) -> float | None:
        """The sum over pieces of time whose ends were marked."""
        until, marks = self._padded(), self._marks
        amount = sum(until[marks[end]] - until[marks[start]] for start, end in pieces)
        return float(amount) if self.measured else None

    def _padded(self) -> Array:
        # In a running job, a new mark is later than all that was added before it.
        if new := len(self._marks) - len(self._until_marks):
            self._until_marks = np.append(self._until_marks, [self._added] * new)
        return self._until_marks

    @property
    def total(self) -> float | None:
        return float(self.sums.sum()) if self.measured else None


class Span:
    """The sampled span in Unix seconds, and the ways it is cut up."""

    def __init__(self, first: float, last: float, longest_gap_seconds: float) -> None:
        self.first, self.last, self.longest_gap_seconds = first, last, longest_gap_seconds
        self.outages: Outages = ()
        self._marks: dict[float, int] = {}
        self.first_hour = math.floor((first - 1) / HOUR_SECONDS) * HOUR_SECONDS
        self._hours = np.arange(self.first_hour, last + 1 + HOUR_SECONDS, HOUR_SECONDS, dtype=float)
        self._parts = np.linspace(first, max(last, first + 0.001), _TREND_POINTS + 1)

    def mark(self, times: Iterable[float]) -> None:
        """Note times at which `Bins.within` will be asked to cut."""
        for time in times:
            self._marks.setdefault(time, len(self._marks))

    def cuts(self, start: float, end: float) -> bool:
        """Whether a piece of time starts or ends where it does only because of an outage."""
        return any(began < start <= ended or began <= end < ended for began, ended in self.outages)

    def gaps(
        self, starts: Array, ends: Array, longest_seconds: float | None = None
    ) -> NDArray[np.bool_]:
        """Which intervals a level's readings say nothing of: long ones, and those with outages."""
        too_long = ends - starts > (longest_seconds or self.longest_gap_seconds)
        return too_long | crossing(self.outages, starts, ends)

    def parts_until(self, time: float) -> int:
        """How many of the trends' parts begin before a time."""
        return int(np.searchsorted(self._parts, time))

    def hours(self) -> Bins:
        """Empty bins, one for each clock hour."""
        return Bins(self._hours, self._marks)

    def parts(self) -> Bins:
        """Empty bins, one for each point of a trend."""
        return Bins(self._parts, self._marks)


class TrendLine:
    """The mean of one or more series over each part of the span."""

    def __init__(self, span: Span) -> None:
        self.amounts, self.seconds = span.parts(), span.parts()

    def add(self, starts: Array, ends: Array, amounts: Array) -> None:
        self.amounts.add(starts, ends, amounts)
        self.seconds.add(starts, ends, np.where(np.isnan(amounts), np.nan, ends - starts))

    def points(self) -> Trend:
        pairs = zip(self.amounts.sums, self.seconds.sums, strict=True)
        points = [float(f"{a / seconds:.3g}") if seconds > 1e-6 else None for a, seconds in pairs]
        return points if self.amounts.measured else []


class Gauge:
    """A level over time. Each reading stands for the time since the one before it."""

    def __init__(
        self, span: Span, trend: TrendLine | None = None, longest_gap_seconds: float | None = None
    ) -> None:
        self._span = span
        self._longest_gap_seconds = longest_gap_seconds
        self._trend = trend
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
        seen = values if known.all() else values[known]
        self.last = float(seen[-1])
        self.peak = float(seen.max() if self.peak is None else max(seen.max(), self.peak))
        (starts, before), (ends, readings) = self._intervals(known, times, values)
        self.rise += float(np.maximum(readings - before, 0).sum())
        seconds = ends - starts
        gaps = self._span.gaps(starts, ends, self._longest_gap_seconds)
        seconds[gaps] = 0
        self.seconds += float(seconds.sum())
        self._weighted += float((weighted := seconds * readings).sum())
        if self._trend:
            self._trend.add(starts, ends, np.where(gaps, np.nan, weighted))

    @property
    def mean(self) -> float | None:
        return self._weighted / self.seconds if self.seconds else self.last


def whole(value: float | None, factor: float = 1) -> int | None:
    """A value times a factor as a whole number, or None if it is unknown."""
    return None if value is None else round(value * factor)
