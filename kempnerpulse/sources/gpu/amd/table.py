"""The binary file `gpu_metrics`, in which the driver gives most of a GPU's readings at once.

Its fields move between revisions, so one that is not listed here is never read.
"""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

_HEADER = struct.Struct("<HBB")
_SELF_DESCRIBING = 9
_TYPES = "BbHhIiQq"  # By their numbers in a self-describing table.


class Table(NamedTuple):
    """The readings of one table. NaN is one that it lacks."""

    hotspot_celsius: float = math.nan
    memory_celsius: float = math.nan
    watts: float = math.nan
    busy_percent: float = math.nan
    memory_busy_percent: float = math.nan
    energy_units: float = math.nan  # Of 2⁻¹⁶ J.
    megahertz: float = math.nan  # Of the first die.
    memory_megahertz: float = math.nan
    pcie_replays: float = math.nan
    # Only the lower 48, which are those of power, current and heat.
    throttle_bits: float = math.nan
    # The firmware counts its ticks, and in each adds to the sums below. All have 32 bits.
    ticks: float = math.nan
    busy_sum: float = math.nan
    memory_busy_sum: float = math.nan
    power_capped_ticks: float = math.nan
    prochot_ticks: float = math.nan
    hot_socket_ticks: float = math.nan
    hot_regulator_ticks: float = math.nan
    hot_memory_ticks: float = math.nan


# Each field's type; its offset in the revisions 1.3 to 1.8, or 0; and its id in revision 1.9.
_FIELDS = {
    "hotspot_celsius": ("H", (6, 4, 4, 4, 4, 4), 0),
    "memory_celsius": ("H", (8, 6, 6, 6, 6, 6), 1),
    "watts": ("H", (22, 10, 10, 10, 10, 10), 3),
    "busy_percent": ("H", (16, 12, 12, 12, 12, 12), 4),
    "memory_busy_percent": ("H", (18, 14, 14, 14, 14, 14), 5),
    "energy_units": ("Q", (24, 24, 88, 16, 24, 24), 7),
    "megahertz": ("H", (54, 240, 312, 264, 296, 296), 33),
    "memory_megahertz": ("H", (58, 280, 352, 304, 336, 336), 37),
    "pcie_replays": ("Q", (0, 88, 152, 104, 112, 112), 25),
    "throttle_bits": ("Q", (112, 0, 0, 0, 0, 0), None),
    "ticks": ("I", (0, 0, 0, 32, 40, 40), 9),
    "busy_sum": ("I", (0, 0, 0, 68, 76, 76), 20),
    "memory_busy_sum": ("I", (0, 0, 0, 72, 80, 80), 21),
    "prochot_ticks": ("I", (0, 0, 0, 36, 44, 44), 10),
    "power_capped_ticks": ("I", (0, 0, 0, 40, 48, 48), 11),
    "hot_socket_ticks": ("I", (0, 0, 0, 44, 52, 52), 12),
    "hot_regulator_ticks": ("I", (0, 0, 0, 48, 56, 56), 13),
    "hot_memory_ticks": ("I", (0, 0, 0, 52, 60, 60), 14),
}
_FIRST_REVISION = 3
_NAME_OF_ID = {number: name for name, (_, _, number) in _FIELDS.items()}


def parse_table(data: bytes) -> Table | None:
    """A table's readings, or None if it is of an unknown revision or is not whole."""
    try:
        size, form, revision = _HEADER.unpack_from(data)
        if form != 1 or size > len(data) or not _FIRST_REVISION <= revision <= _SELF_DESCRIBING:
            return None
        if revision == _SELF_DESCRIBING:
            return Table(**_described(data[:size]))
        whole = data[:size]
        found = {
            name: _value(name, kind, whole, offset)
            for name, (kind, offsets, _) in _FIELDS.items()
            if (offset := offsets[revision - _FIRST_REVISION])
        }
        return Table(**found)
    except (struct.error, IndexError):
        return None


def _described(data: bytes) -> dict[str, float]:
    """The fields of a table in which each begins with a code for its id, type and count."""
    found = {}
    (entries,) = struct.unpack_from("<i", data, 4)
    offset = 8
    for _ in range(entries):
        (code,) = struct.unpack_from("<Q", data, offset)
        count, number, kind = code & 0x3FF, code >> 10 & 0x3FF, _TYPES[code >> 20 & 0xF]
        if count and (name := _NAME_OF_ID.get(number)):
            found[name] = _value(name, kind, data, offset + 8)
        offset += 8 + count * struct.calcsize(kind)
    return found


def _value(name: str, kind: str, data: bytes, offset: int) -> float:
    (value,) = struct.unpack_from(f"<{kind.upper()}", data, offset)
    if value == (1 << 8 * struct.calcsize(kind)) - 1:  # All ones stand for "absent".
        return math.nan
    return float(value & (1 << 48) - 1 if name == "throttle_bits" else value)
