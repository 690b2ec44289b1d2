"""Journals of simulated training, as noisy as a real H100's readings, with every field it gives."""

import numpy as np

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.gpu import COLUMNS, FRESHNESS, PROCESS, SHARE, WINDOW
from kempnerpulse.core.metrics.processes import CORE_OWN, CORES_STREAM, TASKS_STREAM
from kempnerpulse.sampler.declarations import stream_event
from kempnerpulse.sampler.gpu.writer import declare_gpus
from kempnerpulse.sampler.journal import GPU, HOST, Journal
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.host import paging
from kempnerpulse.sources.host.cores import STEP_SECONDS
from kempnerpulse.sources.host.pressure import JOB_METRICS
from kempnerpulse.sources.host.traffic import Traffic
from tests.support.runs import HOST_COLUMNS

BLOCK = 4096
# Means. Each varies with the load, and by 5% on its own, to a double's full precision.
NOISY = {
    fields.SM.name: 0.63,
    "gpu_streaming_multiprocessor_warp_occupancy_fraction": 0.25,
    fields.TENSOR.name: 0.19,
    "gpu_tensor_core_half_precision_mma_active_cycle_fraction": 0.19,
    "gpu_cuda_core_floating_point_32bit_pipe_active_cycle_fraction": 0.08,
    fields.ENGINE.name: 0.83,
    fields.DRAM.name: 0.32,
    fields.PCIE_TX.name: 13e6,
    fields.PCIE_RX.name: 74e6,
    fields.NVLINK.name: 17.5e9,
}
SLOW = {
    "gpu_memory_clock_frequency_megahertz": 2619,
    "gpu_board_enforced_power_limit_watts": 700,
    "gpu_board_default_power_limit_watts": 700,
    "gpu_correctable_remapped_row_count": 0,
    **dict.fromkeys((f.name for f in (fields.PCIE_REPLAYS, fields.UNCORRECTABLE_ROWS)), 0),
    fields.REMAP_FAILURE.name: 0,
}
ACTIVITY = [f for f in fields.FIELDS if f.unit == "fraction" and f.per_instance]
STEADY = {
    **{f.name: 0 for f in ACTIVITY if f != fields.TENSOR_QMMA and f.name not in NOISY},
    fields.MEMORY_USED.name: 61_234,
    fields.MEMORY_FREE.name: 19_846,
    fields.MEMORY_RESERVED.name: 479,
    fields.MEMORY_TOTAL.name: 81_559,
    fields.XIDS.name: 0,
    FRESHNESS: 0,
    SHARE: 1,
}
CORES_PER_GPU = 8
# By the second. The node has InfiniBand, Ethernet and Lustre.
RATES = {
    CORE_OWN.name: 0.35,
    **dict.fromkeys(("io_read_bytes", "node_lustre_read_bytes"), 2e8),
    **dict.fromkeys(("io_write_bytes", "node_lustre_write_bytes"), 1e5),
    **dict.fromkeys(("storage_read_bytes", "storage_write_bytes", "paging_seconds"), 0),
    **dict.fromkeys(("cpu_wait_seconds", "blocked_seconds"), 0.02),
    **dict.fromkeys(("node_infiniband_received_bytes", "node_infiniband_sent_bytes"), 5e9),
    **dict.fromkeys(("node_ethernet_received_bytes", "node_ethernet_sent_bytes"), 2e4),
    "node_lustre_metadata_operations": 50,
    "runnable_threads": 11,
}
STEPS = {CORE_OWN.name: STEP_SECONDS, "cpu_wait_seconds": 1e-9}  # Of what is no whole number.


def ticks(seconds, late_interval=1):
    return np.concatenate(
        [np.arange(min(seconds + 1, 600)), np.arange(600, seconds + 1, late_interval)]
    )


def write_slow_streams(journal, start, times, gpus, random):
    """The job's cores and processes, and the node's traffic. Counters rise by noisy amounts."""
    cores = [str(core) for core in range(CORES_PER_GPU * gpus)]
    for stream, entities in (
        (CORES_STREAM._replace(metrics=(CORE_OWN,)), cores),
        (TASKS_STREAM, ["job"]),
        (Traffic.stream, ["node"]),
    ):
        metrics = [metric._replace(slow=True) for metric in stream.metrics]
        journal.declare(stream_event(stream, metrics, entities))
        rates = np.array([RATES.get(metric.name, np.nan) for metric in metrics] * len(entities))
        is_counter = np.array([metric.kind == "counter" for metric in metrics] * len(entities))
        steps = np.array([STEPS.get(metric.name, 1) for metric in metrics] * len(entities))
        totals = np.zeros(len(rates))
        for at in (times + random.uniform(1e-4, 6e-4, len(times))).tolist():
            levels = rates * random.uniform(0.5, 1.5, len(rates))
            totals += 10 * levels
            values = np.round(np.where(is_counter, totals, levels) / steps) * steps
            journal.row(stream.number, [1e6 + at, start + at, *values.tolist()])


def write_training(path, start, times, gpus):
    random, journal = np.random.default_rng(1), Journal(str(path), print)
    stalls = [metric._replace(slow=True) for metric in (*JOB_METRICS, *paging.METRICS)]
    host_columns = HOST_COLUMNS + [metric.name for metric in stalls]
    described = {"columns": host_columns, "metrics": [metric._asdict() for metric in stalls]}
    journal.declare({"kind": "host", "node_cpus": 64, "longest_gap_seconds": 30} | described)
    devices = [Device(i, f"GPU-{i:036}", "Simulated H100", simulated=True) for i in range(gpus)]
    declare_gpus(journal, devices, "simulated", "replay")
    journal.event({"kind": "steps", "at": 1e6, "started": ["batch", "extern", "0"], "ended": []})
    for gpu in range(gpus):
        process = {"executable": "python3", "step": "0", "mpi_rank": gpu, "peak_mebibytes": 61_000}
        journal.event(dict(kind="process", gpu=gpu, pid=4242 + gpu, start=1e6, end=None, **process))
    before, joules, cpu_seconds = times[0] - 1, np.full(gpus, 3e9), 0
    for first in range(0, len(times), BLOCK):
        grid = times[first : first + BLOCK]
        exact = grid + random.uniform(1e-4, 6e-4, len(grid))
        steps, before, shape = np.diff(exact, prepend=before), exact[-1], (len(grid), gpus)
        load = np.clip(random.normal(1, 0.08, shape), 0, 1.2)
        watts, slow = np.round(551 * load + random.normal(0, 8, shape), 3), grid[:, None] % 10 == 0
        energy = joules + np.cumsum(np.round(watts * steps[:, None], 3), axis=0)
        columns = {
            name: mean * load * random.normal(1, 0.05, shape) for name, mean in NOISY.items()
        }
        columns |= STEADY | {name: np.where(slow, value, np.nan) for name, value in SLOW.items()}
        columns |= {
            PROCESS: 4242 + np.arange(gpus),
            fields.POWER.name: watts,
            fields.ENERGY.name: np.where(slow, energy, np.nan),
            fields.BUSY.name: np.round(0.83 * load, 2),
            "gpu_memory_copy_engine_busy_time_fraction": np.round(0.42 * load, 2),
            fields.TEMPERATURE.name: np.round(random.normal(67, 1, shape)),
            fields.MEMORY_TEMPERATURE.name: np.where(
                slow, np.round(random.normal(72, 1, shape)), np.nan
            ),
            "gpu_streaming_multiprocessor_clock_frequency_megahertz": 1980
            - 15 * random.poisson(1, shape),
            fields.CLOCK_EVENTS.name: 4 * (watts > 620),
            WINDOW: np.round(steps[:, None] * 1e6 + random.normal(0, 30, shape), -3),
        }
        cube = np.stack([np.broadcast_to(columns.get(name, np.nan), shape) for name in COLUMNS], -1)
        used = cpu_seconds + np.cumsum(np.round(steps * random.normal(11, 1, len(grid)), 6))
        host = {"cpu_seconds": used, "kernel_peak_bytes": 60 * 2**30, "oom_kills": 0}
        host |= {
            name: 4096 * np.round(random.normal(7e6, 2e3, len(grid)))
            for name in ("memory_bytes", "cache_bytes")
        }
        for metric in stalls:
            stalled = np.round(0.02 * grid + random.uniform(0, 0.1, len(grid)), 6)
            if metric.unit != "seconds":
                stalled = np.round(stalled) * (4096 if metric.unit == "bytes" else 1)
            host[metric.name] = np.where(slow[:, 0], stalled, np.nan)
        table = np.stack(
            [np.broadcast_to(host.get(name, np.nan), len(grid)) for name in host_columns], -1
        )
        joules, cpu_seconds = energy[-1], used[-1]
        for at, host_row, gpu_row in zip(
            exact.tolist(), table.tolist(), cube.reshape(len(grid), -1).tolist(), strict=True
        ):
            journal.row(HOST, [1e6 + at, start + at, *host_row])
            journal.row(GPU, [1e6 + at + 2e-4, start + at + 2e-4, *gpu_row])
    write_slow_streams(journal, start, times[times % 10 == 0], gpus, random)
    journal.event({"kind": "end", "complete": True})
    journal.close()
