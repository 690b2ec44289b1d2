"""An energy counter that only some rows have."""

from __future__ import annotations

import math

import numpy as np

from .series import Array


class SparseCounter:
    """Spreads each rise over the intervals since the reading before, as their power says.

    So the total between any two readings is the counter's own.
    """

    def __init__(self) -> None:
        self.has_risen = False
        # The last reading, plus what the caller has taken from power since then.
        self._counted_until = math.nan

    def joules(
        self, before: Array, after: Array, seconds: Array, integrated: Array, doubt: Array
    ) -> Array:
        """The energy of each of the next intervals, given the counter at its two ends.

        It is negative across a reset, and NaN before the first reading and after the latest.
        `integrated` is each one's energy from power, or NaN, and `doubt` how far off that may be.
        """
        if not len(after):
            return after
        start = self._counted_until if math.isnan(before[0]) else before[0]
        is_read = ~np.isnan(after)
        readings = np.append(start, after[is_read])
        rises = np.append(np.diff(readings), np.nan)
        self.has_risen |= bool((rises > 0).any())
        stretch = np.cumsum(is_read) - is_read  # Of each interval: how many readings came before.
        self._counted_until = readings[-1] + integrated[stretch == len(rises) - 1].sum()

        def of_stretch(amounts: Array) -> Array:
            sums: Array = np.bincount(stretch, amounts)[stretch]
            return sums

        # Intervals without power, such as an outage, share what the others leave of the rise.
        seconds = seconds + 1e-9
        has_power = integrated > 0
        from_power = np.where(has_power, integrated, 0)
        # Where the power changed, nobody saw when. So there the counter corrects it first.
        doubt = np.where(has_power, doubt, 0)
        error = np.nan_to_num(rises[stretch] - of_stretch(from_power))
        error[of_stretch(np.where(has_power, 0.0, 1.0)) > 0] = 0
        from_power += doubt * np.clip(error / (of_stretch(doubt) + 1e-9), -1, 1)
        left_over = np.maximum(rises[stretch] - of_stretch(from_power), 0)
        blind_seconds = np.where(has_power, 0, seconds)
        blind_share = blind_seconds / np.maximum(of_stretch(blind_seconds), 1e-9)
        weights = from_power + left_over * blind_share + 1e-9 * seconds
        joules: Array = rises[stretch] * (weights / of_stretch(weights))
        return joules
