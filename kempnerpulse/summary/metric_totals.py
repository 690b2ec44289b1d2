"""One declared metric's samples, reduced to the statistics that its kind has."""

from __future__ import annotations

import numpy as np

from kempnerpulse.core.maths import most, ratio
from kempnerpulse.core.metrics.model import Metric

from .activity import PeakRate
from .metrics import combine
from .model import Stats, Trend
from .series import Array, Gauge, Intervals, Span, TrendLine


class _Counter:
    """A running total. It loses nothing in a gap, but an interval in which it fell is unknown."""

    def __init__(self, trend: TrendLine | None) -> None:
        self.rise = 0.0
        self.seconds = 0.0
        self.peak_rate = PeakRate()
        self._trend = trend
        self._intervals = Intervals()

    def add(self, times: Array, values: Array) -> None:
        (starts, before), (ends, after) = self._intervals(~np.isnan(values), times, values)
        known = (after >= before) & (ends > starts)
        if not known.any():
            return
        starts, ends, rises = starts[known], ends[known], (after - before)[known]
        # On a clock that stands still wherever the counter is unknown.
        clock = self.seconds + np.cumsum(np.append(0, ends - starts))
        totals = self.rise + np.cumsum(np.append(0, rises))
        self.peak_rate.add(clock, totals)
        self.seconds, self.rise = float(clock[-1]), float(totals[-1])
        if self._trend:
            self._trend.add(starts, ends, rises)


class MetricTotals:
    """Follows one metric on one node, for each entity that it has."""

    def __init__(self, metric: Metric, span: Span, entities: int) -> None:
        self._metric = metric
        self._trend = TrendLine(span) if {"trend", "course"} & set(metric.show) else None
        gap_seconds = metric.longest_gap_seconds(span.longest_gap_seconds)
        self._series = [
            _Counter(self._trend)
            if metric.kind == "counter"
            else Gauge(span, self._trend, gap_seconds)
            for _ in range(entities)
        ]

    def add(self, times: Array, values: Array) -> None:
        """`values` is by time, or by time and entity."""
        # An infinity is no reading, and JSON could not hold it.
        by_entity = np.where(np.isfinite(values), values, np.nan).reshape(len(times), -1).T
        for series, column in zip(self._series, by_entity, strict=True):
            series.add(times, column)

    def stats(self, held_seconds: float) -> Stats | None:
        """None if nothing was measured. `held_seconds` is how long the job held the node."""
        measured = [s for series in self._series if (s := self._stats_of(series, held_seconds))]
        if not measured:
            return None
        stats = combine(measured, len(self._series))
        stats["covered_seconds"] /= len(self._series)  # The entities share the node's time.
        return stats

    def trend(self) -> Trend:
        return self._trend.points() if self._trend else []

    def _stats_of(self, series: _Counter | Gauge, held_seconds: float) -> Stats | None:
        metric = self._metric
        stats = Stats(
            label=metric.label,
            unit=metric.unit,
            kind=metric.kind,
            scope=metric.scope,
            show=list(metric.show),
            total=None,
            mean=None,
            peak=None,
            last=None,
            covered_seconds=series.seconds,
            coverage_fraction=min(1.0, ratio(series.seconds, held_seconds) or 0.0),
        )
        if isinstance(series, _Counter):
            if not series.seconds:
                return None
            stats["total"] = series.rise
            stats["mean"] = series.rise / series.seconds
            # A run that is hardly longer than the peak's window can have a higher mean.
            stats["peak"] = most([series.peak_rate.peak, stats["mean"]])
        elif series.last is None:
            return None
        elif metric.kind in ("gauge", "peak"):
            stats["mean"] = series.mean if metric.kind == "gauge" else None
            stats["peak"] = series.peak
        else:
            stats["last"] = series.last
        return stats
