"""The ways in which a long table is shortened. Each says what it leaves out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kempnerpulse.core import units
from kempnerpulse.core.maths import median

from .model import Column, Row, Section, T, known_columns, section_of

_MOST_RANKED_ROWS = 16
_MOST_OUTLIERS = 3
_OUTLYING_FRACTION = 0.15

_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "most": max,
    "median": median,
    "least": min,
}


def ranked_section(
    title: str,
    columns: Sequence[Column[T]],
    items: Sequence[T],
    rank: Callable[[T], float | None],
    kept: str,
    total_count: int | None = None,
) -> Section:
    """A full table. Of too many items it keeps those of lowest `rank`, which `kept` describes.

    A column in which nothing is known is left out. `total_count` is how many items there were, if
    they have been cut down before.
    """
    notes = []
    if len(items) > _MOST_RANKED_ROWS:
        notes.append(f"The {_MOST_RANKED_ROWS} {kept}, of {total_count or len(items):,}.")
        unknown_last = sorted(items, key=lambda item: (rank(item) is None, rank(item) or 0))
        items = unknown_last[:_MOST_RANKED_ROWS]
    return section_of(title, known_columns(columns, items), items, notes)


def spread_section(
    title: str,
    columns: Sequence[Column[T]],
    items: Sequence[T],
    noun: str,
    outlying_in: Sequence[Callable[[T], float | None]],
) -> Section:
    """A table of many items: their count, their statistics, and a few that differ from the rest."""
    outliers = section_of(title, columns, _outliers(items, outlying_in))
    return outliers._replace(
        headers=[units.count(len(items), noun), *outliers.headers[1:]],
        rows=[*statistic_rows(columns, items), *outliers.rows],
    )


def statistic_rows(columns: Sequence[Column[T]], items: Sequence[T]) -> list[Row]:
    """Three rows: the most, the median and the least of each column of numbers.

    A statistic has the mark of any value that went into it, since that may have moved it.
    """
    rows = []
    for label, statistic in _STATISTICS.items():
        cells = [label]
        for column in columns[1:]:
            known = [value for value in map(column.value, items) if isinstance(value, int | float)]
            text = column.text(statistic(known) if known else None)
            cells.append("" if column.left else _any_mark(column, items) + text)
        rows.append(Row(cells, "statistic"))
    return rows


def _any_mark(column: Column[T], items: Sequence[T]) -> str:
    """The mark of any of a column's values. That of a bound sorts after that of an estimate."""
    if column.mark is None:
        return ""
    return max((column.mark(item) for item in items if column.value(item) is not None), default="")


def _outliers(items: Sequence[T], fractions: Sequence[Callable[[T], float | None]]) -> list[T]:
    """The few items that lie furthest from the median of any of these fractions, if that is far."""
    distances = [0.0] * len(items)
    for fraction in fractions:
        known = {at: value for at, value in enumerate(map(fraction, items)) if value is not None}
        if known:
            middle = median(known.values())
            for at, value in known.items():
                distances[at] = max(distances[at], abs(value - middle))
    furthest = sorted(range(len(items)), key=lambda at: -distances[at])[:_MOST_OUTLIERS]
    return [items[at] for at in furthest if distances[at] >= _OUTLYING_FRACTION]
