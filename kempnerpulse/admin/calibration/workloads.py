"""The child that stands in for a job: a worker on every CPU, as MPI would place its ranks.

Every candidate is timed on these same workers. With a set each, the luck of where their memory
lies would pass for a difference between the candidates.
"""

from __future__ import annotations

import json
import mmap
import os
import resource
import sys
import time
import zlib
from collections.abc import Callable
from itertools import cycle
from typing import Any, TextIO

_STREAMED_BYTES = 16 << 20  # Read, and as many written: more than a core's share of any cache.
_CHUNK_BYTES = 1 << 19
_LINE = 16  # Counters of 8 bytes, so far apart that no two share a cache line.
_LONGEST_MUSTER_SECONDS = 2.0  # A worker that was killed never comes.
_INTERRUPTS_FRACTION = 0.05  # A CPU may lose this much with nobody else on it.


class _Worker:
    """Each workload is one unit of work, of a tenth of a millisecond or so."""

    def __init__(self, rank: int, counters: memoryview) -> None:
        self._counters, self._own, self._everyone = counters, rank * _LINE, counters[::_LINE]
        self._block = os.urandom(4096)
        source, target = (memoryview(bytearray(b"\1") * _STREAMED_BYTES) for _ in range(2))
        starts = range(0, _STREAMED_BYTES, _CHUNK_BYTES)
        self._chunks = cycle(
            [(source[s:][:_CHUNK_BYTES], target[s:][:_CHUNK_BYTES]) for s in starts]
        )
        self._end = 0.0

    def compute(self) -> None:
        for _ in range(50):
            zlib.adler32(self._block)

    def memory(self) -> None:
        source, target = next(self._chunks)
        target[:] = source

    def synchronised(self) -> None:
        """Compute, then spin at a barrier: whatever holds up one worker holds up all."""
        self.compute()
        step = self._counters[self._own] = self._counters[self._own] + 1
        while min(self._everyone) < step and time.monotonic() < self._end:
            pass

    def window(self, workload: str, seconds: float) -> tuple[float, float]:
        """Units a second, and the seconds for which someone else had this CPU."""
        unit: Callable[[], None] = getattr(self, workload)
        self._muster()
        start, cpu_before, units = time.monotonic(), time.process_time(), 0
        self._end = start + seconds
        while not units or time.monotonic() < self._end:
            unit()
            units += 1
        elapsed = time.monotonic() - start
        lost = elapsed - (time.process_time() - cpu_before)
        return units / elapsed, lost if lost > _INTERRUPTS_FRACTION * elapsed else 0.0

    def _muster(self) -> None:
        """No clock starts until all have their orders, which takes milliseconds on a large node."""
        self._counters[self._own], give_up_at = 1, time.monotonic() + _LONGEST_MUSTER_SECONDS
        while not min(self._everyone) and time.monotonic() < give_up_at:
            os.sched_yield()  # Whoever hands them out may be on this CPU.


def _hire(rank: int, cpu: int, counters: memoryview) -> tuple[TextIO, TextIO]:
    """Fork a worker, and return where it takes orders and where it answers."""
    (orders, ordering), (answers, answering) = os.pipe(), os.pipe()
    if os.fork() == 0:
        try:
            os.close(ordering)
            os.sched_setaffinity(0, {cpu})
            worker = _Worker(rank, counters)
            os.write(answering, b"0\n")
            for line in os.fdopen(orders):
                os.write(answering, b"[%r, %r]\n" % worker.window(*json.loads(line)))
        finally:
            os._exit(0)
    os.close(orders)
    os.close(answering)
    return os.fdopen(ordering, "w"), os.fdopen(answers)


def main() -> None:
    """Answer each [workload, seconds] with [seconds a unit, CPU seconds lost to others]."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Two for each CPU.
    cpus = sorted(os.sched_getaffinity(0))
    shared = mmap.mmap(-1, 8 * _LINE * len(cpus))
    workers = [_hire(rank, cpu, memoryview(shared).cast("q")) for rank, cpu in enumerate(cpus)]

    def gather() -> list[Any]:
        lines = [answers.readline() for _, answers in workers]
        return list(map(json.loads, lines)) if all(lines) else sys.exit("a worker was killed")

    print(len(gather()), flush=True)
    for line in sys.stdin:
        shared[:] = bytes(len(shared))
        for orders, _ in workers:
            print(line, end="", file=orders, flush=True)
        rates, lost_seconds = zip(*gather(), strict=True)
        print(json.dumps([len(cpus) / sum(rates), sum(lost_seconds)]), flush=True)
    for orders, _ in workers:
        orders.close()
    for _ in workers:
        os.wait()
