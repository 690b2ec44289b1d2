"""The prolog beside an empty script, and 200 instant jobs beside empty hooks, on a real Slurm."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import PRIVATE, eventually

from .cluster import cluster
from .measure import verdict

JOBS = 200
# The pauses let each sampler start, so that it does not compete with the next prolog.
PROLOGS = """
import os, statistics, sys, time
def run(script, job):
    began = time.perf_counter()
    os.waitpid(os.posix_spawn(script, [script], os.environ | {"SLURM_JOB_ID": str(job)}), 0)
    return time.perf_counter() - began
pairs = []
for job in range(1, 31):
    run("./empty", job)
    pairs.append((run("./empty", job), run("./prolog", job)))
    while not os.path.exists(f"spool/{job}.0.journal"):
        time.sleep(0.1)
    os.kill(int(open(f"spool/{job}.0.pid").read()), 15)
    time.sleep(0.3)
print(*map(statistics.median, zip(*pairs)))
"""
IMPORT = """
import os, statistics, sys
def run():
    child = os.posix_spawn(sys.executable, [sys.executable, "-I", "-c", "import pynvml"], {})
    return sum(os.wait4(child, 0)[2][:2])
print(statistics.median(run() for _ in range(21)))
"""


def prolog(scratch):
    (config := scratch / "config.toml").write_text(
        f'spool = "{scratch}/spool"\nstore = "{scratch}/store"\n'
    )
    setup = sys.executable, "-m", "kempnerpulse", "setup", "--prefix", scratch, "--config", config
    subprocess.run(setup, check=True, capture_output=True)
    (scratch / "empty").write_text("#!/bin/sh\n")
    (scratch / "empty").chmod(0o755)
    timing = [*PRIVATE, sys.executable, "-c", PROLOGS]
    empty, ours = map(
        float,
        subprocess.check_output(timing, cwd=scratch, env={"PATH": os.environ["PATH"]}).split(),
    )
    print(
        f"Prolog {ours * 1000:.1f} ms, an empty script {empty * 1000:.1f} ms: "
        f"{ours / empty:.1f} ×; "
        f"{verdict(ours / empty, 5)}"
    )


def burst(lab, jobs):
    """The makespan, and the CPU seconds of all that ran on the nodes."""

    def used():
        groups = (
            g for node in lab._cgroups.values() for names, g in node.items() if "cpuacct" in names
        )
        return sum(int((group / "cpuacct.usage").read_text()) for group in groups) / 1e9

    before, began = used(), time.monotonic()
    lab.submit("true", f"--array=1-{jobs} --gres=gpu:1 -o /dev/null")
    while lab.sh("squeue -h"):
        time.sleep(0.5)
    makespan = time.monotonic() - began
    lab.settle()
    eventually(lambda: not lab.sh("pgrep -f 'kempnerpulse[.]'", check=False))
    return makespan, used() - before


def instant_jobs(jobs=JOBS):
    with cluster() as lab:
        if lab is None:
            return
        with lab.without_hooks():
            empty_makespan, empty_seconds = burst(lab, jobs)
        makespan, seconds = burst(lab, jobs)
        assert len(list(lab.store.glob("jobs/*/*/*.h5"))) == jobs
        (lab.work / "floor.py").write_text(IMPORT)
        floor = float(lab.sh("python floor.py"))
    each = (seconds - empty_seconds) / jobs
    print(
        f"{jobs} instant jobs: {each * 1000:.0f} ms of CPU each, "
        f"beyond Slurm's {empty_seconds / jobs * 1000:.0f}"
    )
    print(
        f"  {each / floor:.1f} × importing pynvml ({floor * 1000:.0f} ms); "
        f"{verdict(each / floor, 3)}"
    )
    print(f"  Makespan {makespan:.0f} s, and {empty_makespan:.0f} s with empty hooks")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        prolog(Path(scratch))
    instant_jobs()
