"""The sampler beside a job of 2,000 processes, and beside a read of /proc that hangs.

Three samplers run at once, each for a job of one CPU at 1 Hz, with plain files as their cgroups.
"""

import os
import struct
import subprocess
import time

import numpy as np

from kempnerpulse.core.config import SamplerSettings
from kempnerpulse.core.metrics.processes import TASKS_STREAM
from kempnerpulse.sampler.journal import HOST

from .measure import cpu_seconds, peak_mebibytes, verdict
from .sampler import SAMPLER, Node, events, frames

SECONDS = 60
CROWD = 2000
# No file of /proc can be made to hang at will, so a pipe without a writer stands in for one.
HUNG = f"""
import kempnerpulse.sources.host.procfs as procfs
text_of = procfs.text_of
procfs.text_of = lambda path: text_of("pipe" if path.endswith("/io") else path)
{SAMPLER}
"""


def times(journal, stream, since):
    stamps = (struct.unpack_from("<d", row)[0] for one, row in frames(journal) if one == stream)
    return np.array([stamp for stamp in stamps if stamp >= since])


def main():
    with Node() as node:
        os.mkfifo(node.root / "pipe")
        pids = [node.start(["sleep", "600"], stdin=subprocess.DEVNULL).pid for _ in range(CROWD)]
        cases = {
            "2 processes": node.sampler("few", 0, pids=pids[:2]),
            f"{CROWD:,} processes": node.sampler("many", 0, pids=pids),
            "a hung read": node.sampler("hung", 0, code=HUNG, pids=pids[:2]),
        }
        time.sleep(5)
        began = time.monotonic()
        before = {name: cpu_seconds(process.pid) for name, (process, _) in cases.items()}
        time.sleep(SECONDS)
        seconds = time.monotonic() - began
        budget_percent = 100 * SamplerSettings().overhead_budget_fraction
        for name, (process, journal) in cases.items():
            percent = 100 * (cpu_seconds(process.pid) - before[name]) / seconds
            mebibytes = peak_mebibytes(process.pid)
            ticks = times(journal, HOST, began)
            surveys = len(times(journal, TASKS_STREAM.number, began))
            process.terminate()
            process.wait()
            gaps = [gap["source"] for gap in events(journal, "gap")]
            missed = events(journal, "sampler")[-1]["missed_ticks"]
            print(f"{name}: {surveys} surveys, {mebibytes:.1f} MiB, gaps in {gaps or 'nothing'}")
            print(f"  {percent:.2f}% of a CPU; {verdict(percent, budget_percent, '%')}")
            print(f"  {len(ticks)} ticks, at most {np.diff(ticks).max():.3f} s apart")
            print(f"  {missed} missed; {verdict(missed, 0)}")
