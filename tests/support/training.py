"""A simulated training run with something to see: phases, checkpoints and a GPU that lags."""

import bisect
import random
import tempfile
from pathlib import Path

from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import load_settings
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.reports.find import find_reports
from kempnerpulse.summary.node import NodeFacts

from .runs import GIB, a_job, write_journal

STEP_SECONDS = 10

# Each phase's start, as a share of the run, and how busy it keeps the GPUs.
PHASES = [
    (0.0, "load data", 0.0),
    (0.14, "train", 0.96),
    (0.48, "checkpoint", 0.03),
    (0.51, "train", 0.96),
    (0.85, "checkpoint", 0.03),
    (0.88, "evaluate", 0.58),
]


def training_run(store, seconds, nodes=1, gpus_per_node=4, phase_names=None, **facts):
    """Its job file. The first node has the GPU that lags; the others are all alike."""
    names = [f"gpu{number:02d}" for number in range(1, nodes + 1)]
    held = {"nodes": names, "cpus": 32 * nodes, "memory_bytes": 256 * GIB * nodes}
    held |= {"name": "train-7b", "partition": "gpu", "time_limit_seconds": 1.5 * seconds}
    job = a_job("48213", seconds=seconds, **held | facts)
    events = list(_events(seconds, phase_names or {}))
    with tempfile.TemporaryDirectory() as scratch:
        for at, name in enumerate(names):
            if at < 2:
                journal = Path(scratch, f"{name}.journal")
                paces = [0.55 if (at, index) == (0, 2) else 1 for index in range(gpus_per_node)]
                write_journal(journal, job, events=events, **_readings(seconds, paces))
            node = NodeFacts(name, job["start_unix_seconds"], job["end_unix_seconds"], 32)
            with open(journal, "rb") as file:
                seal(file, job, node, Path(scratch, name))
        parts = Parts([Path(scratch, name) for name in names])
        return parts.publish(job, Store(store), private=False)


def _events(seconds, phase_names):
    yield {"kind": "steps", "at": 1000, "started": ["batch", "extern", "0"], "ended": []}
    yield {"kind": "steps", "at": 1000 + PHASES[-1][0] * seconds, "started": ["1"], "ended": ["0"]}
    trained = 0
    ends = [share for share, _, _ in PHASES[1:]] + [1]
    for (start, phase, _), end in zip(PHASES, ends, strict=True):
        state = {"phase": phase_names.get(phase, phase), "iteration": None, "request_id": None}
        for share in (start, end):
            trained += round((share - start) * seconds / 4) * (phase == "train")
            counts = {"step": trained, "steps": trained, "tokens": 131_072 * trained}
            yield {"kind": "annotation", "at": 1000 + share * seconds, **state, **counts}


def _readings(seconds, paces):
    noise, starts = random.Random(1), [share * seconds for share, _, _ in PHASES]
    cpu_seconds = 0.0

    def level(t):
        return PHASES[bisect.bisect(starts, t) - 1][2]

    def host(t):
        nonlocal cpu_seconds
        cores = (4 + 21 * level(t)) * noise.uniform(0.93, 1.07)
        cpu_seconds = t and cpu_seconds + STEP_SECONDS * cores
        memory = 4 + 34 * min(1, t / starts[1]) + 11 * (level(t) == 0.03) + noise.random()
        used = {"cpu_seconds": cpu_seconds, "memory_bytes": memory * GIB}
        return used | {"kernel_peak_bytes": 52 * GIB}

    def gpu(pace):
        def read(t):
            busy = min(1, level(t) * pace * noise.uniform(0.95, 1.04))
            return {
                fields.BUSY.name: busy,
                fields.SM.name: 0.78 * busy,
                fields.TENSOR.name: 0.46 * busy,
                fields.DRAM.name: 0.35 * busy,
                fields.POWER.name: 75 + 560 * busy + noise.uniform(-6, 6),
                fields.MEMORY_USED.name: 500
                + 61_000 * (t >= starts[1])
                - 30_000 * (t >= starts[5]),
                fields.MEMORY_TOTAL.name: 81_559,
            }

        return read

    return {"host": host, "gpus": list(map(gpu, paces)), "step": STEP_SECONDS}


def full_report(path):
    (report,) = find_reports(str(path), load_settings(), print)
    return report
