"""The stalls of a GPU that come back at a regular interval, such as those for checkpoints."""

from __future__ import annotations

import numpy as np

from .gpu_model import Stalls
from .series import Array, Intervals, Span

_STALLED_FRACTION = 0.1  # A GPU that waits still reads a few per cent now and then.
_MOST_KEPT = 16_384  # Beyond this many stalls, the shorter half is forgotten.
_BLIP_FRACTION = 1 / 8  # Work this short, against a stall beside it, does not end the stall.
_ALIKE_FACTOR = 4  # The stalls of one series differ in length by less than this.
_LEAST_IN_SERIES = 3
_PERIOD_TOLERANCE = 0.2
_LEAST_ON_TIME_FRACTION = 0.6


class StallFinder:
    """Collects the stalls between a GPU's first work and its last, and finds a series in them."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._intervals = Intervals()
        self._worked_until = np.nan  # Unknown before the first work, and after a gap.
        self._stalls = np.empty((2, 0))  # Their starts and their ends.

    def add(self, times: Array, busy: Array) -> None:
        (starts, _), (ends, readings) = self._intervals(~np.isnan(busy), times, busy)
        gaps = self._span.gaps(starts, ends)
        # Work and gaps both end a stall. One that borders on a gap has no known length.
        kept = gaps | (readings >= _STALLED_FRACTION)
        if not kept.any():
            return
        work_starts, work_ends = np.where(gaps, np.nan, [starts, ends])[:, kept]
        stalls = np.array([[self._worked_until, *work_ends[:-1]], work_starts])
        self._worked_until = work_ends[-1]
        self._stalls = np.concatenate([self._stalls, stalls[:, stalls[1] > stalls[0]]], axis=1)
        if self._stalls.shape[1] > _MOST_KEPT:
            lengths = self._stalls[1] - self._stalls[0]
            self._stalls = self._stalls[:, lengths > np.median(lengths)]

    def summary(self) -> Stalls:
        """The regular series of stalls that took most time. Its count is 0 if there is none."""
        best = Stalls(
            count=0,
            seconds=0.0,
            period_seconds=None,
            first_unix_seconds=None,
            last_unix_seconds=None,
        )
        if self._stalls.shape[1] < _LEAST_IN_SERIES:
            return best
        starts, lengths = _without_blips(*self._stalls)
        for shortest in np.unique(2 ** np.floor(np.log2(lengths))):
            alike = (lengths >= shortest) & (lengths < _ALIKE_FACTOR * shortest)
            series = _series(starts[alike], lengths[alike])
            if series and series["seconds"] > best["seconds"]:
                best = series
        return best


def _without_blips(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Each stall's start and its idle time, once those with only a blip between are joined."""
    lengths = ends - starts
    apart = starts[1:] - ends[:-1] > _BLIP_FRACTION * np.maximum(lengths[1:], lengths[:-1])
    firsts = np.flatnonzero(np.concatenate([[True], apart]))
    return starts[firsts], np.add.reduceat(lengths, firsts)


def _series(starts: Array, lengths: Array) -> Stalls | None:
    """These stalls as a series, or None if they are too few or come at no regular interval."""
    if len(starts) < _LEAST_IN_SERIES:
        return None
    periods = np.diff(starts)
    period = float(np.median(periods))
    if np.mean(abs(periods - period) <= _PERIOD_TOLERANCE * period) < _LEAST_ON_TIME_FRACTION:
        return None
    return Stalls(
        count=len(starts),
        seconds=round(float(lengths.sum()), 3),
        period_seconds=round(period, 3),
        first_unix_seconds=round(float(starts[0]), 3),
        last_unix_seconds=round(float(starts[-1]), 3),
    )
