"""`make test-gpu`: real training on the first NVIDIA GPU, checked against nvidia-smi.

It needs no network, and nothing but kpulse's own dependencies beside a Python that has PyTorch.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np

from kempnerpulse import open_job
from kempnerpulse.admin.calibration.costs import measure
from kempnerpulse.sources.gpu.registry import find_gpus, load_vendors

from .node import KPULSE, HookedNode, PlainNode, why_no_hooks

# Each program, with the finding that must come first.
PROGRAMS = {"healthy": None, "slow_loader": "data-starved", "spinning_hang": "hang"}
MOST_ENERGY_ERROR = 0.02
# Minutes stand for hours here, and the CPUs and memory were not chosen to fit.
CONFIG = """store = "{root}/store"
spool = "{root}/spool"
[findings]
min_runtime_seconds = {third}
idle_seconds = {third}
hang_seconds = {third}
low_cpu_fraction = 0
excess_memory_fraction = 0
"""


@contextmanager
def power_log(path, uuid):
    """Have nvidia-smi write the board's power to a file, ten times a second."""
    query = f"--id={uuid}", "--query-gpu=timestamp,power.draw", "--format=csv,noheader,nounits"
    command = "stdbuf", "-oL", "nvidia-smi", *query, "--loop-ms=100"
    with path.open("w") as file, subprocess.Popen(command, stdout=file) as logger:
        try:
            yield
        finally:
            logger.terminate()


def logged_joules(path, first, last):
    rows = [line.split(", ") for line in path.read_text().splitlines()[:-1]]
    seconds = [datetime.strptime(row[0], "%Y/%m/%d %H:%M:%S.%f").timestamp() for row in rows]
    watts = np.interp(np.linspace(first, last, 10_000), seconds, [float(row[1]) for row in rows])
    return watts.mean() * (last - first)


def sealed_file(store, job_id):
    deadline = time.monotonic() + 90
    while not (found := list(store.glob(f"jobs/*/*/{job_id}@*.h5"))):
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: job {job_id} has no job file after 90 s.")
        time.sleep(0.2)
    return found[0]


def check(name, path, config, log, device):
    """Print a job's report, and return what is wrong with it."""
    subprocess.run([*KPULSE, "report", path, "--config", config], check=True)
    as_json = [*KPULSE, "report", path, "--config", config, "--format", "json"]
    (report,) = json.loads(subprocess.check_output(as_json))
    if [gpu["uuid"] for gpu in report["gpus"]] != [device.uuid]:
        return [f"{name}: its GPU was not sampled: {report['coverage']['gaps']}"]
    with open_job(path) as job:
        clock = job.gpu_arrays(job.nodes[0])["record_timestamp_wallclock_unix_seconds"]
    ours, theirs = report["gpus"][0]["energy_joules"], logged_joules(log, clock[0], clock[-1])
    print(f"\n{name}: {ours:,.0f} J, and {theirs:,.0f} J by nvidia-smi: {ours / theirs - 1:+.2%}\n")
    first = next((finding["id"] for finding in report["findings"]), None)
    wrong = {
        f"its first finding is {first}, not {PROGRAMS[name]}": first != PROGRAMS[name],
        "its energy differs from nvidia-smi's": abs(ours / theirs - 1) > MOST_ENERGY_ERROR,
        f"its samples have gaps: {report['coverage']['gaps']}": report["coverage"]["gaps"],
    }
    return [f"{name}: {cause}" for cause, holds in wrong.items() if holds]


def time_driver():
    """Print what each of the driver's calls costs, and return the first GPU."""
    with find_gpus(load_vendors()) as gpus:
        if gpus is None or gpus.vendor.name != "nvidia" or not shutil.which("nvidia-smi"):
            sys.exit("This needs an NVIDIA GPU and nvidia-smi.")
        device = gpus.devices[0]
        probes = measure(gpus._replace(devices=[device]), ticks=30)
    print(f"{device.model}, driver {probes['gpu_driver']}; medians in ms")
    for one in probes["collectors"]:
        wall, cpu = 1000 * one["wall_seconds"], 1000 * one["cpu_seconds"]
        print(f"  {one['name']:44} wall {wall:6.2f}  CPU {cpu:6.2f}", flush=True)
    return device


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="python3", help="One that has PyTorch.")
    parser.add_argument("--seconds", type=float, default=90, help="Of each job.")
    parser.add_argument("--keep", type=Path, help="A directory for the job files.")
    parser.add_argument("--without-hooks", action="store_true", help="Use `kpulse run` instead.")
    options = parser.parse_args()
    signal.signal(signal.SIGIO, lambda *_: None)  # Timing the collectors watches our own cgroup.
    device = time_driver()
    if cause := "as asked" if options.without_hooks else why_no_hooks():
        print(f"The hooks are NOT tested, and `kpulse run` stands in: {cause}.", flush=True)
    cpus = sorted(os.sched_getaffinity(0))[:4]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": device.uuid}
    wrong = []
    with tempfile.TemporaryDirectory(prefix="kpulse-gpu-") as scratch:
        root = Path(scratch)
        (config := root / "config.toml").write_text(
            CONFIG.format(root=root, third=options.seconds / 3)
        )
        with (PlainNode if cause else HookedNode)(root, config, device, cpus) as node:
            for job_id, name in enumerate(PROGRAMS, 67_000_001):
                program = Path(__file__).with_name("programs.py"), name, str(options.seconds)
                with power_log(root / "power.csv", device.uuid):
                    node.run(job_id, [options.python, *program], env)
                    path = sealed_file(root / "store", job_id)
                wrong += check(name, path, config, root / "power.csv", device)
                if options.keep:
                    options.keep.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, options.keep / f"{name}.h5")
    label = "SIMULATED: " * device.simulated
    print(*(f"FAILED {one}" for one in wrong), sep="\n")
    print(f"{label}{len(wrong)} checks failed, {'without' if cause else 'through'} the hooks.")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
