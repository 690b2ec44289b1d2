"""Months, which are named as 2026-10."""

from __future__ import annotations

from datetime import datetime, tzinfo


def shifted(month: str, months: int) -> str:
    """The month that is so many later."""
    year, number = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + months, 12)
    return f"{year}-{number + 1:02d}"


def first_moment(month: str, zone: tzinfo | None) -> float:
    """When a month begins in a zone, in Unix seconds."""
    return datetime(int(month[:4]), int(month[5:]), 1, tzinfo=zone).timestamp()


def written(unix_seconds: float, zone: tzinfo | None) -> str:
    """A moment in a zone. Midnight is written as its day alone."""
    return datetime.fromtimestamp(unix_seconds, zone).strftime("%F %H:%M").removesuffix(" 00:00")
