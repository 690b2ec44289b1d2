"""The GPU collector. Each source has a thread, since any call to a driver may hang."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import partial

from kempnerpulse.sampler.cadence import Cadence
from kempnerpulse.sampler.gaps import Gaps
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sources.gpu.vendor import CostlyEnergy, GpuReader, GpuRow
from kempnerpulse.sources.host.scope import JobScope

from .feed import Feed
from .plan import GpuPlan
from .processes import GpuProcesses
from .shares import GpuShares
from .writer import RowWriter

_RELEASE_SECONDS = 1.5  # The epilog waits for 2.
_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 60.0
_TICKS_PER_ENERGY = 10  # A costly counter is read at least this often.


class GpuCollector:
    """Records a job's GPUs whenever it is asked to, and never makes its caller wait for a driver.

    `plan` is called in the first thread, since finding the GPUs can hang too.
    """

    def __init__(
        self,
        journal: Journal,
        cadence: Cadence,
        scope: JobScope,
        plan: Callable[[], AbstractContextManager[GpuPlan | None]],
        gpu_shares: GpuShares | None = None,
    ) -> None:
        self.sampled = threading.Event()  # Set after the first reading, or the first failure.
        self.phases_outrun_samples: Callable[[], bool] = lambda: False
        self._journal = journal
        self._cadence = cadence
        self._scope = scope
        self._plan = plan
        self._gpu_shares = gpu_shares
        self._feeds: list[Feed] = []  # The most trusted first.
        self._processes: list[GpuProcesses] = []
        self._stopping = False
        self._thread = threading.Thread(target=self._plan_and_record, daemon=True)

    @property
    def behind(self) -> bool:
        """Whether the leading source has yet to take up the last request."""
        return self.sampled.is_set() and bool(self._feeds) and not self._feeds[0].requested.locked()

    def start(self) -> None:
        """Find the GPUs and take their first sample, unless that has begun."""
        if self._thread.ident is None:
            try:
                self._thread.start()
            except RuntimeError:  # There is no thread to be had. The next tick tries again.
                self.sampled.set()

    def request(self, changed: bool = False) -> None:
        """Ask every source for a sample, without waiting. `changed` says that a watch has fired."""
        if changed and self._gpu_shares:
            self._gpu_shares.changed = True
        for feed in self._feeds[1:]:
            feed.answered.clear()
        energy_is_due = changed or self.phases_outrun_samples()
        for feed in self._feeds:
            feed.energy_is_due |= energy_is_due
            if feed.requested.locked():
                feed.requested.release()

    def stop(self) -> None:
        """Take a last sample and let go of the GPUs, or abandon whatever hangs."""
        self._stopping = True
        silent = [feed for feed in self._feeds if feed.stale]
        self.request()
        if self._thread.ident is not None:
            self._thread.join(_RELEASE_SECONDS)
        for feed in self._feeds:
            if (feed in silent or not feed.finished) and feed.stale:
                feed.gaps.failed("no answer")
            feed.gaps.close()
            feed.impossible.flush()
        for processes in self._processes:
            processes.update({})

    def _plan_and_record(self) -> None:
        gaps = Gaps(self._journal, "gpu")
        with suppress(OSError):  # Waking must preempt neither the job nor the thread that asked.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        try:
            with self._plan() as plan:
                if plan:
                    if plan.why_incomplete:
                        gaps.failed(plan.why_incomplete)
                    self._record(plan)
        except Exception as error:
            gaps.failed(error)
        finally:
            gaps.close()
            self.sampled.set()

    def _record(self, plan: GpuPlan) -> None:
        """Follow the first source in this thread, and each of the others in a new one."""
        journal, devices = self._journal, plan.devices
        self._processes = [
            GpuProcesses(journal, self._scope, device, column)
            for column, device in enumerate(devices)
        ]
        self._feeds = [Feed(one, journal, self._cadence, len(devices)) for one in plan.sources]
        first, *others = self._feeds
        first.most_trusted = True
        writer = RowWriter(journal, plan, self._feeds, self._processes, self._gpu_shares)
        writer.declare()
        if self._gpu_shares:
            self._gpu_shares.register(devices)
        threads = [
            threading.Thread(target=self._follow, args=(feed, writer), daemon=True)
            for feed in others
        ]
        for thread in threads:
            thread.start()
        self._follow(first, writer)
        for thread in threads:
            thread.join()

    def _follow(self, feed: Feed, writer: RowWriter) -> None:
        """Sample one source until told to stop, and open it again after each failure."""
        retry_seconds = _FIRST_RETRY_SECONDS
        while not feed.finished:
            try:
                with closing(feed.source.open()) as reader:
                    slow_read_at = -math.inf
                    spare = reader.read_without_energy if isinstance(reader, CostlyEnergy) else None
                    ticks = 0  # Since the energy was read.
                    while not feed.finished:
                        last = self._stopping
                        began = time.monotonic()
                        slow = last or began - slow_read_at >= self._cadence.slow_pause_seconds
                        if slow:
                            slow_read_at = began
                        ticks += 1
                        if spare and not (slow or feed.energy_is_due or ticks >= _TICKS_PER_ENERGY):
                            self._sample(feed, reader, writer, spare)
                        else:
                            ticks, feed.energy_is_due = 0, False
                            self._sample(feed, reader, writer, partial(reader.read, slow, last))
                        feed.finished = last
                        retry_seconds = _FIRST_RETRY_SECONDS
                        self._rest(feed, began + feed.source.pause_seconds)
            except Exception as error:
                feed.gaps.failed(error)
                feed.read_at = -math.inf
                feed.finished = self._stopping
                self.sampled.set()
                feed.answered.set()
                self._rest(feed, time.monotonic() + retry_seconds)
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)

    def _rest(self, feed: Feed, until: float) -> None:
        """Wait for a request, and then until `until`, unless it is time to stop."""
        if not self._stopping:
            feed.requested.acquire()
        while not self._stopping and (left_seconds := until - time.monotonic()) > 0:
            feed.requested.acquire(timeout=left_seconds)

    def _sample(
        self,
        feed: Feed,
        reader: GpuReader,
        writer: RowWriter,
        read: Callable[[], Sequence[GpuRow | None]],
    ) -> None:
        began = time.monotonic()
        rows = read()
        if time.monotonic() - began > feed.patience_seconds:
            feed.gaps.failed("no answer")
        is_first = feed is self._feeds[0]
        if rows:
            feed.accept(rows)
            if is_first:
                pause_seconds = self._cadence.slow_pause_seconds
                for processes, row in zip(self._processes, rows, strict=True):
                    if row:
                        processes.list_if_due(reader, row, pause_seconds)
            writer.offer(feed)
        if not is_first:
            feed.answered.set()
        elif not self.sampled.is_set():
            self.sampled.set()
