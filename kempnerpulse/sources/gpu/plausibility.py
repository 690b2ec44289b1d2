"""Finds the readings that no GPU can have given, so that one bad value does not become a bill."""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import LARGEST_BY_UNIT, POSITION, STORED_FIELDS, Field

MOST_OF_LIMIT = 2  # A board draws less than this many times its power limit.
_MOST_WATTS = LARGEST_BY_UNIT["W"]
_LARGEST_COUNT = 0x7FFFFFEF  # Above it lie the drivers' 32-bit codes for "no value".
_LARGEST_BY_FIELD = {
    fields.ENERGY: (2**47 - 1) / 1000,  # The 64-bit codes begin at 2^47 mJ.
    fields.PCIE_TX: 1e12,
    fields.PCIE_RX: 1e12,
    fields.NVLINK: 1e13,
}
_SMALLEST_BY_UNIT = {"fraction": -0.05, "celsius": -100}

# The possible readings of each of `STORED_FIELDS` lie between these.
SMALLEST = [_SMALLEST_BY_UNIT.get(field.unit, 0.0) for field in STORED_FIELDS]
LARGEST = [
    _LARGEST_BY_FIELD.get(field) or LARGEST_BY_UNIT.get(field.unit, _LARGEST_COUNT)
    for field in STORED_FIELDS
]
_POWER = POSITION[fields.POWER]
_ENERGY = POSITION[fields.ENERGY]
_ENFORCED_LIMIT = POSITION[fields.POWER_LIMIT]
_DEFAULT_LIMIT = POSITION[fields.DEFAULT_POWER_LIMIT]

# A source may repeat a cached counter and then catch up, and a log's interval may be a guess.
_COUNTER_SLACK_SECONDS = 120


class Plausibility:
    """Follows one device's rows from one source."""

    def __init__(self) -> None:
        self._limit_watts = 0.0  # The highest so far, since only some rows have a limit.
        self._energy = EnergyJumps()

    def drop_impossible(self, values: list[float], seconds: float) -> list[Field]:
        """Replace a row's impossible values with NaN, and return their fields."""
        dropped = []
        # They are rare, so a tick only looks for one, which needs no loop in Python.
        if any(map(operator.gt, values, LARGEST)) or any(map(operator.lt, values, SMALLEST)):
            for at, field in enumerate(STORED_FIELDS):
                if values[at] > LARGEST[at] or values[at] < SMALLEST[at]:
                    values[at] = math.nan
                    dropped.append(field)
        for at in _ENFORCED_LIMIT, _DEFAULT_LIMIT:
            if values[at] > self._limit_watts:
                self._limit_watts = values[at]
        if self._limit_watts and values[_POWER] > MOST_OF_LIMIT * self._limit_watts:
            values[_POWER] = math.nan
            dropped.append(fields.POWER)
        if not math.isnan(values[_ENERGY]):
            values[_ENERGY] = self._energy.without_jumps(seconds, values[_ENERGY], values[_POWER])
            if math.isnan(values[_ENERGY]):
                dropped.append(fields.ENERGY)
        return dropped


class _Count(NamedTuple):
    """One reading of an energy counter."""

    seconds: float
    joules: float

    def can_reach(self, seconds: float, joules: float) -> bool:
        """False if no board could have drawn the energy between this reading and that one."""
        elapsed_seconds = seconds - self.seconds + _COUNTER_SLACK_SECONDS
        return joules - self.joules <= _MOST_WATTS * elapsed_seconds


class EnergyJumps:
    """Takes impossible rises out of an energy counter. A fall is left in, as a reset."""

    def __init__(self) -> None:
        self._trusted: _Count | None = None
        self._before_fall: _Count | None = None  # The fall may have been one false reading.
        self._jump: _Count | None = None
        self._skipped_joules = 0.0

    def without_jumps(self, seconds: float, joules: float, watts: float) -> float:
        """The counter less all its jumps so far, or NaN if this reading is a jump.

        If the counter goes on rising from where it jumped to, it is followed from there. The
        time of the jump counts at `watts`, or else at the power that the counter has shown since.
        """
        trusted, jump = self._trusted, self._jump
        if (
            trusted
            and not trusted.can_reach(seconds, joules)
            and not self._is_back(seconds, joules)
        ):
            if not (jump and joules > jump.joules and jump.can_reach(seconds, joules)):
                self._jump = _Count(seconds, joules)
                return math.nan
            if math.isnan(watts):
                watts = min(_MOST_WATTS, (joules - jump.joules) / max(seconds - jump.seconds, 1e-3))
            drawn_joules = watts * min(jump.seconds - trusted.seconds, _COUNTER_SLACK_SECONDS)
            self._skipped_joules += jump.joules - trusted.joules - drawn_joules
        fell = trusted is not None and joules < trusted.joules
        self._before_fall = trusted if fell else None
        if fell and joules < self._skipped_joules:
            self._skipped_joules = 0.0  # It began again, and must not go below 0.
        self._trusted = _Count(seconds, joules)
        self._jump = None
        return joules - self._skipped_joules

    def _is_back(self, seconds: float, joules: float) -> bool:
        """True if the counter has returned to where it was before its last reading."""
        before = self._before_fall
        return before is not None and joules >= before.joules and before.can_reach(seconds, joules)
