"""From a source's names and units to the canonical ones, by the table in `fields`."""

from __future__ import annotations

import math
from collections.abc import Mapping

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import POSITION, STORED_FIELDS, Field

_WIDTH = len(STORED_FIELDS)
_NVLINK = POSITION[fields.NVLINK.name]
_USED, _FREE, _RESERVED, _TOTAL = (
    POSITION[field.name]
    for field in (
        fields.MEMORY_USED,
        fields.MEMORY_FREE,
        fields.MEMORY_RESERVED,
        fields.MEMORY_TOTAL,
    )
)


def blank_from(field: Field) -> float:
    """DCGM's "no value" codes start here. Real energy and byte rates pass the 32-bit ones."""
    return 2.0**47 if field.unit in ("J", "B/s") else float(0x7FFFFFF0)


# Raw name: position, factor, first blank value, whether it is a fraction.
_RULES = {
    name: (position, field.factor, blank_from(field), field.unit == "fraction")
    for position, field in enumerate(STORED_FIELDS)
    for name in (field.source.names if field.source else ())
} | {
    source.names[0]: (_WIDTH + offset, 1, blank_from(fields.NVLINK), False)
    for offset, source in enumerate((fields.NVLINK_TX, fields.NVLINK_RX))
}
RAW_NAMES = frozenset(_RULES)


def normalise(raw: Mapping[str, float | str | None]) -> list[float]:
    """The readings in the order of STORED_FIELDS and in their units, NaN where missing."""
    row = [math.nan] * (_WIDTH + 2)
    for name, value in raw.items():
        if name in _RULES and value is not None and not isinstance(value, str):
            position, factor, blank, fraction = _RULES[name]
            if -blank < value < blank:
                value *= factor
                if fraction and not 0.0 <= value <= 1.0:
                    value = 1.0 if value > 1 else 0.0
                row[position] = value
    nvlink = row.pop() + row.pop()  # These count headers too, and work where the total fails.
    if nvlink == nvlink:
        row[_NVLINK] = nvlink
    if row[_NVLINK] < 0:
        row[_NVLINK] = 0.0
    if row[_TOTAL] != row[_TOTAL]:
        row[_TOTAL] = row[_USED] + row[_FREE] + row[_RESERVED]
    return row


def typed(field: Field, value: float) -> float | int | bool | None:
    """A stored value as a record holds it."""
    if value != value:
        return None
    if field.unit == "flag":
        return bool(value)
    return int(value) if field.unit in ("count", "bits", "code") else float(value)
