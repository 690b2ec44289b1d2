"""A result as flat rows for CSV and JSON, and as a picture for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from kempnerpulse.analytics.enums import Resolution
from kempnerpulse.analytics.results import Distribution, Matrix, Series
from kempnerpulse.core.maths import total
from kempnerpulse.views.terminal.charts import (
    Line,
    bin_label,
    heading,
    scale,
    show_series,
    show_table,
)
from kempnerpulse.views.terminal.screen import Screen

Row = dict[str, Any]

_TIME_CELLS = {Resolution.YEAR: 4, Resolution.MONTH: 7, Resolution.WEEK: 10, Resolution.DAY: 10}


class View(NamedTuple):
    rows: Iterable[Row]  # A long series is never held as rows.
    show: Callable[[Screen], None]
    warnings: Sequence[str] = ()

    def warning(self, *texts: str) -> View:
        return self._replace(warnings=texts)


def named(key: str | None, group: str | None) -> Row:
    return {key: group} if key else {}


def table(rows: list[Row], bar: str | None = None, shown: Sequence[str] = ()) -> View:
    """`shown` picks the columns that fit a terminal."""
    return View(rows, lambda screen: show_table(rows, shown or list(rows[0]), bar, screen))


def series(
    key: str | None, results: Sequence[Series], columns: Mapping[str, str], *facts: str
) -> View:
    """`columns` maps names to the results' attributes. Groups are drawn by the first."""
    first, main = results[0], next(iter(columns))
    lines = [{name: getattr(one, held) for name, held in columns.items()} for one in results]
    times = [moment.isoformat() for moment in first.timestamps]
    rows = (
        named(key, one.group) | dict(zip(("time", "seconds", *columns), cells, strict=True))
        for one, own in zip(results, lines, strict=True)
        for cells in zip(times, first.seconds, *own.values(), strict=True)
    )

    def show(screen: Screen) -> None:
        drawn = [Line(heading(name), values) for name, values in lines[0].items()]
        if key:
            drawn = [Line(str(r.group), own[main]) for r, own in zip(results, lines, strict=True)]
        whole = [total(bucket) for bucket in zip(*(own[main] for own in lines), strict=True)]
        labels = [time[: _TIME_CELLS.get(first.resolution, 16)].replace("T", " ") for time in times]
        screen.line(f"{heading(main)}, by {first.resolution.name.lower()}", "dim")
        show_series(whole, drawn, labels, first.seconds, screen)
        for line in [""] * bool(facts) + list(facts):
            screen.line(line)

    return View(rows, show)


def histogram(key: str | None, results: Sequence[Distribution]) -> View:
    unit = results[0].unit
    rows = [
        named(key, one.group) | {"bin": bin_label(each.low, each.high, unit)} | asdict(each)
        for one in results
        for each in one.bins
    ]

    def show(screen: Screen) -> None:
        columns = [*named(key, None), "bin", "count", "fraction"]
        columns += [name for name in ("core_hours", "gpu_hours") if any(r[name] for r in rows)]
        show_table([row for row in rows if row["count"] or not key], columns, "count", screen)
        screen.line()
        stats = [named(key, one.group) | written_stats(asdict(one.stats), unit) for one in results]
        show_table(stats, list(stats[0]), None, screen)

    return View(rows, show)


def written_stats(stats: Row, unit: str) -> Row:
    shown = "min", "median", "mean", "p90", "max"
    return {"count": f"{stats['count']:,}"} | {name: scale(unit)(stats[name]) for name in shown}


def matrix(key: str | None, results: Sequence[Matrix]) -> View:
    rows = [
        named(key, one.group) | {"cores": cores, "memory_bytes": size, "count": count}
        for one in results
        for cores, counts in zip(one.cores, one.counts, strict=True)
        for size, count in zip(one.memory_bytes, counts, strict=True)
    ]
    turned = [
        named(key, one.group)
        | {"memory_from": scale("bytes")(size)}
        | {bin_label(c, 2 * c, "count"): n for c, n in zip(one.cores, counts, strict=True)}
        for one in results
        for size, *counts in zip(one.memory_bytes, *one.counts, strict=True)
        if any(counts)
    ]
    return View(rows, table(turned).show)
