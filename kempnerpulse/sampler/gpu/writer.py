"""The GPUs' stream in the journal: its declaration, and rows merged from several sources."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from kempnerpulse.core.metrics.gpu import COLUMNS, ENERGY, POSITION, STORED_FIELDS
from kempnerpulse.sampler.journal import GPU, Journal
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.vendor import GpuRow

from .feed import Feed
from .plan import GpuPlan
from .processes import GpuProcesses
from .shares import GpuShares

if TYPE_CHECKING:
    from kempnerpulse.sampler.events import DeviceDescription

_POSITIONS = range(len(STORED_FIELDS))
_ENERGY = POSITION[ENERGY]
_SLOWER_SOURCE_SECONDS = 0.05  # How long a row waits for a source that fills its holes.


def declare_gpus(
    journal: Journal,
    devices: Sequence[Device],
    source: str,
    provenance: str,
    vendor_name: str | None = None,
    lost_columns: Collection[int] = (),
    columns: Sequence[str] = COLUMNS,
) -> None:
    """Tell the journal how to read the GPUs' rows. Devices without a vendor count as NVIDIA's."""
    described: list[DeviceDescription] = [
        {
            "index": device.index,
            "uuid": device.uuid,
            "model": device.model,
            "board_uuid": device.board_uuid,
            "mig_instance": device.gpu_instance,
            "board_share": device.board_share,
            "shared": device.shared,
            "simulated": device.simulated,
        }
        for device in devices
    ]
    if vendor_name:
        for description in described:
            description["vendor"] = vendor_name
    for column in lost_columns:
        described[column]["lost"] = True
    journal.declare(
        {
            "kind": "gpu",
            "columns": columns,
            "devices": described,
            "source": source,
            "provenance": provenance,
        }
    )


class RowWriter:
    """Writes the rows of the most trusted feed that answers, with holes filled from the others."""

    def __init__(
        self,
        journal: Journal,
        plan: GpuPlan,
        feeds: Sequence[Feed],
        processes: Sequence[GpuProcesses],
        gpu_shares: GpuShares | None,
    ) -> None:
        self._journal = journal
        self._plan = plan
        self._feeds = feeds
        self._lost_columns: set[int] = set()
        self._processes = processes
        self._gpu_shares = gpu_shares
        self._supplied: dict[Feed, set[int]] = {feed: set() for feed in feeds}
        self._written_at = -math.inf
        self._writing = threading.Lock()

    def declare(self) -> None:
        """Describe the devices and their rows, before the first of those."""
        plan = self._plan
        source = plan.sources[0]
        declare_gpus(
            self._journal,
            plan.devices,
            source.name,
            source.provenance.value,
            plan.vendor_name,
            self._lost_columns,
        )

    def offer(self, feed: Feed) -> None:
        """Write a feed's newest rows, unless a more trusted feed is answering."""
        if not feed.lost_columns <= self._lost_columns:
            # At once, since a node with a lost GPU is often reset before the job's end.
            with self._writing:
                self._lost_columns |= feed.lost_columns
                self.declare()
        rank = self._feeds.index(feed)
        for ahead in self._feeds[:rank]:
            if not ahead.stale:
                return
        with self._writing:
            self._write(feed, self._feeds[rank + 1 :])

    def _write(self, lead: Feed, behind: Sequence[Feed]) -> None:
        first = next(filter(None, lead.rows), None) or _blank_row()
        if first.monotonic_seconds <= self._written_at:
            return  # Another source stood in while this one was slow.
        self._written_at = first.monotonic_seconds
        rows = [row or _blank_row() for row in lead.rows]
        if len(self._feeds) > 1:
            rows = self._merge(rows, lead, [feed for feed in behind if not feed.stale])
        shares = self._gpu_shares.shares() if self._gpu_shares else [1.0] * len(rows)
        values = [first.monotonic_seconds, first.wallclock_seconds]
        for row, processes, share in zip(rows, self._processes, shares, strict=True):
            values += row.values
            values += row.window_microseconds, row.freshness_microseconds
            values += processes.largest_pid, share
        self._journal.row(GPU, values)

    def _merge(self, rows: Sequence[GpuRow], lead: Feed, behind: Sequence[Feed]) -> list[GpuRow]:
        """Copies of the leading feed's rows, with their holes filled from the feeds behind it."""
        for feed in behind:
            if self._written_at - feed.read_at >= feed.source.pause_seconds:
                feed.answered.wait(_SLOWER_SOURCE_SECONDS)
        most_trusted = self._feeds[0]
        merged = []
        for column, own in enumerate(rows):
            row = own._replace(values=own.values.copy())
            if lead is not most_trusted and _ENERGY in self._supplied[most_trusted]:
                # A cached counter beside a live one would look like a reset.
                row.values[_ENERGY] = math.nan
            self._credit(lead, (at for at in _POSITIONS if not math.isnan(row.values[at])))
            for feed in behind:
                if other := feed.rows[column]:
                    row = self._fill(row, feed, other)
            merged.append(row)
        return merged

    def _fill(self, row: GpuRow, feed: Feed, other: GpuRow) -> GpuRow:
        """`row` with what only `other` has, and then with the longer window and the greater age."""
        values = row.values
        holes = [
            at
            for at in _POSITIONS
            if math.isnan(values[at]) and not math.isnan(other.values[at]) and at != _ENERGY
        ]
        if not holes:
            return row
        for at in holes:
            values[at] = other.values[at]
        self._credit(feed, holes)
        waited_microseconds = round(time.monotonic() - feed.read_at, 3) * 1e6
        age_microseconds = other.freshness_microseconds + waited_microseconds
        return row._replace(
            window_microseconds=max(row.window_microseconds, other.window_microseconds),
            freshness_microseconds=max(row.freshness_microseconds, age_microseconds),
        )

    def _credit(self, feed: Feed, positions: Iterable[int]) -> None:
        """Note in the journal which fields a source has supplied for the first time."""
        if new := set(positions) - self._supplied[feed]:
            self._supplied[feed] |= new
            names = [COLUMNS[at] for at in sorted(new)]
            self._journal.event({"kind": "supplied", "source": feed.source.name, "fields": names})


def _blank_row() -> GpuRow:
    return GpuRow([math.nan] * len(STORED_FIELDS), time.monotonic(), time.time())
