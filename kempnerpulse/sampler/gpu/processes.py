"""The job's processes on its GPUs."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from kempnerpulse.core.metrics.gpu import MEMORY_USED, POSITION
from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.vendor import GpuReader, GpuRow
from kempnerpulse.sources.host.scope import JobScope
from kempnerpulse.sources.host.system import executable_name, mpi_rank

if TYPE_CHECKING:
    from kempnerpulse.sampler.events import ProcessEvent

_MOST_RECORDED = 10_000
_MEMORY_USED = POSITION[MEMORY_USED]


class GpuProcesses:
    """The job's processes on one GPU. Each is written when it appears, and again when it goes."""

    def __init__(self, journal: Journal, scope: JobScope, device: Device, column: int) -> None:
        self.largest_pid = math.nan  # Of the process that holds the most memory.
        self._journal = journal
        self._scope = scope
        self._device = device
        self._column = column
        self._alive: dict[int, ProcessEvent] = {}
        self._recorded = 0
        self._listed_at = 0.0
        self._listed_mebibytes = math.nan

    def list_if_due(self, reader: GpuReader, row: GpuRow, pause_seconds: float) -> None:
        """Ask for the processes if the memory in use has changed, or `pause_seconds` have passed.

        The list is costly, and a process cannot come or go without changing the memory in use.
        """
        now, used_mebibytes = row.monotonic_seconds, row.values[_MEMORY_USED]
        if used_mebibytes == self._listed_mebibytes and now - self._listed_at <= pause_seconds:
            return
        self._listed_at = now
        self._listed_mebibytes = used_mebibytes
        running = reader.processes(self._device)
        if running is not None:
            self.update(running)

    def update(self, mebibytes_by_pid: Mapping[int, float | None]) -> None:
        """Take these as all the processes on the GPU now. Those of other jobs are passed over."""
        now = time.monotonic()
        for pid in self._alive.keys() - mebibytes_by_pid.keys():
            self._alive[pid]["end"] = now
            self._journal.event(self._alive.pop(pid))
        for pid, mebibytes in mebibytes_by_pid.items():
            if process := self._alive.get(pid):
                peak_mebibytes = max(process["peak_mebibytes"] or 0, mebibytes or 0)
                process["peak_mebibytes"] = peak_mebibytes or None
            elif self._recorded < _MOST_RECORDED and (step := self._scope.step_of(pid)) is not None:
                self._recorded += 1
                self._alive[pid] = {
                    "kind": "process",
                    "gpu": self._column,
                    "pid": pid,
                    "executable": executable_name(pid),
                    "step": step or None,
                    "mpi_rank": mpi_rank(pid),
                    "start": now,
                    "end": None,
                    "peak_mebibytes": mebibytes,
                }
                self._journal.event(self._alive[pid])
        self.largest_pid = max(
            self._alive, key=lambda pid: mebibytes_by_pid[pid] or 0, default=math.nan
        )
