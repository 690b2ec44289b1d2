"""The demo's jobs: a few real commands on simulated GPUs, through the real pipeline."""

from __future__ import annotations

import sys
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

from kempnerpulse.archive.intake.command import describe, profile
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sources.gpu.simulated import Simulator

_WORK = """
import sys, time
from kempnerpulse import annotate
busy_share, mebibytes, seconds = map(float, sys.argv[1:])
annotate(phase="load")
held = b"x" * int(mebibytes * 2**20)
end = time.monotonic() + seconds
step = 0
while (began := time.monotonic()) < end:
    step += 1
    annotate(phase="train", step=step)
    while time.monotonic() < began + 0.1 * busy_share:
        pass
    time.sleep(0.1 * (1 - busy_share))
"""


class DemoJob(NamedTuple):
    """One job of the demo: who runs it, and what it does."""

    id: str
    name: str
    account: str
    busy_share: float  # Of its one CPU.
    mebibytes: int
    seconds: float
    gpu_loads: tuple[float, ...]  # One for each simulated GPU.


JOBS = (
    DemoJob("1001", "train", "physics", 0.9, 180, 4, (0.93, 0.91, 0.88, 0.0)),
    DemoJob("1002", "fine-tune", "physics", 0.5, 90, 2, (0.64,)),
    DemoJob("1003", "align", "biology", 1.0, 220, 2, ()),
    DemoJob("1004", "notebook", "chemistry", 0.05, 20, 2, (0.04, 0.0)),
)


def run_demo_job(demo: DemoJob, settings: Settings) -> None:
    """Run and profile one job, in a process of its own: profiling takes over the signals."""
    process = get_context("fork").Process(target=_profile, args=(demo, settings))
    process.start()
    process.join()
    if process.exitcode:
        raise KpulseError(f"The demo job {demo.name} failed; the cause is above.")


def _profile(demo: DemoJob, settings: Settings) -> None:
    arguments = demo.busy_share, demo.mebibytes, demo.seconds
    command = [sys.executable, "-c", _WORK, *map(str, arguments)]
    env = {
        "SLURM_CLUSTER_NAME": "demo",
        "SLURMD_NODENAME": "demo1",
        "SLURM_JOB_ACCOUNT": demo.account,
        "SLURM_CPUS_ON_NODE": "1",
        "SLURM_MEM_PER_NODE": "256",
    }
    job = describe(command, demo.id, env)
    job["name"] = demo.name
    job["time_limit_seconds"] = 10
    log = partial(print, file=sys.stderr)
    outcome = profile(command, job, settings, log, [Simulator(demo.gpu_loads)])
    sys.exit(1 if outcome.exit_code or outcome.job_file is None else 0)
