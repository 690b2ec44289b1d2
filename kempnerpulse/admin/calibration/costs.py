"""The child that times each collector by itself, and each call that it makes to the driver."""

from __future__ import annotations

import json
import math
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from statistics import median
from typing import Any

from kempnerpulse.sources.gpu.device import Device, NvmlUnavailable, nvml_session
from kempnerpulse.sources.gpu.nvidia.nvml import NvmlProbes
from kempnerpulse.sources.gpu.nvidia.tools import query_devices
from kempnerpulse.sources.host.cgroup import SIGNALS
from kempnerpulse.sources.host.collector import Roots
from kempnerpulse.sources.host.registry import COLLECTORS, open_collector
from kempnerpulse.sources.slurm.gres import resolve_visible

from .child import OwnCgroup

_PAUSE_SECONDS = 0.11  # GPM wants over 100 ms, and caches go cold, as they do between ticks.
_DRIVER_CALLS = ("nvmlDeviceGet", "nvmlGpm", "nvmlEventSetWait")


class Stopwatch:
    """Adds up what each collector takes in a tick, over all the GPUs."""

    def __init__(self) -> None:
        self._ticks: list[dict[str, list[float]]] = []
        self._inside = False
        self.tick()

    def tick(self) -> None:
        self._ticks.append(defaultdict(lambda: [0, 0.0, 0.0]))

    def timed(self, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: object) -> Any:
            if self._inside:  # pynvml has calls that only pass on to another.
                return call(*args)
            self._inside, wall, cpu = True, time.perf_counter(), time.thread_time()
            try:
                return call(*args)
            finally:
                cpu, wall, self._inside = (
                    time.thread_time() - cpu,
                    time.perf_counter() - wall,
                    False,
                )
                calls, cpu_before, wall_before = self._ticks[-1][name]
                self._ticks[-1][name] = [calls + 1, cpu_before + cpu, wall_before + wall]

        return wrapper

    def results(self, skipped_ticks: int) -> list[dict[str, Any]]:
        """Medians, costliest first. What was left out of any tick is a slow collector."""
        ticks, rows = self._ticks[skipped_ticks:], []
        for name in dict.fromkeys(name for tick in ticks for name in tick):
            seen = [tick[name] for tick in ticks if name in tick]
            calls = min(one[0] for one in seen)  # A slow collector may share a call.
            _, cpu, wall = map(median, zip(*(s for s in seen if s[0] == calls), strict=True))
            rows.append(
                {
                    "name": name,
                    "slow": len(seen) < len(ticks),
                    "calls": calls,
                    "cpu_seconds": cpu,
                    "wall_seconds": wall,
                }
            )
        return sorted(rows, key=lambda row: -row["cpu_seconds"])


def measure(devices: Sequence[Device], ticks: int) -> dict[str, Any]:
    """Every other tick runs the slow collectors too. pynvml stays wrapped afterwards."""
    watch, cgroup, driver = Stopwatch(), OwnCgroup(), None
    host = list(filter(None, (open_collector(name, cgroup, Roots()) for name in COLLECTORS)))
    with ExitStack() as stack:
        if devices:
            with nvml_session() as nvml:
                for name, call in list(vars(nvml).items()):
                    if name.startswith(_DRIVER_CALLS) and callable(call):
                        setattr(nvml, name, watch.timed(name, call))
                uuids = tuple(device.uuid for device in devices)
                probes = stack.enter_context(closing(NvmlProbes(uuids)))
                driver = probes.driver_version
        for tick in range(1 + ticks):
            slow = tick % 2 == 0
            if tick:  # The first drops what the driver cannot answer, and is not counted.
                time.sleep(_PAUSE_SECONDS)
                watch.tick()
            cgroup.refresh()
            for collector in host:
                if slow or not collector.slow:
                    with suppress(Exception):  # A sampler too would go on without it.
                        watch.timed(collector.name, collector.read)()
            if devices:
                probes.read(slow_seconds=0 if slow else math.inf)
            for device in devices if slow else ():
                probes.processes(device.uuid)
        collectors = watch.results(skipped_ticks=1)
    return {
        "gpus": [device.model for device in devices],
        "gpu_driver": driver,
        "simulated": any(device.simulated for device in devices),
        "collectors": collectors,
    }


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    ticks = json.loads(sys.stdin.readline())
    devices: Sequence[Device] = ()
    with ExitStack() as stack:
        with suppress(NvmlUnavailable):  # Held open: each fresh start of a driver can take seconds.
            stack.enter_context(nvml_session())
            devices = resolve_visible(os.environ, query_devices())
        print(json.dumps(measure(devices, ticks)), flush=True)
        sys.stdin.read()  # The samplers start next, and would each wait for the driver again.
