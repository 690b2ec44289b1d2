"""The sampler's rules for a GPU's readings, applied to many ticks at once.

A sampler has no NumPy, so it has these rules for one row: in sources/gpu/plausibility.py and
rows.py, and in nvidia/dcgm_names.py. A property test holds the two equal.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import POSITION, Field
from kempnerpulse.sources.gpu.energy_counter import EnergyDifferencer
from kempnerpulse.sources.gpu.nvidia.dcgm_names import CONVERSIONS
from kempnerpulse.sources.gpu.nvidia.dcgm_rows import XidCounter
from kempnerpulse.sources.gpu.nvidia.readings import NVLINK_RX, NVLINK_TX, READ_FIELDS
from kempnerpulse.sources.gpu.plausibility import LARGEST, MOST_OF_LIMIT, SMALLEST, EnergyJumps

from .blocks import Floats

Values = dict[Field, Floats]  # Each is ticks × devices. A field that the log lacks is absent.
Mask = NDArray[np.bool_]

_MEMORY_PARTS = fields.MEMORY_USED, fields.MEMORY_FREE, fields.MEMORY_RESERVED


def count_blanks(raw: Mapping[str, Floats]) -> int:
    """How many values, under a RawRecord's names, are one of DCGM's codes for "no value"."""
    known = raw.keys() & CONVERSIONS.keys()
    return sum(int((abs(raw[name]) >= CONVERSIONS[name][2]).sum()) for name in known)


def converted(raw: Mapping[str, Floats]) -> Values:
    """Values under a RawRecord's names as the stored fields, in their units."""
    values: Values = {}
    for name, given in raw.items():
        if name in CONVERSIONS:
            position, factor, blank = CONVERSIONS[name]
            field = READ_FIELDS[position]
            own = np.where(abs(given) < blank, given, np.nan) * factor
            values[field] = _or_else(own, values.get(field))  # A field can have two names.
    sent, received = values.pop(NVLINK_TX, None), values.pop(NVLINK_RX, None)
    if sent is not None and received is not None:
        values[fields.NVLINK] = _or_else(sent + received, values.get(fields.NVLINK))
    return values


def _or_else(preferred: Floats, other: Floats | None) -> Floats:
    return preferred if other is None else np.where(np.isnan(preferred), other, preferred)


class Rules:
    """Follows some devices through a log's ticks."""

    def __init__(self, devices: int) -> None:
        self._limit_watts = np.zeros(devices)  # The highest so far.
        self._jumps = [EnergyJumps() for _ in range(devices)]
        self._counters = [EnergyDifferencer() for _ in range(devices)]
        self._xids = XidCounter()

    def apply(self, seconds: Floats, values: Values) -> dict[Field, Mask]:
        """Correct the next ticks' values in place, and return which were impossible."""
        impossible = {}
        for field in sorted(values, key=POSITION.__getitem__):
            own, at = values[field], POSITION[field]
            impossible[field] = (own < SMALLEST[at]) | (own > LARGEST[at])
            own[impossible[field]] = np.nan
            if field.unit == "fraction":
                own.clip(0, 1, out=own)
        if fields.POWER in values:
            too_high = values[fields.POWER] > self._most_watts(values)
            values[fields.POWER][too_high] = np.nan
            impossible[fields.POWER] |= too_high
        if fields.ENERGY in values:
            impossible[fields.ENERGY] |= self._follow_energy(seconds, values)
        if all(part in values for part in _MEMORY_PARTS):
            used, free, reserved = (values[part] for part in _MEMORY_PARTS)
            summed = used + free + reserved
            values[fields.MEMORY_TOTAL] = _or_else(values.get(fields.MEMORY_TOTAL, summed), summed)
        if fields.XID_CODE in values:
            self._count_xids(values)
        return impossible

    def _most_watts(self, values: Values) -> Floats:
        limits = np.broadcast_to(self._limit_watts, values[fields.POWER].shape)
        for field in fields.POWER_LIMIT, fields.DEFAULT_POWER_LIMIT:
            limits = np.fmax(limits, values.get(field, 0))
        limits = np.maximum.accumulate(limits)
        self._limit_watts = limits[-1]
        return np.where(limits > 0, MOST_OF_LIMIT * limits, np.inf)

    def _follow_energy(self, seconds: Floats, values: Values) -> Mask:
        """Take jumps and resets out of the counters, and return which readings were jumps."""
        energy = values[fields.ENERGY]
        power = values.get(fields.POWER, np.full_like(energy, np.nan))
        was_read = ~np.isnan(energy)
        for device, (jumps, counter) in enumerate(zip(self._jumps, self._counters, strict=True)):
            followed = []
            readings = np.column_stack([seconds, energy[:, device], power[:, device]])
            for at, joules, watts in readings.tolist():
                if not math.isnan(joules):
                    joules = jumps.without_jumps(at, joules, watts)
                if joules >= 0:
                    joules = counter.advance(at, joules, watts)
                elif watts >= 0:
                    counter.note_power(at, watts)
                followed.append(joules)
            energy[:, device] = followed
        return was_read & np.isnan(energy)

    def _count_xids(self, values: Values) -> None:
        codes = values[fields.XID_CODE]
        counts = values.setdefault(fields.XIDS, np.full_like(codes, np.nan))
        for tick, device in np.argwhere(~np.isnan(codes) & np.isnan(counts)).tolist():
            counts[tick, device] = self._xids.count(device, codes[tick, device])
