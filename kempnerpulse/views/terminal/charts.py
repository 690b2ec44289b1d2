"""Charts for a terminal: series over time, and tables with a bar in each row."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from kempnerpulse.core.maths import mean, most, ratio
from kempnerpulse.views.labels import tick
from kempnerpulse.views.sections.model import Section

from .grid import Column
from .screen import Screen

Values = Sequence[float | None]

# From empty to full, in eighths.
_BLOCKS = " ▁▂▃▄▅▆▇█"
_ASCII_BLOCKS = " ..::==##"
_UNKNOWN = "?"
_HEIGHT = 8
_WIDEST_VALUE = 6
_WIDEST_BAR = 30


class Line(NamedTuple):
    """One named series."""

    name: str
    values: Values
    mark: str = ""  # The sign to put before its mean and its highest value.


def show_series(
    whole: Values, lines: Sequence[Line], times: Sequence[str], seconds: Values, screen: Screen
) -> None:
    """Print a tall chart of `whole`, and beneath it a row for each line, each to its own scale.

    `times` and `seconds` are the start and the length of each bucket.
    """
    _show_tall_chart(whole, times, screen)
    screen.line()
    table = screen.table("", "", "Mean", "Highest", left=2)
    for name, values, mark in lines:
        label = screen.text(name)
        label.truncate(20, overflow="ellipsis")
        known = [(v, s or 0) for v, s in zip(values, seconds, strict=True) if v is not None]
        average = ratio(sum(v * s for v, s in known), sum(s for _, s in known))
        chart = screen.text("unknown", "dim")
        if known:
            shown = _fitted(values, max(screen.width - 48, 8))
            chart = screen.text(_blocks(shown, most(shown) or 0, screen), "cyan")
        screen.row(table, label, chart, mark + tick(average), mark + tick(most(values)))
    screen.show(table)


def _show_tall_chart(values: Values, times: Sequence[str], screen: Screen) -> None:
    shown = _fitted(values, max(screen.width - 12, 8))
    top = most(shown) or 0
    for row in reversed(range(_HEIGHT)):
        mark = {_HEIGHT - 1: tick(top), 0: "0"}.get(row, "")
        bars = _blocks(shown, top, screen, row, _HEIGHT)
        screen.show(screen.text(f"{mark:>10} ", "dim") + screen.text(bars, "cyan"))
    axis = f"{'':11}{times[0]}"
    if len(times) > 1:
        axis += "  " + times[-1].rjust(len(shown) - len(times[0]) - 2)
    screen.line(axis, "dim")


def _fitted(values: Values, width: int) -> list[float | None]:
    """The values as at most `width` characters: few are repeated, and many are averaged."""
    if len(values) <= width:
        return [value for value in values for _ in range(min(_WIDEST_VALUE, width // len(values)))]
    cuts = (len(values) * at // width for at in range(width + 1))
    return [mean(values[first:last]) for first, last in pairwise(cuts)]


def _blocks(values: Values, top: float, screen: Screen, row: int = 0, rows: int = 1) -> str:
    """One row of a chart that is `rows` high, counted from the bottom."""
    blocks = _ASCII_BLOCKS if screen.options.ascii_only else _BLOCKS

    def block(value: float | None) -> str:
        if value is None:
            return " " if row else _UNKNOWN
        eighths = round((ratio(value, top) or 0) * rows * 8)
        if value > 0:
            eighths = max(eighths, 1)  # So that a little does not look like nothing.
        return blocks[min(max(eighths - 8 * row, 0), 8)]

    return "".join(map(block, values))


def show_with_bars(section: Section, screen: Screen) -> None:
    """Print a table with each row's bar after it, if there is room for that.

    Where several columns name a row, a name that repeats down the first is shown once.
    """
    rows = [list(row.cells) for row in section.rows]
    if section.left > 1:
        for cells, above in zip(rows[1:], section.rows, strict=False):
            if cells[0] == above.cells[0]:
                cells[0] = ""
    table = screen.table(*section.headers, left=section.left)
    used = sum(max(map(len, column)) + 2 for column in zip(section.headers, *rows, strict=True))
    bar_width = min(screen.width - used, _WIDEST_BAR)
    if bar_width > 3:
        table.columns.append(Column(style="cyan"))
        for cells, row in zip(rows, section.rows, strict=True):
            cells.append("█" * round(bar_width * (row.bar_fraction or 0)))
    for cells in rows:
        screen.row(table, *cells)
    screen.show(table)
