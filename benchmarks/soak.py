"""Many jobs on the test cluster and, beside them, one sampler through many ticks.

    python -m benchmarks.soak [JOBS [TICKS]]

It needs what tests/cluster needs, and fails if anything is left or grows. GPUs are simulated.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

import h5py

from kempnerpulse.archive.store.paths import Store
from tests.support import eventually
from tests.support.cluster.lab import NODES
from tests.support.fakes import FakeCgroup
from tests.support.standin import build_nvml, scenario

from .cluster import cluster
from .measure import verdict

_FLAT_MEBIBYTES = 2
# The real entry point, with no pause between ticks, which says how it is at each tenth of them.
_SAMPLER = """
import itertools, os, sys, threading
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sampler import journal, main
from kempnerpulse.sampler.gpu import plan
ticks, count, wait = int(sys.argv[4]), itertools.count(1), JobCgroup.wait
row, gpu_row = journal.Journal.row, threading.Semaphore(0)
def noted(self, stream, values):
    row(self, stream, values)
    if stream == journal.GPU:
        gpu_row.release()
def hurry(cgroup, seconds):
    heard, tick = wait(cgroup, 0 if cgroup.found else seconds), next(count)
    if tick % 10 == 0:  # The GPU's thread gets at least every tenth.
        gpu_row.acquire(timeout=0.1)
    if tick % (ticks // 10) == 0:
        pages = int(open("/proc/self/statm").read().split()[1])
        print(pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd")), flush=True)
    cgroup.ended |= tick >= ticks
    return heard
JobCgroup.wait, journal.Journal.row, plan._SHORTEST_PAUSE_SECONDS = hurry, noted, 1e-5
main.main(sys.argv[3])
"""


def flat(name, readings):
    """Of (resident bytes, descriptors) over time. The first quarter is for warming up."""
    quarter = max(1, len(readings) // 4)
    early, late = (
        [median(column) for column in zip(*part, strict=True)]
        for part in (readings[quarter : 2 * quarter], readings[-quarter:])
    )
    growth = (late[0] - early[0]) / 2**20
    print(
        f"{name}: {early[0] / 2**20:.1f} MiB, then {growth:+.1f} MiB; "
        f"{verdict(growth, _FLAT_MEBIBYTES, ' MiB')}. Descriptors: {early[1]:g}, then {late[1]:g}"
    )
    assert growth <= _FLAT_MEBIBYTES
    assert late[1] <= early[1] + 2  # A reading may catch a file in use.


def soak_sampler(root, driver, ticks):
    FakeCgroup(root / "sys/fs/cgroup", "system.slice/slurmstepd.scope/job_1").write()
    (root / "sys/fs/cgroup/kpulse-samplers").mkdir()
    (root / "sys/fs/cgroup/kpulse-samplers/cgroup.procs").touch()
    spool, store, config = root / "spool", root / "store", root / "config.toml"
    spool.mkdir()
    store.mkdir()
    (spool / "1.0.start").touch()
    (root / "scenario").write_text(scenario({"busy": 80, "watts": 500, "swing": 50}))
    config.write_text(f'spool = "{spool}"\nstore = "{store}"\n[sampler]\nlive_interval_seconds = 0')
    env = {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0", "SLURM_CONF": str(root / "no-slurm.conf")}
    env |= {"LD_LIBRARY_PATH": str(driver), "NVML_SCENARIO": str(root / "scenario")}
    private = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs /run; exec "$0" "$@"']
    python = [*private, sys.executable, "-I"]
    sampler = [*python, "-c", _SAMPLER, spool / "1.0", config, root / "sys", str(ticks)]
    lines = subprocess.check_output(sampler, env=env, text=True).splitlines()
    (spool / "1.0.end").touch()
    recover = [*python, "-m", "kempnerpulse", "recover", "--config", config]
    subprocess.run(recover, env=env, check=True, capture_output=True)
    with h5py.File(*Store(store).find("1")) as file:
        (node,) = file["nodes"].values()
        rows = [len(node[name]["record_timestamp_monotonic_seconds"]) for name in ("host", "gpu")]
    print(f"One sampler: {ticks:,} ticks; its file has {rows[0]:,} host and {rows[1]:,} GPU rows")
    assert rows[0] >= ticks
    assert not [*spool.glob("[0-9]*"), *spool.glob("tenants/*/*")]
    flat("The sampler", [tuple(map(int, line.split())) for line in lines])


def sealer_reading(lab):
    """Of n1's sealer: the largest process in its cgroup, beside the one that watches it."""
    readings = []
    with suppress(OSError):
        procs = lab._cgroups["n1"]["memory"] / "kpulse-sealer/cgroup.procs"
        for process in (Path("/proc", pid) for pid in procs.read_text().split()):
            if b"archive.sealer" in (process / "cmdline").read_bytes():
                pages = int((process / "statm").read_text().split()[1])
                readings.append(
                    (pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir(process / "fd")))
                )
    return max(readings) if len(readings) == 2 else None


def soak_jobs(lab, jobs):
    for node in NODES:
        lab.set_gpus(node, *[{"uuid": f"GPU-{node}-{i}", "busy": 50} for i in range(4)])
    lab.sh("scontrol update PartitionName=gpu OverSubscribe=FORCE:2")
    began, readings = time.monotonic(), []
    for first in range(0, jobs, 1000):
        lab.submit("true", f"--array=1-{min(1000, jobs - first)} --gres=gpu:1 -o /dev/null")
    while lab.sh("squeue -h -o %i"):
        time.sleep(1)
        readings += filter(None, [sealer_reading(lab)])
    eventually(lambda: not lab.spooled(), 600, lab.logs)
    eventually(lambda: not lab.sh("pgrep -f 'kempnerpulse[.]'", check=False), 30, lab.logs)
    files = len(list(lab.store.glob("jobs/*/*/*.h5")))
    left = [*lab.store.glob("meetings/*"), *lab.store.rglob("*.tmp")]
    left += [*lab.root.glob("n?/kpulse/tenants/*/*"), *lab.sh("ls /run/kpulse").split()]
    seconds = time.monotonic() - began
    print(f"{jobs:,} jobs in {seconds:.0f} s: {files:,} files, {len(left)} things left behind")
    assert (files, left) == (jobs, [])
    assert lab.sh("sinfo -h -t drain,down -o %N").strip() == ""
    flat("The sealer", readings)


def main(jobs=1000, ticks=1_000_000):
    with tempfile.TemporaryDirectory() as scratch, cluster() as lab, ThreadPoolExecutor() as beside:
        if lab is None:
            sys.exit(1)
        (driver := Path(scratch, "driver")).mkdir()
        sampler = beside.submit(soak_sampler, Path(scratch), build_nvml(driver), ticks)
        soak_jobs(lab, jobs)
        sampler.result()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
