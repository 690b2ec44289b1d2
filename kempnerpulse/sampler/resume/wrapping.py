"""A total that each sampler counts from zero, from a counter that wraps, such as RAPL's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from .earlier import Earlier

if TYPE_CHECKING:
    from kempnerpulse.sampler.events import Event, WrappingEvent


class WrappingCounter:
    """Carries such a total on from where the earlier sampler left it.

    Where its rise meanwhile cannot be known, the total stands still, which a summary takes for
    "not measured". It must not fall, since the first release would subtract that.
    """

    def __init__(
        self, now: WrappingEvent, earlier: Earlier, write: Callable[[Event], None]
    ) -> None:
        self._now = now
        self._before = earlier.wrapping.get(now["metric"])
        self._last_reading = earlier.wrapping_readings.get(now["metric"])
        self._write = write
        self._offset: float | None = None

    def carry_on(self, at: float, value: float) -> float:
        """The journal's total, for the new sampler's `value` at a time on the monotonic clock."""
        if math.isnan(value):
            return value
        if self._offset is not None:
            return value + self._offset
        total = value
        if self._last_reading:
            read_at, last = self._last_reading
            total = last + self._rise(at - read_at, last, value)
        self._offset = total - value
        moved = self._now.copy()  # For the sampler after this one.
        moved["origin"] -= self._offset
        self._write(moved)
        return total

    def _rise(self, seconds: float, last: float, value: float) -> float:
        """How far the counter rose since the last reading, or 0 if it may have gone right round."""
        before, now = self._before, self._now
        period, most = now["period"], now["most_per_second"] * seconds
        if not before or not period or most >= period:
            return 0.0
        if (before["period"], before["most_per_second"]) != (period, now["most_per_second"]):
            return 0.0  # These are other meters.
        rise = (now["origin"] + value - before["origin"] - last) % period
        return rise if rise <= most else 0.0
