"""Summing spans of time into buckets. A span costs the same however many buckets it covers."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .enums import ArgumentError, Resolution, ResultStatus
from .groups import Groups
from .results import Buckets
from .workload import Empty, Workload, sql_double

Array = NDArray[np.float64]

_MOST_CHART_BUCKETS = 400
_MOST_BUCKETS = 200_000
_MOST_VALUES = 2_500_000  # Over all groups.
# From the finest to the coarsest. A month's and a year's are means.
_BUCKET_SECONDS = {
    Resolution.MINUTE: 60,
    Resolution.HOUR: 3600,
    Resolution.DAY: 86400,
    Resolution.WEEK: 604_800,
    Resolution.MONTH: 2_629_746,
    Resolution.YEAR: 31_556_952,
}
_BUCKET_MONTHS = {Resolution.MONTH: 1, Resolution.YEAR: 12}


class Axis(NamedTuple):
    """Whole buckets on the calendar. The first and the last may reach beyond the period."""

    resolution: Resolution
    edges: Array  # In Unix seconds, as are the period's ends.
    since: float
    until: float

    @property
    def seconds(self) -> Array:
        """How much of each bucket lies in the period."""
        return np.diff(self.edges.clip(self.since, self.until))

    def buckets(self, workload: Workload) -> Buckets:
        """The fields that every result over time has, in the workload's time zone."""
        return Buckets(
            resolution=self.resolution,
            timestamps=[workload.moment(edge) for edge in self.edges[:-1].tolist()],
            seconds=self.seconds.tolist(),
            since=workload.moment(self.since),
        )


def period(workload: Workload, extent: tuple[float, float] | None = None) -> tuple[float, float]:
    """The workload's period in Unix seconds, without the future.

    An open end lies where the data ends: at `extent`, or else at the first or last job.
    """
    since, until = workload.since, workload.until
    now = time.time()
    if math.isinf(since):
        since = extent[0] if extent else workload.extent.first
    if math.isinf(until) or until > now:
        last = extent[1] if extent else workload.extent.last
        until = last if math.isinf(until) else min(until, max(now, last))
    if not since < until:
        workload.require("begins IS NOT NULL", "dates")
        raise Empty(ResultStatus.NO_RESULTS)
    return since, until


def check_resolution(workload: Workload, resolution: Resolution | None) -> None:
    """Refuse a wrong resolution, or one too fine for the dates, before the ledger is read."""
    if resolution is not None:
        asked_seconds = workload.until - workload.since
        _check_count(asked_seconds if math.isfinite(asked_seconds) else 0, Resolution(resolution))


def axis_of(
    workload: Workload, resolution: Resolution | None, extent: tuple[float, float] | None = None
) -> Axis:
    """The buckets of the `period`. Without a resolution, they are the finest that suit a chart."""
    check_resolution(workload, resolution)
    since, until = period(workload, extent)
    suitable = (
        one
        for one, seconds in _BUCKET_SECONDS.items()
        if until - since <= _MOST_CHART_BUCKETS * seconds
    )
    resolution = Resolution(resolution or next(suitable, Resolution.YEAR))
    _check_count(until - since, resolution)
    try:
        return Axis(resolution, _edges(workload, resolution, since, until), since, until)
    except (ValueError, OverflowError):
        raise ArgumentError("The dates reach beyond the calendar. Choose nearer ones.") from None


def _check_count(seconds: float, resolution: Resolution) -> None:
    count = seconds / _BUCKET_SECONDS[resolution]
    if count > _MOST_BUCKETS:
        raise ArgumentError(
            f"These dates make {count:,.0f} buckets of a {resolution.name.lower()}, and the most "
            f"is {_MOST_BUCKETS:,}. Choose a shorter range or a coarser resolution."
        )


def _edges(workload: Workload, resolution: Resolution, since: float, until: float) -> Array:
    local = workload.moment(math.floor(since))
    step_seconds = _BUCKET_SECONDS[resolution]
    if step_seconds <= 3600:  # These are of equal length, so an hour that comes twice makes two.
        first = math.floor(since) - (local.minute * 60 + local.second) % step_seconds
        count = math.ceil((until - first) / step_seconds)
        return first + step_seconds * np.arange(count + 1, dtype=float)
    day = datetime(local.year, local.month, local.day, tzinfo=workload.zone)
    months = _BUCKET_MONTHS.get(resolution)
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
            day += timedelta(seconds=step_seconds)
        edges.append(day.timestamp())
    return np.unique(edges)


def _with_bucket(workload: Workload, axis: Axis, source: str, moment: str) -> str:
    """The SQL of `source` with the bucket of its column `moment`.

    The new columns are MOMENT_at, the bucket's index, and MOMENT_low and MOMENT_high, its edges.
    """
    widths = np.diff(axis.edges)
    origin = sql_double(axis.edges[0])
    width = sql_double(widths.mean())
    cell = f"floor(({moment} - {origin}) / {width})"
    if widths.min() == widths.max():
        return f"""(SELECT *, {cell}::INTEGER AS {moment}_at, {origin} + {cell} * {width}
            AS {moment}_low, {moment}_low + {width} AS {moment}_high FROM {source})"""
    # Unequal buckets are found through a table of the equal cells that each one overlaps. That
    # makes a hash join, where an ASOF join would sort all rows.
    edges = np.append(axis.edges, axis.edges[-1] + 1)
    cells = np.floor((edges - edges[0]) / widths.mean()).astype(int)
    bucket = np.repeat(np.arange(len(edges) - 1), np.diff(cells) + 1)
    overlaps = {
        "cell": np.arange(len(bucket)) - bucket,
        f"{moment}_at": bucket,
        f"{moment}_low": edges[bucket],
        f"{moment}_high": edges[bucket + 1],
    }
    workload.ledger.db.register(f"{moment}_grid", overlaps)
    return f"""(SELECT * EXCLUDE (cell) FROM {source} JOIN {moment}_grid
        ON cell = {cell}::BIGINT AND {moment}_low <= {moment} AND {moment} < {moment}_high)"""


def _clipped(axis: Axis, source: str, begins: str, stops: str, columns: str) -> str:
    """The SQL of spans from `span_begins` to `span_stops`, cut to the period as `t0` and `t1`.

    `instant` marks one of no length inside the period. Spans outside it are not filtered out,
    since DuckDB would push the condition down and work their ends out again for each mention.
    """
    since, until = sql_double(axis.since), sql_double(axis.until)
    return f"""(
        SELECT *,
            span_begins = span_stops AND span_begins >= {since} AND span_begins < {until}
                AS instant,
            least(greatest(span_begins, {since}), {until}) AS t0,
            least(greatest(span_stops, {since}), {until}) AS t1
        FROM (SELECT {begins} AS span_begins, {stops} AS span_stops, {columns} FROM {source}))"""


def timeline(
    workload: Workload,
    axis: Axis,
    source: str,
    amount: str,
    groups: Groups[object],
    begins: str = "begins",
    stops: str = "stops",
) -> Array:
    """Each row's amount, spread evenly over its span and summed, as groups × buckets.

    The SQL of `amount` may use `span_begins` and `span_stops`.
    """
    return timelines(workload, axis, source, [amount], groups, begins, stops)[0]


def timelines(
    workload: Workload,
    axis: Axis,
    source: str,
    amounts: Sequence[str],
    groups: Groups[object],
    begins: str = "begins",
    stops: str = "stops",
) -> list[Array]:
    """A `timeline` for each of several amounts of the same spans, from one reading of them.

    A span inside one bucket is added to it. A longer one raises a rate in the bucket where it
    begins and lowers it in the one where it stops, each less the part of that bucket before it.
    A running sum then fills the buckets.
    """
    shape = len(groups.names), len(axis.edges)  # One more bucket, for what ends on the last edge.
    if shape[0] * shape[1] > _MOST_VALUES:
        raise ArgumentError(
            f"{shape[0]:,} groups of {shape[1] - 1:,} buckets are too many. Choose fewer groups, "
            "a shorter range or a coarser resolution."
        )

    def for_each(sql: str) -> str:
        return ", ".join(sql.replace("#", str(number)) for number in range(len(amounts)))

    columns = [f"coalesce({sql}, 0)::DOUBLE AS amount{n}" for n, sql in enumerate(amounts)]
    columns.append(f"{groups.index_sql} AS group_index")
    rate = "if(span_stops > span_begins, amount# / (span_stops - span_begins), 0) AS rate#"
    # Two rows for each span: side 1 is its beginning, and side -1 its end.
    ends = f"""(SELECT *, if(side = 1, t0, t1) AS t FROM (
            SELECT group_index, t0, t1, {for_each(f"if(instant, amount#, 0) AS at_once#, {rate}")}
            FROM {_clipped(axis, source, begins, stops, ", ".join(columns))}
        ), (VALUES (1::DOUBLE), (-1)) sides(side))"""
    query = f"""
        SELECT group_index, t_at,
            {for_each("sum(whole# - step# * (t - t_low)), sum(step#), sum(sign(step#))::BIGINT")}
        FROM (
            SELECT group_index, t_at, t, t_low, t0 >= t_low AND t1 < t_high AS inside,
                {for_each("if(inside AND side = 1, at_once# + rate# * (t1 - t0), 0) AS whole#")},
                {for_each("if(inside, 0, side * rate#) AS step#")}
            FROM {_with_bucket(workload, axis, ends, "t")}
        ) GROUP BY ALL"""
    group, bucket, *sums = map(np.asarray, workload.execute(query).fetchnumpy().values())
    cells = np.zeros((len(sums), *shape))
    cells[:, group, bucket] = sums
    return [_filled(axis, *own) for own in cells.reshape(len(amounts), 3, *shape)]


def _filled(axis: Axis, own_amounts: Array, rate_changes: Array, open_span_changes: Array) -> Array:
    """Each bucket's own amount, and that of the spans which run through it."""
    # Where no span is open, rounding would leave a small rate.
    rates = np.where(open_span_changes.cumsum(axis=1) > 0, rate_changes.cumsum(axis=1), 0)
    return np.maximum(own_amounts[:, :-1] + rates[:, :-1] * np.diff(axis.edges), 0)


def count_distinct(
    workload: Workload, axis: Axis, source: str, column: str, begins: str, stops: str
) -> list[int]:
    """How many different values of a column have a span in each bucket."""
    spans = _clipped(axis, source, begins, stops, f"{column} AS who")
    located = _with_bucket(workload, axis, _with_bucket(workload, axis, spans, "t0"), "t1")
    # A span counts only in the buckets after the last that an earlier span of its value reached.
    query = f"""
        SELECT greatest(t0_at, reached + 1) AS opens, last + 1 AS closes, count(*) FROM (
            SELECT *, max(last) OVER (PARTITION BY who ORDER BY t0_at
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
            FROM (
                SELECT who, t0_at, max(t1_at - (t1 = t1_low AND t1 > t0)::INTEGER) AS last
                FROM {located}
                WHERE who IS NOT NULL AND (instant OR span_stops > span_begins AND t1 > t0)
                GROUP BY ALL
            )
        ) WHERE opens < closes GROUP BY ALL"""
    opens, closes, counts = map(np.asarray, workload.execute(query).fetchnumpy().values())
    size = len(axis.edges)
    changes = np.bincount(opens, counts, size) - np.bincount(closes, counts, size)
    return [int(count) for count in changes.cumsum()[:-1]]


def nan_to_none(values: Array) -> list[float | None]:
    """The values as a list, in which unknown ones are None."""
    return [None if math.isnan(value) else value for value in values.tolist()]


def divided(part: Array, whole: Array) -> Array:
    """`part` / `whole`, which is NaN where there is nothing to divide by."""
    return part / np.where(whole > 0, whole, np.nan)
