"""The job's processes on its GPUs."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from kempnerpulse.sampler.journal import Journal
from kempnerpulse.sources.host.scope import JobScope
from kempnerpulse.sources.host.system import executable_name, mpi_rank

if TYPE_CHECKING:
    from kempnerpulse.sampler.events import ProcessEvent

_MOST_RECORDED = 10_000


class GpuProcesses:
    """One GPU's. A process is written when it appears, and again, complete, when it goes."""

    def __init__(self, journal: Journal, scope: JobScope, column: int) -> None:
        self._journal, self._scope, self._column = journal, scope, column
        self._alive: dict[int, ProcessEvent] = {}
        self._recorded = 0
        self.largest_pid = math.nan

    def update(self, mebibytes_by_pid: Mapping[int, float | None]) -> None:
        now = time.monotonic()
        for pid in self._alive.keys() - mebibytes_by_pid.keys():
            self._alive[pid]["end"] = now
            self._journal.event(self._alive.pop(pid))
        for pid, mebibytes in mebibytes_by_pid.items():
            if process := self._alive.get(pid):
                process["peak_mebibytes"] = (
                    max(process["peak_mebibytes"] or 0, mebibytes or 0) or None
                )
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
            self._alive, key=lambda p: mebibytes_by_pid[p] or 0, default=math.nan
        )
