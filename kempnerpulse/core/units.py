"""Numbers with their units, for people."""

from __future__ import annotations

import time
from collections.abc import Sequence

UNKNOWN = "–"


def figure(value: float | None) -> str:
    """Three significant digits or the whole number, never an exponent."""
    if value is None:
        return UNKNOWN
    if value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{2 - exponent}f}"


def _scaled(value: float | None, step: float, units: Sequence[str]) -> str:
    if value is None:
        return UNKNOWN
    power = 0
    while abs(value) >= step and power < len(units) - 1:
        value, power = value / step, power + 1
    return f"{figure(value)} {units[power]}"


def quantity(number: float | None) -> str:
    """A count: exact while it is short, then 12.3M."""
    if number is None or number < 1e5:
        return UNKNOWN if number is None else f"{number:,.0f}"
    return _scaled(number, 1000, ("", "k", "M", "G", "T")).replace(" ", "")


def percent(fraction: float | None) -> str:
    if fraction is None:
        return UNKNOWN
    return "<1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"


def size(size_bytes: float | None) -> str:
    return _scaled(size_bytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def energy(joules: float | None) -> str:
    return _scaled(None if joules is None else joules / 3.6, 1000, ("mWh", "Wh", "kWh", "MWh"))


def mass(grams: float | None) -> str:
    return _scaled(None if grams is None else grams * 1000, 1000, ("mg", "g", "kg", "t"))


def money(amount: float | None) -> str:
    return UNKNOWN if amount is None else f"{amount:,.2f}"


def power(watts: float | None) -> str:
    if watts is None or watts >= 10_000:
        return _scaled(watts, 1000, ("W", "kW", "MW"))
    return f"{watts:,.0f} W"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 59.95:
        return f"{round(seconds, 2 if seconds < 1 else 1):g} s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours:,}h {minute:02d}m" if hours else f"{minute}m {second:02d}s"


def moment(unix_seconds: float | None) -> str:
    return UNKNOWN if unix_seconds is None else time.strftime("%F %T", time.localtime(unix_seconds))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
