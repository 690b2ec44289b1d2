"""The child that times each collector by itself, and each call that it makes to a GPU's driver."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from statistics import median
from typing import NamedTuple, ParamSpec, TypeVar

from kempnerpulse.core.config import GpuSettings
from kempnerpulse.reports.calibration import CollectorCost, Probes
from kempnerpulse.sources.gpu.registry import NodeGpus, find_gpus, load_vendors
from kempnerpulse.sources.host.cgroup import SIGNALS
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.registry import COLLECTORS, open_collector

from .child import CurrentCgroup

P = ParamSpec("P")
T = TypeVar("T")

_PAUSE_SECONDS = 0.11  # GPM wants over 100 ms, and caches go cold, as they do between ticks.


class _Spent(NamedTuple):
    """What the calls of one name took in one tick."""

    calls: int = 0
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0


class Stopwatch:
    """Adds up what each collector takes in a tick, over all the GPUs."""

    def __init__(self) -> None:
        self._ticks: list[dict[str, _Spent]] = [{}]
        self._inside = False

    def next_tick(self) -> None:
        """Count what follows towards a new tick."""
        self._ticks.append({})

    def timed(self, name: str, call: Callable[P, T]) -> Callable[P, T]:
        """A function that does what `call` does, and adds its time to that of `name`."""

        def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
            if self._inside:  # A driver's library may have calls that only pass on to another.
                return call(*args, **kwargs)
            self._inside = True
            wall_began, cpu_began = time.perf_counter(), time.thread_time()
            try:
                return call(*args, **kwargs)
            finally:
                cpu_seconds = time.thread_time() - cpu_began
                wall_seconds = time.perf_counter() - wall_began
                self._inside = False
                before = self._ticks[-1].get(name, _Spent())
                self._ticks[-1][name] = _Spent(
                    before.calls + 1,
                    before.cpu_seconds + cpu_seconds,
                    before.wall_seconds + wall_seconds,
                )

        return wrapper

    def results(self, skipped_ticks: int) -> list[CollectorCost]:
        """Each name's medians, the costliest first. One that missed any tick counts as slow."""
        ticks = self._ticks[skipped_ticks:]
        costs = []
        for name in dict.fromkeys(name for tick in ticks for name in tick):
            seen = [tick[name] for tick in ticks if name in tick]
            calls = min(spent.calls for spent in seen)  # A slow reading may use the same call.
            usual = [spent for spent in seen if spent.calls == calls]
            costs.append(
                CollectorCost(
                    name=name,
                    slow=len(seen) < len(ticks),
                    calls=calls,
                    cpu_seconds=median(spent.cpu_seconds for spent in usual),
                    wall_seconds=median(spent.wall_seconds for spent in usual),
                )
            )
        return sorted(costs, key=lambda cost: -cost["cpu_seconds"])


def measure(gpus: NodeGpus | None, ticks: int) -> Probes:
    """Time the host's collectors and these GPUs. Every other tick reads the slow things too."""
    watch = Stopwatch()
    cgroup = CurrentCgroup()
    host = {name: one for name in COLLECTORS if (one := open_collector(name, cgroup, Roots()))}
    with ExitStack() as stack:
        read_gpus = _timed_gpus(gpus, watch, stack) if gpus else None
        for tick in range(1 + ticks):
            slow = tick % 2 == 0
            if tick:  # The first drops what the driver cannot answer, and is not counted.
                time.sleep(_PAUSE_SECONDS)
                watch.next_tick()
            cgroup.refresh()
            for name, collector in host.items():
                if slow or not collector.slow:
                    with suppress(Exception):  # A sampler too would go on without it.
                        watch.timed(name, collector.read)()
            if read_gpus:
                read_gpus(slow)
        collectors = watch.results(skipped_ticks=1)
    devices = gpus.devices if gpus else ()
    return Probes(
        gpus=[device.model for device in devices],
        gpu_driver=gpus.driver_version if gpus else None,
        simulated=any(device.simulated for device in devices),
        collectors=collectors,
        tick_cpu_seconds=None,  # That takes a whole sampler, which is another child.
    )


def _timed_gpus(gpus: NodeGpus, watch: Stopwatch, stack: ExitStack) -> Callable[[bool], None]:
    """Open the GPUs' first source, and give a function that reads it as a sampler's tick would."""
    by_call = gpus.vendor.time_calls(watch.timed)
    source = gpus.vendor.sources(gpus.devices, GpuSettings(), None)[0]
    reader = stack.enter_context(closing(source.open()))

    def read(slow: bool) -> None:
        reader.read(slow, last=False)
        if slow:
            for device in gpus.devices:
                reader.processes(device)

    return read if by_call else watch.timed(source.name, read)


def main() -> None:
    """Answer a number of ticks with their `Probes`, and keep the driver loaded until dismissed."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    ticks = json.loads(sys.stdin.readline())
    with find_gpus(load_vendors()) as node:
        gpus = None
        if node and node.driver_version is not None:
            devices = node.vendor.visible(os.environ, node.devices)
            gpus = node._replace(devices=devices) if devices else None
        print(json.dumps(measure(gpus, ticks)), flush=True)
        sys.stdin.read()  # The samplers start next, and would each wait for the driver again.
