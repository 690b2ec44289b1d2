"""When the sampler takes its samples."""

from __future__ import annotations

import time

from kempnerpulse.core.config import SamplerSettings

from .tuning import Tuning

_SLOWEST_SECONDS = 30.0  # A RAPL counter can wrap in two minutes.
_YOUNG_READINGS = 20  # At 1 Hz, a young job's slow readings are at most its age over this apart.
_EARLY = 0.95  # So that what is due every 10 s is not put off by a tick that comes after 9.99.


class Cadence:
    """The times of ticks. They lie on a grid from the start, so a late one delays no other."""

    def __init__(self, settings: SamplerSettings) -> None:
        self._settings = settings
        self.origin = time.monotonic()
        self.slow_seconds = Tuning().slow_seconds
        self._least_seconds = self._longest_seconds = 0.0  # Of a sampler that has slowed down.

    @property
    def longest_gap_seconds(self) -> float:
        """How far apart two samples may be and still stand for the time between them."""
        configured = self._settings.interval_seconds, self._settings.late_interval_seconds
        return 3 * max(*configured, self._longest_seconds, 1)

    @property
    def slow_pause_seconds(self) -> float:
        """The least time between two readings of what is costly or rarely changes."""
        return _EARLY * self.slow_seconds

    @property
    def young_pause_seconds(self) -> float:
        """The same for the host. It is shorter at first, or a short job would get few readings."""
        age = time.monotonic() - self.origin
        tick_seconds = min(1.0, self._settings.interval_seconds)
        return min(self.slow_pause_seconds, _EARLY * tick_seconds * max(1.0, age / _YOUNG_READINGS))

    def interval_seconds(self) -> float:
        """The time between ticks now, which grows once the job has run for a while."""
        late = time.monotonic() - self.origin >= self._settings.late_after_seconds
        wanted = self._settings.late_interval_seconds if late else self._settings.interval_seconds
        return max(wanted, self._least_seconds)

    def seconds_to_next_tick(self) -> float:
        interval = self.interval_seconds()
        return interval - (time.monotonic() - self.origin) % interval

    def slow_down(self) -> bool:
        """Double the interval. False if it is as long as it may be."""
        before = self.interval_seconds()
        if before >= _SLOWEST_SECONDS:
            return False
        self._least_seconds = min(2 * before, _SLOWEST_SECONDS)
        self._longest_seconds = max(self._longest_seconds, self._least_seconds)
        return True

    def speed_up(self) -> None:
        """Halve the interval, down to the configured one."""
        self._least_seconds /= 2
