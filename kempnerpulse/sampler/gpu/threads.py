"""The GPU collector. Each source has a thread, since any driver call may hang."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, NamedTuple

from kempnerpulse.core.metrics.gpu import COLUMNS, ENERGY, MEMORY_USED, POSITION, STORED_FIELDS
from kempnerpulse.sampler.cadence import Cadence
from kempnerpulse.sampler.gaps import Gaps
from kempnerpulse.sampler.journal import GPU, Journal
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.nvidia.nvml import NvmlProbes
from kempnerpulse.sources.host.scope import JobScope

from .feed import Feed, Rows, Source
from .processes import GpuProcesses
from .shares import GpuShares

if TYPE_CHECKING:
    from kempnerpulse.sampler.events import DeviceDescription
    from kempnerpulse.sources.gpu.backend import Backend


_WIDTH = len(STORED_FIELDS)
_ENERGY, _MEMORY_USED = POSITION[ENERGY], POSITION[MEMORY_USED]
_SLOWER_SOURCE_SECONDS = 0.05
_RELEASE_SECONDS = 1.5  # The epilog waits 2.
_LONGEST_RETRY_SECONDS = 60.0


class GpuPlan(NamedTuple):
    """The job's devices, and their sources with the most trusted first."""

    devices: Sequence[Device]
    sources: Sequence[Source]


def declare_gpus(journal: Journal, devices: Sequence[Device], source: str, provenance: str) -> None:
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
    journal.declare(
        {
            "kind": "gpu",
            "columns": COLUMNS,
            "devices": described,
            "source": source,
            "provenance": provenance,
        }
    )


class GpuCollector:
    def __init__(
        self,
        journal: Journal,
        cadence: Cadence,
        scope: JobScope,
        plan: Callable[[], AbstractContextManager[GpuPlan]],
        gpu_shares: GpuShares | None = None,
    ) -> None:
        self._journal, self._cadence, self._scope = journal, cadence, scope
        self._plan, self._gpu_shares = plan, gpu_shares
        self._feeds: list[Feed] = []
        self._devices: Sequence[Device] = ()
        self._processes: list[GpuProcesses] = []
        self._listed: list[tuple[float, float]] = []
        self._stopping = False
        self._written_at = -math.inf
        self._writing = threading.Lock()
        self._thread = threading.Thread(target=self._lead, daemon=True)
        self.sampled = threading.Event()

    @property
    def behind(self) -> bool:
        """Whether the leading source has yet to take up the last request."""
        return self.sampled.is_set() and bool(self._feeds) and not self._feeds[0].requested.locked()

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def request(self, changed: bool = False) -> None:
        """Ask every source for a sample, without waiting. `changed`: a watch has fired."""
        if changed and self._gpu_shares:
            self._gpu_shares.changed = True
        for feed in self._feeds[1:]:
            feed.answered.clear()
        for feed in self._feeds:
            if feed.requested.locked():
                feed.requested.release()

    def stop(self) -> None:
        """Take a last sample and let go of the GPUs, or abandon whatever hangs."""
        self._stopping, silent = True, list(filter(self._stale, self._feeds))
        self.request()
        if self._thread.ident is not None:
            self._thread.join(_RELEASE_SECONDS)
        for feed in self._feeds:
            if (feed in silent or not feed.finished) and self._stale(feed):
                feed.gaps.failed("no answer")
            feed.gaps.close()
        for processes in self._processes:
            processes.update({})

    def _lead(self) -> None:
        gaps = Gaps(self._journal, "gpu")
        with suppress(OSError):  # Waking must preempt neither the job nor the thread that asked.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        try:
            with self._plan() as plan:
                if plan.devices:
                    self._run(plan)
        except Exception as error:
            gaps.failed(error)
            gaps.close()
        finally:
            self.sampled.set()

    def _run(self, plan: GpuPlan) -> None:
        self._devices = devices = plan.devices
        self._processes = [GpuProcesses(self._journal, self._scope, i) for i in range(len(devices))]
        self._listed = [(math.nan, 0.0)] * len(devices)
        self._feeds = [Feed(source, self._journal, devices) for source in plan.sources]
        provenance = self._feeds[0].provenance.value
        declare_gpus(self._journal, devices, plan.sources[0].name, provenance)
        if self._gpu_shares:
            self._gpu_shares.register(devices)
        others = [
            threading.Thread(target=self._follow, args=[f], daemon=True) for f in self._feeds[1:]
        ]
        for thread in others:
            thread.start()
        self._follow(self._feeds[0])
        for thread in others:
            thread.join()

    def _follow(self, feed: Feed) -> None:
        """Sample one source until told to stop, reopening it after each failure."""
        retry_seconds = 1.0
        while not feed.finished:
            try:
                with feed.source.open() as reader:
                    while not feed.finished:
                        last, began = self._stopping, time.monotonic()
                        self._sample(feed, reader, last)
                        feed.finished, retry_seconds = last, 1.0
                        self._rest(feed, began + feed.source.poll_seconds)
            except Exception as error:
                feed.gaps.failed(error)
                feed.read_at, feed.finished = -math.inf, self._stopping
                self.sampled.set()
                feed.answered.set()
                self._rest(feed, time.monotonic() + retry_seconds)
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)

    def _rest(self, feed: Feed, until: float) -> None:
        """Wait for a request, and then until `until`, unless it is time to stop."""
        if not self._stopping:
            feed.requested.acquire()
        while not self._stopping and (left := until - time.monotonic()) > 0:
            feed.requested.acquire(timeout=left)

    def _sample(self, feed: Feed, reader: NvmlProbes | Backend, last: bool) -> None:
        began = time.monotonic()
        direct = reader if isinstance(reader, NvmlProbes) else None
        records = direct.read(last, self._cadence.slow_pause_seconds) if direct else reader.read()
        if time.monotonic() - began > self._patience_seconds(feed):
            feed.gaps.failed("no answer")
        if records:  # Empty: the source has nothing new.
            feed.accept(records)
            if direct:
                self._list_processes(direct, feed.rows)
            if all(map(self._stale, self._feeds[: self._feeds.index(feed)])):
                with self._writing:
                    self._write(feed, records[0].timestamp, records[0].wallclock)
        if feed is not self._feeds[0]:
            feed.answered.set()
        elif not self.sampled.is_set():
            self.sampled.set()

    def _patience_seconds(self, feed: Feed) -> float:
        return 2 * max(self._cadence.interval_seconds(), feed.source.poll_seconds) + 0.5

    def _stale(self, feed: Feed) -> bool:
        return time.monotonic() - feed.read_at > self._patience_seconds(feed)

    def _list_processes(self, probes: NvmlProbes, rows: Rows) -> None:
        # The list is costly, and a process cannot come or go without changing the memory in use.
        now, pause = time.monotonic(), self._cadence.slow_pause_seconds
        for column, (device, row) in enumerate(zip(self._devices, rows, strict=True)):
            used, listed_at = self._listed[column]
            if row and (row[_MEMORY_USED] != used or now - listed_at > pause):
                self._listed[column] = row[_MEMORY_USED], now
                if (running := probes.processes(device.uuid)) is not None:
                    self._processes[column].update(running)

    def _write(self, lead: Feed, monotonic: float, wallclock: float) -> None:
        """One row: the leading source's values, with the holes filled from those behind it."""
        if monotonic <= self._written_at:  # Another source stood in while this one was slow.
            return
        self._written_at = monotonic
        behind = [f for f in self._feeds[self._feeds.index(lead) + 1 :] if not self._stale(f)]
        for feed in behind:
            if monotonic - feed.read_at >= feed.source.poll_seconds:
                feed.answered.wait(_SLOWER_SOURCE_SECONDS)
        shares = self._gpu_shares.shares() if self._gpu_shares else [1.0] * len(self._devices)
        values = [monotonic, wallclock]
        for column, own in enumerate(lead.rows):
            row = own.copy() if own else [math.nan] * _WIDTH + [0.0, 0.0]
            if lead is not self._feeds[0] and _ENERGY in self._feeds[0].supplied:
                # A cached counter beside a live one would look like a reset.
                row[_ENERGY] = math.nan
            if len(self._feeds) > 1:
                self._credit(lead, [at for at in range(_WIDTH) if row[at] == row[at]])
            for feed in behind:
                self._fill(row, feed, feed.rows[column])
            values += row
            values += self._processes[column].largest_pid, shares[column]
        self._journal.row(GPU, values)

    def _fill(self, row: list[float], feed: Feed, other: list[float] | None) -> None:
        if other is None:
            return
        holes = [
            at
            for at in range(_WIDTH)
            if row[at] != row[at] and other[at] == other[at] and at != _ENERGY
        ]
        for at in holes:
            row[at] = other[at]
        if holes:
            self._credit(feed, holes)
            age_microseconds = round(time.monotonic() - feed.read_at, 3) * 1e6
            row[_WIDTH] = max(row[_WIDTH], other[_WIDTH])
            row[_WIDTH + 1] = max(row[_WIDTH + 1], other[_WIDTH + 1] + age_microseconds)

    def _credit(self, feed: Feed, positions: list[int]) -> None:
        if new := set(positions) - feed.supplied:
            feed.supplied |= new
            names = [COLUMNS[at] for at in sorted(new)]
            self._journal.event({"kind": "supplied", "source": feed.source.name, "fields": names})
