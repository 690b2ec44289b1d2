"""The test cluster, set up so that a job of fifteen seconds is judged like one of an hour."""

import os
import shutil
from typing import NamedTuple

from tests.support.cluster.lab import NODES
from tests.support.standin import DRIVEN_GPU

from .program import DIRECTORY

# Only durations and sizes are scaled. Every share is the default.
SETTINGS = """\
[sampler]
interval_seconds = 0.2
overhead_budget_fraction = 0.2

[findings]
min_runtime_seconds = 5
idle_seconds = 3
hang_seconds = 6
excess_time_seconds = 600
excess_memory_gib = 0.25
"""
_DATA_MEBIBYTES = 400


class Run(NamedTuple):
    report: dict
    seconds: float | None  # None if the script was killed.
    output: str


class Site:
    """Runs programs, one at a time, since both nodes have the same real cores."""

    def __init__(self, lab):
        self._lab = lab
        self._runs = 0
        lab.configure(SETTINGS)
        for node in NODES:
            lab.set_gpus(node, *({"uuid": f"GPU-{node}-{at}", "driven": 1} for at in range(4)))
            for minor in range(4):
                (work := lab.root / node / f"nvml.scenario.{minor}").touch()
                work.chmod(0o666)
        shutil.copytree(DIRECTORY, lab.work / "programs")
        shutil.copy(DRIVEN_GPU, lab.work / "programs")
        with open(lab.work / "data", "wb") as data:
            for _ in range(_DATA_MEBIBYTES):
                data.write(os.urandom(2**20))
            os.fsync(data.fileno())

    def run(self, program):
        """Submit it from a directory of its own, and wait for its report."""
        lab = self._lab
        self._runs += 1
        (directory := lab.work / f"run-{self._runs}").mkdir()
        directory.chmod(0o777)
        (directory / "job.sh").write_text(program.script())
        # Pages that are cached already would count as another job's.
        with open(lab.work / "data", "rb") as data:
            os.posix_fadvise(data.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        submit = f"sbatch --parsable --job-name={program.name} --output=output job.sh"
        path = lab.work / "programs" / f"{program.name}.py"
        job = lab.sh(f"cd {directory}; PROGRAM={path} {submit}", "ada").strip()
        report = lab.report(job)
        began, *ended = map(float, (directory / "times").read_text().split())
        return Run(report, ended[0] - began if ended else None, (directory / "output").read_text())
