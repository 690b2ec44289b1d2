"""Charts for a terminal: series over time, and tables with a bar in each row."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from kempnerpulse.core import units
from kempnerpulse.core.maths import mean, most, ratio

from .screen import Screen

Values = Sequence[float | None]

_BLOCKS, _PLAIN_BLOCKS = " ▁▂▃▄▅▆▇█", " ..::==##"
_UNKNOWN, _HEIGHT = "?", 8


class Line(NamedTuple):
    name: str
    values: Values


def scale(unit: str) -> Callable[[Any], str]:
    """How to write a value of a field."""
    writers: dict[str, Callable[[Any], str]] = {
        "seconds": _span,
        "bytes": lambda size: _whole(units.size(size)),
        "fraction": units.percent,
    }
    return writers.get(unit, lambda value: _whole(units.figure(value)))


def _whole(text: str) -> str:
    number, space, unit = text.partition(" ")
    return (number.rstrip("0").rstrip(".") if "." in number else number) + space + unit


def _span(seconds: float) -> str:
    steps = (86400, "d"), (3600, "h"), (60, "min")
    size, name = next((step for step in steps if seconds >= step[0]), (1, "s"))
    return _whole(f"{units.figure(seconds / size)} {name}")


def bin_label(low: float, high: float | None, unit: str) -> str:
    write = scale(unit)
    if high is None:
        return f"{write(low)} or more"
    if unit == "count":
        return write(low) if high - low == 1 else f"{write(low)}–{write(high - 1)}"
    if not low:
        return f"under {write(high)}"
    first, last = write(low), write(high)
    return f"{first.removesuffix(last.lstrip('0123456789.,'))}–{last}"


def _fitted(values: Values, width: int) -> list[float | None]:
    """Few values are widened and many are averaged."""
    if len(values) <= width:
        return [value for value in values for _ in range(min(6, width // len(values)))]
    cuts = (len(values) * at // width for at in range(width + 1))
    return [mean(values[first:last]) for first, last in pairwise(cuts)]


def _blocks(values: Values, top: float, screen: Screen, row: int = 0, rows: int = 1) -> str:
    blocks = _PLAIN_BLOCKS if screen.options.ascii_only else _BLOCKS

    def block(value: float | None) -> str:
        if value is None:
            return " " if row else _UNKNOWN
        eighths = max(round((ratio(value, top) or 0) * rows * 8), value > 0)
        return blocks[min(max(eighths - 8 * row, 0), 8)]

    return "".join(map(block, values))


def show_series(
    whole: Values, lines: Sequence[Line], times: Sequence[str], seconds: Values, screen: Screen
) -> None:
    """A tall chart of `whole`, and beneath it a row for each line, each to its own scale."""
    shown = _fitted(whole, max(screen.width - 12, 8))
    top = most(shown) or 0
    for row in reversed(range(_HEIGHT)):
        mark = {_HEIGHT - 1: scale("")(top), 0: "0"}.get(row, "")
        bars = _blocks(shown, top, screen, row, _HEIGHT)
        screen.show(screen.text(f"{mark:>10} ", "dim") + screen.text(bars, "cyan"))
    last = f"  {times[-1]:>{max(len(shown) - len(times[0]) - 2, 0)}}" * (len(times) > 1)
    screen.line(f"{'':11}{times[0]}{last}", "dim")
    screen.line()
    table = screen.table("", "", "Mean", "Highest", left=2)
    for name, values in lines:
        small, label = _fitted(values, max(screen.width - 48, 8)), screen.text(name)
        label.truncate(20, overflow="ellipsis")
        known = [(v, s or 0) for v, s in zip(values, seconds, strict=True) if v is not None]
        average = ratio(sum(v * s for v, s in known), sum(s for _, s in known))
        spark = _blocks(small, most(small) or 0, screen) if known else "unknown"
        figures = (scale("")(value) for value in (average, most(values)))
        screen.row(table, label, screen.text(spark, "cyan" if known else "dim"), *figures)
    screen.show(table)


def show_table(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str], bar: str | None, screen: Screen
) -> None:
    """Columns of text come first. A name that repeats down the first of several is shown once."""
    left = sum(any(isinstance(row[name], str) for row in rows) for name in columns)
    cells = [[cell(name, row[name]) for name in columns] for row in rows]
    for above, row in reversed(list(pairwise(cells))):
        if left > 1 and bar and row[0] == above[0]:
            row[0] = ""
    headers = [heading(name) for name in columns]
    used = sum(max(map(len, column)) + 2 for column in zip(headers, *cells, strict=True))
    width, table = min(screen.width - used, 30), screen.table(*headers, left=left)
    if bar and width > 3:
        table.add_column(style="cyan", no_wrap=True)
        top = most([row[bar] for row in rows])
        for source, texts in zip(rows, cells, strict=True):
            texts.append("█" * round(width * (ratio(source[bar], top) or 0)))
    for texts in cells:
        screen.row(table, *texts)
    screen.show(table)


def heading(name: str) -> str:
    words = {"gpu": "GPU", "cpu": "CPU", "co2": "CO₂", "qos": "QOS"}
    words |= {"uid": "UID", "gid": "GID", "uuid": "UUID", "avg": "mean"}
    words |= {"kwh": "(kWh)", "kg": "(kg)", "watts": "(W)", "pct": "(%)"}
    text = " ".join(words.get(word, word) for word in name.split("_"))
    text = re.sub(r"(core|GPU) hours", r"\1-hours", text)
    return text[:1].upper() + text[1:]


def cell(name: str, value: object) -> str:
    if not isinstance(value, int | float):
        return units.UNKNOWN if value is None else str(value)
    if name.endswith(("fraction", "efficiency", "utilization")):
        return units.percent(value)
    if name == "cost":
        return units.money(value)
    return f"{value:,}" if isinstance(value, int) else units.figure(value)
