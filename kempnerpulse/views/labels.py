"""Text for the results of analytics, whose columns are known only by their names and units."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kempnerpulse.core import units

_WORDS = {
    "gpu": "GPU",
    "cpu": "CPU",
    "co2": "CO₂",
    "qos": "QOS",
    "uid": "UID",
    "gid": "GID",
    "uuid": "UUID",
    "avg": "mean",
    "kwh": "(kWh)",
    "kg": "(kg)",
    "watts": "(W)",
    "pct": "(%)",
}
_TIME_UNITS = (86400, "d"), (3600, "h"), (60, "min")


def heading(name: str) -> str:
    """A column's header, made from its name: "energy_kwh" gives "Energy (kWh)"."""
    text = " ".join(_WORDS.get(word, word) for word in name.split("_"))
    text = re.sub(r"(core|GPU) hours", r"\1-hours", text)
    return text[:1].upper() + text[1:]


def cell(name: str, value: object) -> str:
    """A value, written as suits the name of its column."""
    if not isinstance(value, int | float):
        return units.UNKNOWN if value is None else str(value)
    if name.endswith(("fraction", "efficiency", "utilization")):
        return units.percent(value)
    if name == "cost":
        return units.money(value)
    for ending, spell in (
        ("hours", units.hours_cell),
        ("kwh", units.kwh_cell),
        ("kg", units.kg_cell),
    ):
        if name.endswith(ending) and isinstance(value, float):
            return spell(value)
    return f"{value:,}" if isinstance(value, int) else units.figure(value)


def marked_cell(name: str, row: Mapping[str, object], marks: Mapping[str, str]) -> str:
    """A row's value in one column, after the sign that `marks` has for that column."""
    mark = "" if row[name] is None else marks.get(name, "")
    return mark + cell(name, row[name])


def tick(value: float | None, unit: str = "") -> str:
    """A value as short as an axis or a bin needs it: "2 h", and not "2h 00m"."""
    if value is None:
        return units.UNKNOWN
    if unit == "fraction":
        return units.percent(value)
    if unit == "seconds":
        seconds, name = next((one for one in _TIME_UNITS if value >= one[0]), (1, "s"))
        return _without_trailing_zeros(f"{units.figure(value / seconds)} {name}")
    return _without_trailing_zeros(units.size(value) if unit == "bytes" else units.figure(value))


def bin_label(low: float, high: float | None, unit: str) -> str:
    """The range of a histogram's bin, which holds `low` and not `high`."""
    first = tick(low, unit)
    if high is None:
        return f"{first} or more"
    if unit == "count":
        return first if high - low == 1 else f"{first}–{tick(high - 1, unit)}"
    last = tick(high, unit)
    if not low:
        return f"under {last}"
    unit_of_last = last.lstrip("0123456789.,")
    return f"{first.removesuffix(unit_of_last)}–{last}"  # A unit that both have is given once.


def _without_trailing_zeros(text: str) -> str:
    number, space, unit = text.partition(" ")
    if "." in number:
        number = number.rstrip("0").rstrip(".")
    return number + space + unit
