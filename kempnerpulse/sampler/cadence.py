"""When to sample."""

from __future__ import annotations

import time

from ..config import SamplerSettings


class Cadence:
    """Ticks lie on a grid from the start, so a late one does not push back the rest."""

    def __init__(self, settings: SamplerSettings) -> None:
        self._settings = settings
        self.origin = time.monotonic()

    @property
    def longest_gap_seconds(self) -> float:
        """Samples further apart than this say nothing of the time between them."""
        return 3 * max(self._settings.interval_seconds, self._settings.late_interval_seconds, 1)

    def interval_seconds(self) -> float:
        late = time.monotonic() - self.origin >= self._settings.late_after_seconds
        return self._settings.late_interval_seconds if late else self._settings.interval_seconds

    def seconds_to_next_tick(self) -> float:
        interval = self.interval_seconds()
        return interval - (time.monotonic() - self.origin) % interval
