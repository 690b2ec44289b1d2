"""An energy counter that never runs backwards."""

from __future__ import annotations

import math

_LONGEST_BRIDGE_SECONDS = 30


def _absurd(joules: float, seconds: float) -> bool:
    """Straight after a fall, such a step is the counter coming back rather than energy."""
    return joules > 5_000 * seconds


class EnergyDifferencer:
    """Follows one board's counter, which restarts whenever the driver is loaded."""

    def __init__(self) -> None:
        self._offset_joules = 0.0
        self._last = math.nan, math.nan, math.nan
        self._before_fall: tuple[float, float] | None = None

    def advance(self, seconds: float, joules: float, watts: float = math.nan) -> float:
        """The counter as it would read had it never been reset.

        The interval that holds a reset counts as the power at its ends if they are near, else as 0.
        """
        (then, before, watts_before), self._last = self._last, (seconds, joules, watts)
        fallen_from, self._before_fall = self._before_fall, None
        if joules < before:
            bridge = (seconds - then) * (watts + watts_before) / 2
            near = seconds - then <= _LONGEST_BRIDGE_SECONDS
            self._before_fall = before, self._offset_joules
            self._offset_joules += before - joules + (bridge if bridge > 0 and near else 0)
        elif fallen_from and joules >= fallen_from[0] and _absurd(joules - before, seconds - then):
            self._offset_joules = max(fallen_from[1], before + self._offset_joules - joules)
        return joules + self._offset_joules
