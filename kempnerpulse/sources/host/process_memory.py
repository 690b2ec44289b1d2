"""The memory of a command's processes. Only `kpulse run` loads this."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.core.metrics.host import MEMORY_METRICS

from .collector import PartialReading
from .kernel_file import PAGE_BYTES, number_after
from .proctree import ProcessTree

# The pause after a walk of the page tables, as a multiple of the CPU time that it took.
_USUAL_PAUSE, _SHORTEST_PAUSE = 100, 10
_NEW_PEAK = 1.05
_UNNOTICED_SECONDS = 3.0  # Any sampler can miss a shorter spike, and the advice allows for that.


class _Walk(NamedTuple):
    """One reading of PSS: when it was, what it cost and found, and the cheap counters then."""

    monotonic: float
    cpu_seconds: float
    used_bytes: float
    page_faults: int
    resident_pages: int


class ProcessMemory:
    """The sum over a command's processes. Their cache and their kills cannot be known.

    Forked workers share pages, which only PSS counts once. Reading it walks their page tables, so
    it usually gets a hundredth of the time, and up to a tenth while there may be a new peak.
    """

    metrics = MEMORY_METRICS
    slow = False

    def __init__(self, tree: ProcessTree, proc_root: str) -> None:
        self._tree, self._proc_root = tree, proc_root
        self._last = _Walk(-math.inf, 0.0, 0.0, 0, 0)
        self._peak_bytes = 0.0
        self._hurried_pause = _SHORTEST_PAUSE

    def read(self) -> Sequence[float]:
        others = math.nan, self._tree.largest_reaped_bytes or math.nan, math.nan
        if len(self._tree.pids()) <= 1:
            return self._resident_bytes(), *others
        # Both are upper bounds. The first counts freed pages too, and the second shared ones twice.
        new_peak_bytes = _NEW_PEAK * self._peak_bytes
        may_peak = self._most_bytes() > new_peak_bytes and self._resident_bytes() > new_peak_bytes
        pause = self._hurried_pause if may_peak else _USUAL_PAUSE
        if time.monotonic() >= self._last.monotonic + pause * self._last.cpu_seconds:
            return self._walk(may_peak), *others
        if may_peak and time.monotonic() > self._last.monotonic + _UNNOTICED_SECONDS:
            cause = "it changed while too costly to read, so the peak may be higher"
            raise PartialReading(cause, (math.nan, *others))
        return math.nan, *others

    def close(self) -> None:
        """Nothing is held open."""

    def _most_bytes(self) -> float:
        """How high the memory may be by now. It cannot grow without page faults."""
        faults = self._tree.page_faults - self._last.page_faults
        mapped = self._tree.resident_pages - self._last.resident_pages  # A huge page is one fault.
        return self._last.used_bytes + max(faults, mapped, 0) * PAGE_BYTES

    def _walk(self, hurried: bool) -> float:
        before = time.thread_time()  # Not the clock: waiting for a busy CPU costs the job nothing.
        used_bytes = self._sum("smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:")
        if math.isnan(used_bytes):
            used_bytes = self._resident_bytes()
        if math.isnan(used_bytes):
            return used_bytes
        if used_bytes > _NEW_PEAK * self._peak_bytes:
            self._hurried_pause = _SHORTEST_PAUSE
        elif hurried:  # A program that keeps freeing and taking memory must not cost a tenth.
            self._hurried_pause = min(2 * self._hurried_pause, _USUAL_PAUSE)
        self._peak_bytes = max(self._peak_bytes, used_bytes)
        self._last = _Walk(
            time.monotonic(),
            time.thread_time() - before,
            used_bytes,
            self._tree.page_faults,
            self._tree.resident_pages,
        )
        return used_bytes

    def _resident_bytes(self) -> float:
        return self._sum("status", b"RssAnon:", b"RssShmem:")

    def _sum(self, file_name: str, *keys: bytes) -> float:
        kibibytes = []
        for pid in self._tree.pids():
            with suppress(OSError), open(f"{self._proc_root}/{pid}/{file_name}", "rb") as file:
                text = file.read()
                kibibytes.append(sum(number_after(key, text) for key in keys))
        known = [value for value in kibibytes if not math.isnan(value)]
        return 1024 * sum(known) if known else math.nan
