"""Laying out a topic's result: as flat rows for programs, and as a picture for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from kempnerpulse.analytics.enums import Resolution
from kempnerpulse.analytics.results import Distribution, Matrix, Series
from kempnerpulse.core.maths import total
from kempnerpulse.views.labels import bin_label, heading, tick
from kempnerpulse.views.sections.by_name import section_by_name
from kempnerpulse.views.terminal.charts import Line, Values, show_series, show_with_bars
from kempnerpulse.views.terminal.screen import Screen
from kempnerpulse.views.terminal.tables import show_section
from kempnerpulse.views.totals_marks import Marks

Row = dict[str, object]  # Text, a number or None, by the name of its column.

# How many characters of an ISO time name a bucket.
_TIME_LENGTHS = {Resolution.YEAR: 4, Resolution.MONTH: 7, Resolution.WEEK: 10, Resolution.DAY: 10}
_MINUTE_LENGTH = 16


class View(NamedTuple):
    """A topic's result, laid out."""

    rows: Iterable[Mapping[str, object]]  # Those of a long series are made as they are read.
    show: Callable[[Screen], None]
    warnings: Sequence[str] = ()

    def warning(self, *texts: str) -> View:
        """The same view, with these warnings."""
        return self._replace(warnings=texts)


class Remark(NamedTuple):
    """What a series rests on: the sign before its figures in text, and further columns."""

    mark: str = ""
    columns: Mapping[str, object] = {}


def named(key: str | None, group: str | None) -> Row:
    """The column that names a row's group, or nothing if the result is not grouped."""
    return {key: group} if key else {}


def table(
    rows: Sequence[Mapping[str, object]],
    bar: str | None = None,
    shown: Sequence[str] = (),
    marks: Sequence[Marks] = (),
) -> View:
    """A table, with a bar for the column `bar`. `shown` picks the columns that fit a terminal."""

    def show(screen: Screen) -> None:
        section = section_by_name("", rows, shown or list(rows[0]), bar, marks)
        if bar:
            show_with_bars(section, screen)
        else:
            show_section(section, screen)

    return View(rows, show)


def series(
    key: str | None,
    results: Sequence[Series],
    columns: Mapping[str, str],
    *facts: str,
    remarks: Sequence[Remark] = (),
) -> View:
    """Series over time, with `facts` as sentences beneath them.

    `columns` maps each column's name to an attribute of the results. The chart is of the first
    column, and so is each group's line. `remarks` has one for each result, or none.
    """
    first = results[0]
    main = next(iter(columns))
    values: list[dict[str, Values]] = [
        {name: getattr(result, attribute) for name, attribute in columns.items()}
        for result in results
    ]
    times = [moment.isoformat() for moment in first.timestamps]
    remarks = remarks or [Remark()] * len(results)
    rows = (
        named(key, result.group)
        | dict(zip(("time", "seconds", *columns), cells, strict=True))
        | dict(remark.columns)
        for result, own, remark in zip(results, values, remarks, strict=True)
        for cells in zip(times, first.seconds, *own.values(), strict=True)
    )

    def show(screen: Screen) -> None:
        if key:
            lines = [
                Line(str(result.group), own[main], remark.mark)
                for result, own, remark in zip(results, values, remarks, strict=True)
            ]
        else:
            lines = [
                Line(heading(name), column, remarks[0].mark) for name, column in values[0].items()
            ]
        whole = [total(bucket) for bucket in zip(*(own[main] for own in values), strict=True)]
        length = _TIME_LENGTHS.get(first.resolution, _MINUTE_LENGTH)
        labels = [time[:length].replace("T", " ") for time in times]
        screen.line(f"{heading(main)}, by {first.resolution.name.lower()}", "dim")
        show_series(whole, lines, labels, first.seconds, screen)
        if facts:
            screen.line()
        for fact in facts:
            screen.line(fact)

    return View(rows, show)


def histogram(key: str | None, results: Sequence[Distribution]) -> View:
    """Distributions: a row for each bin, and in a terminal their statistics beneath."""
    unit = results[0].unit
    rows = [
        named(key, result.group) | {"bin": bin_label(one.low, one.high, unit)} | asdict(one)
        for result in results
        for one in result.bins
    ]

    def show(screen: Screen) -> None:
        columns = [*named(key, None), "bin", "count", "fraction"]
        columns += [name for name in ("core_hours", "gpu_hours") if any(row[name] for row in rows)]
        table([row for row in rows if row["count"] or not key], "count", columns).show(screen)
        screen.line()
        stats = [named(key, one.group) | written_stats(asdict(one.stats), unit) for one in results]
        table(stats).show(screen)

    return View(rows, show)


def written_stats(stats: Mapping[str, float | None], unit: str) -> dict[str, str]:
    """The statistics of a field that a terminal has room for, as text."""
    shown = "min", "median", "mean", "p90", "max"
    return {"count": f"{stats['count']:,}"} | {name: tick(stats[name], unit) for name in shown}


def matrix(key: str | None, results: Sequence[Matrix]) -> View:
    """Jobs by cores and memory: a row for each cell, and in a terminal a grid with cores across."""
    rows = [
        named(key, one.group) | {"cores": cores, "memory_bytes": size, "count": count}
        for one in results
        for cores, counts in zip(one.cores, one.counts, strict=True)
        for size, count in zip(one.memory_bytes, counts, strict=True)
    ]
    grid = [
        named(key, one.group)
        | {"memory_from": tick(size, "bytes")}
        | {bin_label(c, 2 * c, "count"): n for c, n in zip(one.cores, counts, strict=True)}
        for one in results
        for size, *counts in zip(one.memory_bytes, *one.counts, strict=True)
        if any(counts)
    ]
    return View(rows, table(grid).show)
