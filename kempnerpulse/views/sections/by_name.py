"""A section of any flat rows, with headers and figures that follow from the columns' names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kempnerpulse.core.maths import most, ratio
from kempnerpulse.views.labels import heading, marked_cell
from kempnerpulse.views.totals_marks import Marks

from .model import Row, Section


def section_by_name(
    title: str,
    rows: Sequence[Mapping[str, object]],
    names: Sequence[str],
    bar: str | None = None,
    marks: Sequence[Marks] = (),
    has_total: bool = False,
) -> Section:
    """A section of the columns `names`, of which those with text come first.

    With `bar`, each row has a bar for that column, on the scale of the largest. `marks` is empty,
    or has those of each row. With `has_total`, the last row is the total of the others.
    """
    amounts = [_number(row[bar]) if bar else None for row in rows]
    largest = most(amounts)
    described = [
        Row([marked_cell(name, row, own) for name in names], bar_fraction=ratio(amount, largest))
        for row, own, amount in zip(rows, marks or [{}] * len(rows), amounts, strict=True)
    ]
    if has_total:
        described[-1] = described[-1]._replace(kind="total")
    left = sum(any(isinstance(row[name], str) for row in rows) for name in names)
    return Section(title, [heading(name) for name in names], left, described)


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) else None
