"""A few real commands on simulated GPUs, through the real pipeline."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from multiprocessing import get_context
from typing import NamedTuple

from kempnerpulse.archive.intake.command import describe, profile
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sampler.gpu.feed import Source
from kempnerpulse.sampler.gpu.threads import GpuPlan
from kempnerpulse.sources.gpu.backend import ReaderConfig
from kempnerpulse.sources.gpu.simulated import SimulatedReader
from kempnerpulse.sources.gpu.terms import BackendKind

_WORK = """
import sys, time
from kempnerpulse import annotate
busy_share, mebibytes, seconds = map(float, sys.argv[1:])
annotate(phase="load")
held = b"x" * int(mebibytes * 2**20)
end, step = time.monotonic() + seconds, 0
while (began := time.monotonic()) < end:
    annotate(phase="train", step=(step := step + 1))
    while time.monotonic() < began + 0.1 * busy_share:
        pass
    time.sleep(0.1 * (1 - busy_share))
"""


class DemoJob(NamedTuple):
    id: str
    name: str
    account: str
    busy_share: float
    mebibytes: int
    seconds: float
    gpu_loads: tuple[float, ...]


JOBS = (
    DemoJob("1001", "train", "physics", 0.9, 180, 4, (0.93, 0.91, 0.88, 0.0)),
    DemoJob("1002", "fine-tune", "physics", 0.5, 90, 2, (0.64,)),
    DemoJob("1003", "align", "biology", 1.0, 220, 2, ()),
    DemoJob("1004", "notebook", "chemistry", 0.05, 20, 2, (0.04, 0.0)),
)


def run_demo_job(demo: DemoJob, settings: Settings) -> None:
    # A process of its own: profiling takes over the signals and the children.
    process = get_context("fork").Process(target=_profile, args=(demo, settings))
    process.start()
    process.join()
    if process.exitcode:
        raise KpulseError(f"The demo job {demo.name} failed; the cause is above.")


def _profile(demo: DemoJob, settings: Settings) -> None:
    command = [
        sys.executable,
        "-c",
        _WORK,
        *map(str, (demo.busy_share, demo.mebibytes, demo.seconds)),
    ]
    env = {
        "SLURM_CLUSTER_NAME": "demo",
        "SLURMD_NODENAME": "demo1",
        "SLURM_JOB_ACCOUNT": demo.account,
        "SLURM_CPUS_ON_NODE": "1",
        "SLURM_MEM_PER_NODE": "256",
    }
    job = describe(command, demo.id, env)
    job["name"], job["time_limit_seconds"] = demo.name, 10
    reader = SimulatedReader(demo.gpu_loads)
    source = Source.of("simulated", reader, ReaderConfig(BackendKind.REPLAY))
    plan = GpuPlan(reader.devices, [source])
    outcome = profile(
        command, job, settings, lambda m: print(m, file=sys.stderr), lambda: nullcontext(plan)
    )
    sys.exit(bool(outcome.exit_code or outcome.job_file is None))
