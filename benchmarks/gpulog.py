"""Importing a simulated nvidia-smi log of 8 GPUs, and one ten times as long."""

import random
import sys
import tempfile
import time
from pathlib import Path

from .measure import run_measured, speed_verdict, verdict
from .release import released_kpulse


def write_log(path, ticks):
    noise = random.Random(1)
    with open(path, "w") as log:
        print("timestamp, index, utilization.gpu [%], memory.used [MiB], power.draw [W]", file=log)
        for tick in range(ticks):
            stamp = time.strftime("%Y/%m/%d %T", time.gmtime(1772323200 + tick))
            for gpu in range(8):
                readings = f"{noise.randrange(101)} %, 61234 MiB, {noise.uniform(70, 700):.2f} W"
                print(f"{stamp}.{gpu:03d}, {gpu}, {readings}", file=log)


def main():
    costs = []
    with tempfile.TemporaryDirectory() as scratch:
        for ticks in (10_000, 100_000):
            write_log(log := Path(scratch, "log.csv"), ticks)
            command = "import", "gpu", log, "--job-id", str(ticks), "--store", scratch
            costs.append(run_measured(sys.executable, "-m", "kempnerpulse", *command))
            print(f"{8 * ticks:>9,} rows  {costs[-1][0]:5.1f} s  {costs[-1][1]:4.0f} MiB")
        released = released_kpulse(Path(scratch, "release"))
        theirs, _ = run_measured(*released, *command[:-1], Path(scratch, "release"))
    print(f"The first release takes {theirs:.1f} s: {speed_verdict(costs[-1][0], theirs, 10)}")
    slower, larger = (big / small for small, big in zip(*costs, strict=True))
    print(f"Time    {slower:.1f} ×; {verdict(slower, 11, ' ×')}")
    print(f"Memory  {larger:.2f} ×; {verdict(larger, 2, ' ×')}")
