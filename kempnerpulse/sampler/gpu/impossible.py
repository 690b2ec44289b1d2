"""The count of GPU readings that were left out as impossible, which a report states."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kempnerpulse.core.metrics.gpu import Field
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sources.gpu.plausibility import Plausibility

if TYPE_CHECKING:
    from kempnerpulse.sampler.events import ImpossibleEvent

_WRITE_PAUSE_SECONDS = 10  # A broken sensor gives such a reading at every tick.


class ImpossibleReadings:
    """Takes them out of one source's rows, and keeps their running totals in the journal."""

    def __init__(self, journal: Journal, source: str, devices: int) -> None:
        self.totals: dict[Field, ImpossibleEvent] = {}
        self._journal = journal
        self._source = source
        self._devices = [Plausibility() for _ in range(devices)]
        self._tick_at = math.inf
        self._written_at = -math.inf
        self._unwritten = False

    def drop(self, rows: Sequence[list[float] | None], seconds: float) -> None:
        """Replace them with NaN in one tick's values, which has a row or None for each device."""
        dropped: list[Field] = []
        for values, device in zip(rows, self._devices, strict=True):
            if values:
                dropped += device.drop_impossible(values, seconds)
        if dropped:
            self.count(dropped, max(seconds - self._tick_at, 0))
        self._tick_at = seconds
        if self._unwritten and seconds - self._written_at >= _WRITE_PAUSE_SECONDS:
            self._written_at = seconds
            self.flush()

    def flush(self) -> None:
        """Write the totals, if they have changed."""
        if self._unwritten:
            self._unwritten = False
            for total in list(self.totals.values()):
                self._journal.event(total)

    def count(self, dropped: list[Field], tick_seconds: float) -> None:
        """Add the readings that one tick lost to the totals."""
        for field in dict.fromkeys(dropped):
            if field not in self.totals:
                self.totals[field] = {
                    "kind": "impossible",
                    "source": self._source,
                    "field": field.name,
                    "count": 0,
                    "seconds": 0.0,
                }
            self.totals[field]["count"] += dropped.count(field)
            self.totals[field]["seconds"] += tick_seconds
        self._unwritten = True
