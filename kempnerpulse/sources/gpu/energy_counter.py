"""An energy counter that never runs backwards."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from kempnerpulse.core.metrics.gpu import LARGEST_BY_UNIT

_LONGEST_BRIDGE_SECONDS = 30
_MOST_WATTS = LARGEST_BY_UNIT["W"]  # A faster rise is not energy.


class _BeforeFall(NamedTuple):
    """The counter and its offset just before it fell, in case the fall was one false reading."""

    joules: float
    offset_joules: float


class EnergyDifferencer:
    """Follows one board's counter, which restarts whenever the driver is loaded."""

    def __init__(self, on_reset: Callable[[float], None] | None = None) -> None:
        """`on_reset` is told the joules that are added to the counter, whenever they change."""
        self._on_reset = on_reset
        self._offset_joules = 0.0
        self._last_count = math.nan, math.nan
        self._last_power = math.nan, math.nan
        self._bridge_joules = 0.0  # From power, since the counter's last reading.
        self._before_fall: _BeforeFall | None = None

    def note_power(self, seconds: float, watts: float) -> None:
        """Take in the power of a row without the counter, in case a reset comes before the next."""
        seconds_before, watts_before = self._last_power
        self._last_power = seconds, watts
        elapsed_seconds = seconds - seconds_before
        joules = elapsed_seconds * (watts + watts_before) / 2
        if joules > 0 and elapsed_seconds <= _LONGEST_BRIDGE_SECONDS:
            self._bridge_joules += joules

    def advance(self, seconds: float, joules: float, watts: float = math.nan) -> float:
        """The counter as it would read had it never been reset.

        The time around a reset is counted from the power readings. A long pause between two of
        them counts as 0.
        """
        self.note_power(seconds, watts)
        bridge_joules = self._bridge_joules
        self._bridge_joules = 0.0
        seconds_before, joules_before = self._last_count
        self._last_count = seconds, joules
        before_fall = self._before_fall
        self._before_fall = None
        elapsed_seconds = seconds - seconds_before
        if joules < joules_before:
            self._before_fall = _BeforeFall(joules_before, self._offset_joules)
            self._move_to(self._offset_joules + (joules_before - joules + bridge_joules))
        elif (
            before_fall
            and joules >= before_fall.joules
            and joules - joules_before > _MOST_WATTS * elapsed_seconds
        ):
            # The counter has come straight back, so it was never reset.
            level_offset_joules = joules_before + self._offset_joules - joules
            self._move_to(max(before_fall.offset_joules, level_offset_joules))
        return joules + self._offset_joules

    def _move_to(self, offset_joules: float) -> None:
        self._offset_joules = offset_joules
        if self._on_reset:
            self._on_reset(offset_joules)
