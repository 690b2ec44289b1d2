"""One source of GPU readings, as the sampler follows it."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from functools import partial

from kempnerpulse.core.metrics.gpu import STORED_FIELDS
from kempnerpulse.sampler.cadence import Cadence
from kempnerpulse.sampler.gaps import Gaps
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sources.gpu.energy_counter import EnergyDifferencer
from kempnerpulse.sources.gpu.rows import carry_energy_on, correct
from kempnerpulse.sources.gpu.vendor import GpuRow, GpuSource

from .impossible import ImpossibleReadings

_WIDTH = len(STORED_FIELDS)


class Feed:
    """A source, its newest rows, and the signals between its thread and the others."""

    def __init__(self, source: GpuSource, journal: Journal, cadence: Cadence, devices: int) -> None:
        self.source = source
        self.gaps = Gaps(journal, source.name)
        self.impossible = ImpossibleReadings(journal, source.name, devices)
        self.rows: Sequence[GpuRow | None] = [None] * devices
        self.read_at = time.monotonic()
        self.finished = False
        self.most_trusted = False
        self.energy_is_due = True  # Something began or ended, at which the energy must be split.
        self.lost_columns: set[int] = set()  # Of the devices that the driver has ever lost.
        # Released to ask for a reading. An Event in its place would cost a tenth of a tick.
        self.requested = threading.Lock()
        self.requested.acquire()
        self.answered = threading.Event()
        self._cadence = cadence
        self._journal = journal
        self._energy_counters = [
            EnergyDifferencer(partial(self._note_reset, column)) for column in range(devices)
        ]

    @property
    def patience_seconds(self) -> float:
        """How long the source may give nothing before it counts as silent."""
        return 2 * max(self._cadence.interval_seconds(), self.source.pause_seconds) + 0.5

    @property
    def stale(self) -> bool:
        """Whether its newest rows are too old to use."""
        return time.monotonic() - self.read_at > self.patience_seconds

    def accept(self, rows: Sequence[GpuRow | None]) -> None:
        """Take a reader's rows as the newest, after applying the rules for every vendor's."""
        for row in rows:
            if row and len(row.values) != _WIDTH:  # It would shift every column after it.
                raise ValueError(f"it gave {len(row.values)} values, not {_WIDTH}")
        self.impossible.drop([row.values if row else None for row in rows], time.monotonic())
        cause = None
        for row, counter in zip(rows, self._energy_counters, strict=True):
            if row:
                correct(row.values)
                carry_energy_on(row.values, row.monotonic_seconds, counter)
                cause = cause or row.error
        self.rows = rows
        self.read_at = time.monotonic()
        if cause:
            self.lost_columns.update(at for at, row in enumerate(rows) if row and row.lost)
        if cause or None in rows:
            self.gaps.failed(cause or "no reading of a GPU")
        else:
            self.gaps.succeeded()

    def _note_reset(self, column: int, offset_joules: float) -> None:
        if self.most_trusted:  # The rows have its counter.
            self._journal.event({"kind": "energy_offset", "gpu": column, "joules": offset_joules})
