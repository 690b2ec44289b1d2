"""`kpulse report` beside reportseff on a real Slurm, for a long job and a short one; annotate()."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT
from tests.support.runs import store_run
from tests.support.scenarios import gpu, gpu_job

from .arrays import ADVISED, fill
from .cluster import cluster
from .measure import verdict
from .release import compiled_release

ROUNDS = 15
# Timed inside the cluster's namespaces, so that entering them is not counted.
RACE = """
import statistics, subprocess, sys, time
rounds, commands = int(sys.argv[1]), [command.split() for command in sys.argv[2:]]
times = [[] for _ in commands]
for _ in range(rounds + 1):
    for command, taken in zip(commands, times):
        began = time.perf_counter()
        assert subprocess.check_output(command)
        taken.append(time.perf_counter() - began)
print(*(statistics.median(taken[1:]) for taken in times))
"""
CALLS = """
import timeit
from kempnerpulse import annotate
call = "annotate(phase='train', step=7, tokens=512)"
print(timeit.timeit(call, globals=globals(), number=1_000_000))
"""


def by_length(scratch):
    paths = []
    for job_id, seconds in (("1", 60), ("2", 86400)):
        facts = {"job_id": job_id, "seconds": seconds, "time_limit_seconds": seconds + 60}
        facts |= {"uid": os.getuid()}  # Of another user's old job, Slurm is asked about the id.
        job, samples = gpu_job(*[gpu()] * 4, facts=facts)
        store_run(scratch, job, **samples)
        paths.append(f"{sys.executable} -m kempnerpulse report --store {scratch} {job_id}")
    race = [sys.executable, "-c", RACE, str(ROUNDS), *paths]
    short, long = map(float, subprocess.check_output(race).split())
    print(
        f"1 minute {short:.3f} s, 24 hours {long:.3f} s: {long / short:.2f} ×; "
        f"{verdict(long / short, 1.2)}"
    )


def beside_the_release(scratch):
    """The same job file, read by the same Python."""
    commands = []
    for name, source, entry in (
        ("now", str(ROOT), "__main__"),
        ("release", compiled_release(scratch / "release"), "cli"),
    ):
        (script := scratch / f"{name}.py").write_text(
            f"import sys; sys.path.insert(0, {source!r})\n"
            f"from kempnerpulse.{entry} import main; main()"
        )
        commands.append(f"{sys.executable} {script} report --store {scratch} 2")
    race = [sys.executable, "-c", RACE, str(3 * ROUNDS), *commands]
    ours, theirs = map(float, subprocess.check_output(race).split())
    print(
        f"Beside the first release: {ours:.3f} s against {theirs:.3f} s: {ours / theirs:.2f} ×; "
        f"{verdict(ours / theirs, 1)}"
    )


def beside_reportseff():
    with cluster() as lab:
        if lab is None:
            return
        job = lab.submit("sleep 3", "--gres=gpu:2")
        lab.settle()
        (lab.work / "race.py").write_text(RACE)
        (lab.work / "peer.py").write_text("from reportseff.console import main\nmain()\n")
        commands = f"'python -m kempnerpulse report {job}' 'python peer.py {job}'"
        fill(store := lab.root / "large-store", lab.root / "first")
        commands += f" 'python -m kempnerpulse report {ADVISED} --store {store}'"
        race = lab.sh(f"python race.py {ROUNDS} {commands}", "ada")
        ours, theirs, advised = map(float, race.split())
    print(
        f"With a block, among 30,000 jobs: {advised:.3f} s, {advised / theirs:.2f} × reportseff's; "
        f"{verdict(advised / theirs, 1)}"
    )
    print(
        f"kpulse {ours:.3f} s, reportseff {theirs:.3f} s: {ours / theirs:.2f} ×; "
        f"{verdict(ours / theirs, 1)}"
    )


def annotations(scratch):
    call = [sys.executable, "-c", CALLS]
    run = [sys.executable, "-m", "kempnerpulse", "run", "--quiet", "--store", scratch, "--", *call]
    inside, outside = (float(subprocess.check_output(command)) for command in (run, call))
    print(f"annotate(): {inside:.2f} µs a call in a profiled job, {outside:.2f} µs outside")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        by_length(Path(scratch))
        beside_the_release(Path(scratch))
        annotations(scratch)
    beside_reportseff()
