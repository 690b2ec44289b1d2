"""What a real driver costs, call by call and in the sampler, on the first GPU."""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import pynvml

from kempnerpulse.identification import query_devices
from kempnerpulse.reader import BackendKind, ReaderConfig
from kempnerpulse.reader.nvml import NvmlReader
from kempnerpulse.system_queries import running_processes

from .sampler import measure


def timed(name, call, costs):
    def wrapper(*args):
        wall, cpu = time.perf_counter(), time.thread_time()
        try:
            return call(*args)
        finally:
            costs[name].append((time.perf_counter() - wall, time.thread_time() - cpu))

    return wrapper


def main():
    devices = query_devices()
    if not devices:
        print("Skipped: no NVIDIA GPU.")
        return
    costs = defaultdict(list)
    for name, call in list(vars(pynvml).items()):
        if name.startswith(("nvmlDeviceGet", "nvmlGpm", "nvmlEventSetWait")) and callable(call):
            setattr(pynvml, name, timed(name, call, costs))
    reader = NvmlReader()
    reader.open(ReaderConfig(BackendKind.NVML_DIRECT, gpu_ids=(devices[0].uuid,)))
    costs.clear()
    _, handle = reader.handle(devices[0].uuid)
    for _ in range(60):
        (record,) = reader.read()
        running_processes(pynvml, handle)
        time.sleep(0.2)
    pynvml.nvmlDeviceGetPcieThroughput(handle, 0)  # The reader needs it only before Hopper.
    reader.close()
    print(f"{devices[0].model}, driver {record.source_version}; medians in ms")
    for name, samples in costs.items():
        wall, cpu = (statistics.median(column) * 1000 for column in zip(*samples, strict=True))
        print(f"{name:44} wall {wall:6.2f}  CPU {cpu:6.2f}  calls {len(samples)}")
    with tempfile.TemporaryDirectory() as scratch:
        env = {"CUDA_VISIBLE_DEVICES": devices[0].uuid}
        (ms, mib), (bare_ms, bare_mib) = measure(Path(scratch), env, "0")
    print(f"Sampler, 1 GPU: {ms:.1f} ms per tick, {mib:.1f} MiB")
    print(f"Bare loop:      {bare_ms:.1f} ms per tick, {bare_mib:.1f} MiB")
