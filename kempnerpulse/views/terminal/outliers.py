"""A table of nodes, GPUs or tasks: every row if they are few, else their spread and outliers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.table import Table

from kempnerpulse.core.maths import median

from .screen import Screen

_MOST_OUTLIERS = 3
_OUTLYING_FRACTION = 0.15


class Column(NamedTuple):
    header: str
    key: str
    spell: Callable[[Any], str]


Row = tuple[Sequence[str], Mapping[str, Any]]  # The cells that name it, and its values.


def add_spread(
    table: Table, columns: Sequence[Column], rows: Sequence[Row], screen: Screen
) -> None:
    blanks = [""] * (len(rows[0][0]) - 1)
    known = [[row[c.key] for _, row in rows if row[c.key] is not None] for c in columns]
    pickers: dict[str, Callable[[list[Any]], Any]] = {
        "most": max,
        "median": median,
        "least": min,
    }
    for label, pick in pickers.items():
        cells = (c.spell(pick(v) if v else None) for c, v in zip(columns, known, strict=True))
        screen.row(table, label, *blanks, *cells, style="italic")


def add_rows(table: Table, columns: Sequence[Column], rows: Sequence[Row], screen: Screen) -> None:
    for names, values in rows:
        screen.row(table, *names, *(column.spell(values[column.key]) for column in columns))


def outliers(rows: Sequence[Row], *keys: str) -> list[Row]:
    """Those furthest from the median of any of these fractions."""
    distances = [0.0] * len(rows)
    for key in keys:
        if known := {at: row[key] for at, (_, row) in enumerate(rows) if row[key] is not None}:
            middle = median(known.values())
            for at, value in known.items():
                distances[at] = max(distances[at], abs(value - middle))
    furthest = sorted(range(len(rows)), key=lambda at: -distances[at])[:_MOST_OUTLIERS]
    return [rows[at] for at in furthest if distances[at] >= _OUTLYING_FRACTION]
