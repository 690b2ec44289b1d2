"""Amounts over time. A span costs the same however many buckets it covers."""

from __future__ import annotations

import math
import time
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .enums import ArgumentError, Resolution, ResultStatus
from .mechanisms import Groups
from .workload import Empty, Workload, double

Array = NDArray[np.float64]

_CHART_BUCKETS, _MOST_BUCKETS, _MOST_VALUES = 400, 200_000, 2_500_000
_SECONDS = dict(zip(Resolution, (60, 3600, 86400, 604800, 2629746, 31556952), strict=True))
_MONTHS = {Resolution.MONTH: 1, Resolution.YEAR: 12}


class Axis(NamedTuple):
    """Whole buckets on the calendar, of which the first and last may jut out of the period."""

    resolution: Resolution
    edges: Array
    since: float
    until: float

    @property
    def seconds(self) -> Array:
        return np.diff(self.edges.clip(self.since, self.until))

    def series(
        self, workload: Workload
    ) -> tuple[Resolution, list[datetime], list[float], datetime]:
        """What every result over time begins with."""
        starts = [workload.moment(edge) for edge in self.edges[:-1].tolist()]
        return self.resolution, starts, self.seconds.tolist(), workload.moment(self.since)


def period(workload: Workload, extent: tuple[float, float] | None = None) -> tuple[float, float]:
    """The dates, without the future. An open end lies where the data does."""
    since, until, now = workload.since, workload.until, time.time()
    if math.isinf(since):
        since = (extent or workload.extent)[0]
    if math.isinf(until):
        until = (extent or workload.extent)[1]
    elif until > now:
        until = min(until, max(now, (extent or workload.extent)[1]))
    if not since < until:
        workload.require("begins IS NOT NULL", "dates")
        raise Empty(ResultStatus.NO_RESULTS)
    return since, until


def check(workload: Workload, resolution: Resolution | None) -> None:
    """Refuse what can be refused before the ledger is read."""
    if resolution is not None:
        asked = workload.until - workload.since
        _limit(asked if math.isfinite(asked) else 0, Resolution(resolution))


def axis_of(
    workload: Workload, resolution: Resolution | None, extent: tuple[float, float] | None = None
) -> Axis:
    """Without a resolution, the finest that suits a chart."""
    check(workload, resolution)
    since, until = period(workload, extent)
    fitting = (one for one in Resolution if until - since <= _CHART_BUCKETS * _SECONDS[one])
    resolution = Resolution(resolution or next(fitting, Resolution.YEAR))
    _limit(until - since, resolution)
    try:
        return Axis(resolution, _edges(workload, resolution, since, until), since, until)
    except (ValueError, OverflowError):
        raise ArgumentError("The dates reach beyond the calendar. Choose nearer ones.") from None


def _limit(seconds: float, resolution: Resolution) -> None:
    if (count := seconds / _SECONDS[resolution]) > _MOST_BUCKETS:
        raise ArgumentError(
            f"These dates make {count:,.0f} buckets of a {resolution.name.lower()}, and the most "
            f"is {_MOST_BUCKETS:,}. Choose a shorter range or a coarser resolution."
        )


def _edges(workload: Workload, resolution: Resolution, since: float, until: float) -> Array:
    local, step = workload.moment(math.floor(since)), _SECONDS[resolution]
    if step <= 3600:  # Of equal length, so an hour that comes twice is two buckets.
        first = math.floor(since) - (local.minute * 60 + local.second) % step
        return first + step * np.arange(math.ceil((until - first) / step) + 1, dtype=float)
    day = datetime(local.year, local.month, local.day, tzinfo=workload.zone)
    months = _MONTHS.get(resolution)
    if months:
        day = day.replace(day=1, month=day.month - (day.month - 1) % months)
    elif resolution is Resolution.WEEK:
        day -= timedelta(days=day.weekday())
    edges = [day.timestamp()]
    while edges[-1] < until:
        if months:
            years, month = divmod(day.month - 1 + months, 12)
            day = day.replace(year=day.year + years, month=month + 1)
        else:
            day += timedelta(seconds=step)
        edges.append(day.timestamp())
    return np.unique(edges)


def _locate(workload: Workload, axis: Axis, source: str, moment: str) -> str:
    """`source` with the bucket of one of its columns: MOMENT_at, MOMENT_low and MOMENT_high."""
    edges, widths = axis.edges, np.diff(axis.edges)
    origin, width = double(edges[0]), double(widths.mean())
    cell = f"floor(({moment} - {origin}) / {width})"
    if widths.min() == widths.max():
        return f"""(SELECT *, {cell}::INTEGER AS {moment}_at, {origin} + {cell} * {width}
            AS {moment}_low, {moment}_low + {width} AS {moment}_high FROM {source})"""
    # Unequal buckets are found through a regular grid: a hash join, where ASOF would sort.
    edges = np.append(edges, edges[-1] + 1)
    cells = np.floor((edges - edges[0]) / widths.mean()).astype(int)
    at = np.repeat(np.arange(len(edges) - 1), np.diff(cells) + 1)
    grid: dict[str, Any] = {"cell": np.arange(len(at)) - at, f"{moment}_at": at}
    grid |= {f"{moment}_low": edges[at], f"{moment}_high": edges[at + 1]}
    workload.ledger.db.register(f"{moment}_grid", grid)
    return f"""(SELECT * EXCLUDE (cell) FROM {source} JOIN {moment}_grid
        ON cell = {cell}::BIGINT AND {moment}_low <= {moment} AND {moment} < {moment}_high)"""


def _clipped(axis: Axis, source: str, begins: str, stops: str, columns: str) -> str:
    """Spans from a to b, cut to the period as t0 and t1. No WHERE: DuckDB would push it down,
    and work a and b out again for each mention.
    """
    since, until = double(axis.since), double(axis.until)
    return f"""(SELECT *, a = b AND a >= {since} AND a < {until} AS instant,
            least(greatest(a, {since}), {until}) AS t0, least(greatest(b, {since}), {until}) AS t1
        FROM (SELECT {begins} AS a, {stops} AS b, {columns} FROM {source}))"""


def timeline(
    workload: Workload,
    axis: Axis,
    source: str,
    amount: str,
    groups: Groups,
    begins: str = "begins",
    stops: str = "stops",
) -> Array:
    """Each row's amount, spread evenly over its span and summed: groups × buckets.

    A span that crosses an edge raises a rate in the bucket where it begins, and lowers it in the
    one where it ends, each less the part of that bucket before it. A running sum fills the rest.
    """
    shape = len(groups.names), len(axis.edges)  # One more bucket, for what ends on the last edge.
    if shape[0] * shape[1] > _MOST_VALUES:
        raise ArgumentError(
            f"{shape[0]:,} groups of {shape[1] - 1:,} buckets are too many. Choose fewer groups, "
            "a shorter range or a coarser resolution."
        )
    spans = _clipped(
        axis,
        source,
        begins,
        stops,
        f"coalesce({amount}, 0)::DOUBLE AS amount, {groups.sql} AS place",
    )
    ends = f"""(SELECT *, if(side = 1, t0, t1) AS t FROM (
            SELECT place, t0, t1, if(b > a, amount / (b - a), 0) AS rate,
                if(instant, amount, 0) AS lump FROM {spans}
        ), (VALUES (1::DOUBLE), (-1)) sides(side))"""
    query = f"""
        SELECT place, t_at, sum(whole - step * (t - t_low)), sum(step), sum(sign(step))::BIGINT
        FROM (
            SELECT place, t_at, t, t_low, t0 >= t_low AND t1 < t_high AS inside,
                if(inside AND side = 1, lump + rate * (t1 - t0), 0) AS whole,
                if(inside, 0, side * rate) AS step
            FROM {_locate(workload, axis, ends, "t")}
        ) GROUP BY ALL"""
    place, at, *sums = _columns(workload, query)
    parts, steps, opened = cells = np.zeros((3, *shape))
    cells[:, place, at] = sums
    # Rounding would leave a trace where nothing runs.
    rates = np.where(opened.cumsum(axis=1) > 0, steps.cumsum(axis=1), 0)
    return np.maximum(parts[:, :-1] + rates[:, :-1] * np.diff(axis.edges), 0)


def distinct(
    workload: Workload, axis: Axis, source: str, column: str, begins: str, stops: str
) -> list[int]:
    """How many different values of a column have a span in each bucket."""
    spans = _clipped(axis, source, begins, stops, f"{column} AS who")
    located = _locate(workload, axis, _locate(workload, axis, spans, "t0"), "t1")
    # Each span counts only for the buckets beyond all earlier spans of the same value.
    query = f"""
        SELECT greatest(t0_at, reached + 1) AS opens, last + 1 AS closes, count(*) FROM (
            SELECT *, max(last) OVER (PARTITION BY who ORDER BY t0_at
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
            FROM (
                SELECT who, t0_at, max(t1_at - (t1 = t1_low AND t1 > t0)::INTEGER) AS last
                FROM {located} WHERE who IS NOT NULL AND (instant OR b > a AND t1 > t0) GROUP BY ALL
            )
        ) WHERE opens < closes GROUP BY ALL"""
    opens, closes, counts = _columns(workload, query)
    size = len(axis.edges)
    steps = np.bincount(opens, counts, size) - np.bincount(closes, counts, size)
    return [int(count) for count in steps.cumsum()[:-1]]


def _columns(workload: Workload, query: str) -> list[NDArray[Any]]:
    return [np.asarray(column) for column in workload.execute(query).fetchnumpy().values()]


def gappy(values: Array) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def divided(part: Array, whole: Array) -> Array:
    """NaN where there is nothing to divide by."""
    return part / np.where(whole > 0, whole, np.nan)
