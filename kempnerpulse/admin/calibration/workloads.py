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
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple, TextIO

from .messages import Window

_STREAMED_BYTES = 16 << 20  # Read, and as many written: more than a core's share of any cache.
_CHUNK_BYTES = 1 << 19
_COUNTER_BYTES = 8
_COUNTER_STRIDE = 16  # The workers' counters lie so far apart that no two share a cache line.
_LONGEST_START_SECONDS = 2.0  # To wait for the other workers. One that was killed never comes.
_INTERRUPTS_FRACTION = 0.05  # A CPU may lose this much with nobody else on it.


class _Worker:
    """The workloads of one CPU. Each does one unit of work, of a tenth of a millisecond or so."""

    def __init__(self, rank: int, counters: memoryview) -> None:
        self._rank = rank
        self._counters = counters[::_COUNTER_STRIDE]  # One for each worker, shared by all.
        self._block = os.urandom(4096)
        source, target = (memoryview(bytearray(b"\1") * _STREAMED_BYTES) for _ in range(2))
        starts = range(0, _STREAMED_BYTES, _CHUNK_BYTES)
        chunks = [slice(start, start + _CHUNK_BYTES) for start in starts]
        self._chunks = cycle([(source[chunk], target[chunk]) for chunk in chunks])
        self._window_ends_at = 0.0

    def compute(self) -> None:
        """Work within the CPU's own cache."""
        for _ in range(50):
            zlib.adler32(self._block)

    def memory(self) -> None:
        """Copy memory that no cache holds."""
        source, target = next(self._chunks)
        target[:] = source

    def synchronised(self) -> None:
        """Compute, then spin at a barrier: whatever holds up one worker holds up all."""
        self.compute()
        step = self._counters[self._rank] + 1
        self._counters[self._rank] = step
        while min(self._counters) < step and time.monotonic() < self._window_ends_at:
            pass

    def window(self, workload: str, seconds: float) -> tuple[float, float]:
        """Run a workload. Gives its units a second, and the seconds that others had this CPU."""
        unit: Callable[[], None] = getattr(self, workload)
        self._wait_for_the_others()
        began, cpu_began = time.monotonic(), time.process_time()
        self._window_ends_at = began + seconds
        units = 0
        while not units or time.monotonic() < self._window_ends_at:
            unit()
            units += 1
        elapsed_seconds = time.monotonic() - began
        lost_seconds = elapsed_seconds - (time.process_time() - cpu_began)
        if lost_seconds <= _INTERRUPTS_FRACTION * elapsed_seconds:
            lost_seconds = 0.0
        return units / elapsed_seconds, lost_seconds

    def _wait_for_the_others(self) -> None:
        """No clock starts until all have their orders, which takes milliseconds on a large node."""
        self._counters[self._rank] = 1
        give_up_at = time.monotonic() + _LONGEST_START_SECONDS
        while not min(self._counters) and time.monotonic() < give_up_at:
            os.sched_yield()  # Whoever hands the orders out may be on this CPU.


class _Pipes(NamedTuple):
    """Where a worker takes orders, and where it answers."""

    orders: TextIO
    answers: TextIO


def _fork_worker(rank: int, cpu: int, counters: memoryview) -> _Pipes:
    orders_read, orders_write = os.pipe()
    answers_read, answers_write = os.pipe()
    if os.fork() == 0:
        try:
            os.close(orders_write)
            os.sched_setaffinity(0, {cpu})
            worker = _Worker(rank, counters)
            os.write(answers_write, b"ready\n")
            for line in os.fdopen(orders_read):
                os.write(answers_write, b"[%r, %r]\n" % worker.window(*json.loads(line)))
        finally:
            os._exit(0)
    os.close(orders_read)
    os.close(answers_write)
    return _Pipes(os.fdopen(orders_write, "w"), os.fdopen(answers_read))


def _answers(workers: Sequence[_Pipes]) -> list[str]:
    lines = [worker.answers.readline() for worker in workers]
    if not all(lines):
        sys.exit("a worker was killed")
    return lines


def main() -> None:
    """Answer each line of [workload, seconds] with a `Window`, until the input ends."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Two for each CPU.
    cpus = sorted(os.sched_getaffinity(0))
    shared = mmap.mmap(-1, _COUNTER_BYTES * _COUNTER_STRIDE * len(cpus))
    counters = memoryview(shared).cast("q")
    workers = [_fork_worker(rank, cpu, counters) for rank, cpu in enumerate(cpus)]
    print(len(_answers(workers)), flush=True)
    for line in sys.stdin:
        shared[:] = bytes(len(shared))
        for worker in workers:
            print(line, end="", file=worker.orders, flush=True)
        rates, lost_seconds = zip(*map(json.loads, _answers(workers)), strict=True)
        print(json.dumps(Window(len(cpus) / sum(rates), sum(lost_seconds))), flush=True)
    for worker in workers:
        worker.orders.close()
    for _ in workers:
        os.wait()
