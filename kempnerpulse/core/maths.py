"""Arithmetic on values that may be unknown. None stays out of every sum and mean."""

from __future__ import annotations

from collections.abc import Iterable


def total(values: Iterable[float | None]) -> float | None:
    """The sum of what is known, or None if nothing is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def most(values: Iterable[float | None]) -> float | None:
    """The largest of what is known, or None if nothing is."""
    return max((value for value in values if value is not None), default=None)


def product(value: float | None, factor: float | None) -> float | None:
    """The product, or None if either value is unknown."""
    return None if value is None or factor is None else value * factor


def ratio(part: float | None, whole: float | None) -> float | None:
    """`part` divided by `whole`, or None if either is unknown or `whole` is zero."""
    return part / whole if part is not None and whole else None


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of what is known, or None if nothing is."""
    known = [value for value in values if value is not None]
    return ratio(sum(known), len(known))


def median(values: Iterable[float]) -> float:
    """The median of one or more values.

    Importing `statistics` for it would take a twentieth of a report's time.
    """
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
