"""A GPU's readings as a row of numbers, and the rules that hold for those of every vendor."""

from __future__ import annotations

import math
from collections.abc import Mapping

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import POSITION, STORED_FIELDS, Field

from .energy_counter import EnergyDifferencer

_FRACTIONS = [POSITION[field] for field in STORED_FIELDS if field.unit == "fraction"]
_ENERGY = POSITION[fields.ENERGY]
_POWER = POSITION[fields.POWER]
_USED = POSITION[fields.MEMORY_USED]
_FREE = POSITION[fields.MEMORY_FREE]
_RESERVED = POSITION[fields.MEMORY_RESERVED]
_TOTAL = POSITION[fields.MEMORY_TOTAL]


def in_canonical_order(readings: Mapping[Field, float]) -> list[float]:
    """A row's values from readings by field, with NaN for every field that is not among them."""
    return [readings.get(field, math.nan) for field in STORED_FIELDS]


def correct(values: list[float]) -> None:
    """Clamp a row's fractions to between 0 and 1, and add up its memory if the total is missing."""
    for position in _FRACTIONS:
        if values[position] > 1.0:
            values[position] = 1.0
        elif values[position] < 0.0:
            values[position] = 0.0
    if math.isnan(values[_TOTAL]):
        values[_TOTAL] = values[_USED] + values[_FREE] + values[_RESERVED]


def carry_energy_on(values: list[float], seconds: float, counter: EnergyDifferencer) -> None:
    """Replace a row's energy with what it would be had the device's `counter` never been reset."""
    if values[_ENERGY] >= 0:
        values[_ENERGY] = counter.advance(seconds, values[_ENERGY], values[_POWER])
    elif values[_POWER] >= 0:
        counter.note_power(seconds, values[_POWER])
