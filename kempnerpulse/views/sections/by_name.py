"""A section of any flat rows, with headers and figures that follow from the columns' names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kempnerpulse.core.maths import most, ratio
from kempnerpulse.views.labels import heading, marked_cell

from .model import Row, Section


def section_by_name(
    title: str,
    rows: Sequence[Mapping[str, object]],
    names: Sequence[str],
    bar: str | None = None,
    total: Mapping[str, object] | None = None,
) -> Section:
    """A section of the columns `names`, of which those with text come first.

    With `bar`, each row has a bar for that column, on the scale of the largest.
    """
    amounts = [_number(row[bar]) if bar else None for row in rows]
    largest = most(amounts)
    described = [
        Row([marked_cell(name, row) for name in names], bar_fraction=ratio(amount, largest))
        for row, amount in zip(rows, amounts, strict=True)
    ]
    if total:
        described.append(Row([marked_cell(name, total) for name in names], "total"))
    left = sum(any(isinstance(row[name], str) for row in rows) for name in names)
    return Section(title, [heading(name) for name in names], left, described)


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) else None
