"""Numbers with their units, as text for people. What is unknown is a dash."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

UNKNOWN = "–"


def figure(value: float | None) -> str:
    """A number with three significant digits, or whole if it is longer. It has no exponent."""
    if value is None:
        return UNKNOWN
    if value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{2 - exponent}f}"


def _scaled(value: float, step: float, units: Sequence[str]) -> str:
    """A value in the largest unit that it reaches. Each unit is `step` times the one before."""
    at = 0
    while abs(value) >= step and at < len(units) - 1:
        value /= step
        at += 1
    return f"{figure(value)} {units[at]}"


def quantity(number: float | None) -> str:
    """A whole number: exact while it is short, and then as in 12.3M."""
    if number is None:
        return UNKNOWN
    if number < 1e5:
        return f"{number:,.0f}"
    return _scaled(number, 1000, ("", "k", "M", "G", "T")).replace(" ", "")


def percent(fraction: float | None) -> str:
    """A fraction as whole per cent. One that would round to 0% without being 0 is "<1%"."""
    if fraction is None:
        return UNKNOWN
    return "<1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"


def size(size_bytes: float | None) -> str:
    """A size in powers of 1024, as in 1.50 GiB."""
    if size_bytes is None:
        return UNKNOWN
    return _scaled(size_bytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def energy(joules: float | None) -> str:
    """An energy in watt-hours, as in 3.47 kWh."""
    if joules is None:
        return UNKNOWN
    return _scaled(joules / 3.6, 1000, ("mWh", "Wh", "kWh", "MWh"))


def mass(grams: float | None) -> str:
    """A mass, as in 1.39 kg."""
    if grams is None:
        return UNKNOWN
    return _scaled(grams * 1000, 1000, ("mg", "g", "kg", "t"))


def hours(amount: float, kind: str) -> str:
    """Hours of a resource, as in 12.5 GPU-hours. Under six minutes they are seconds."""
    if 0 < amount < 0.1:
        return f"{figure(amount * 3600)} {kind}-seconds"
    return f"{figure(amount)} {kind}-hours"


def _unless_tiny(spell_tiny: Callable[[float], str]) -> Callable[[float], str]:
    return lambda value: spell_tiny(value) if 0 < abs(value) < 0.001 else figure(value)


# For a cell under a header that names its unit. A tiny figure brings a smaller unit of its own.
hours_cell = _unless_tiny(lambda amount: f"{figure(amount * 3600)} s")
kwh_cell = _unless_tiny(lambda kwh: energy(kwh * 3.6e6))
kg_cell = _unless_tiny(lambda kg: mass(kg * 1000))


def money(amount: float | None) -> str:
    """An amount with two decimals, and without its currency."""
    return UNKNOWN if amount is None else f"{amount:,.2f}"


def power(watts: float | None) -> str:
    """A power: in whole watts up to 10 kW, and then as in 12.3 kW."""
    if watts is None:
        return UNKNOWN
    return f"{watts:,.0f} W" if watts < 10_000 else _scaled(watts, 1000, ("W", "kW", "MW"))


def temperature(celsius: float | None) -> str:
    """A temperature in whole degrees, as in 71 C."""
    return UNKNOWN if celsius is None else f"{celsius:.0f} C"


def duration(seconds: float | None) -> str:
    """A length of time, as in 0.25 s, 3m 20s or 25h 00m."""
    if seconds is None:
        return UNKNOWN
    if seconds < 59.95:
        return f"{round(seconds, 2 if seconds < 1 else 1):g} s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours:,}h {minute:02d}m" if hours else f"{minute}m {second:02d}s"


def moment(unix_seconds: float | None) -> str:
    """A date and time in the local zone."""
    return UNKNOWN if unix_seconds is None else time.strftime("%F %T", time.localtime(unix_seconds))


def count(number: int, noun: str) -> str:
    """A number with its noun, which gains an s unless the number is 1."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def _mean_count(number: float) -> str:
    """A count that may be a mean or a rate, so that 0.4 is not rounded to none."""
    return quantity(number) if number >= 100 or number == round(number) else figure(number)


_BY_UNIT: dict[str, Callable[[float], str]] = {
    "seconds": duration,
    "bytes": size,
    "count": _mean_count,
    "fraction": percent,
    "W": power,
    "J": energy,
    "celsius": temperature,
}
# The rates that have a unit of their own. Seconds in each second are a share of the time.
_RATE_UNITS = {"seconds": "fraction", "J": "W"}


def spell(value: float | None, unit: str, per_second: bool = False) -> str:
    """A metric's value, written as suits its unit. An unknown unit simply follows the number.

    With `per_second`, the value is a counter's rate: bytes then give "1.50 MiB/s", joules give
    watts, and seconds give a percentage of the time.
    """
    if value is None:
        return UNKNOWN
    if per_second:
        return spell(value, _RATE_UNITS[unit]) if unit in _RATE_UNITS else f"{spell(value, unit)}/s"
    return _BY_UNIT[unit](value) if unit in _BY_UNIT else f"{figure(value)} {unit}".rstrip()
