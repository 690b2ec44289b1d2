"""The sampler on simulated GPUs, beside a bare pynvml loop, nvitop and CodeCarbon.

The stand-in driver answers at once, except where it is told to cost what an H200's did.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from kempnerpulse.sampler.journal import EVENTS, GPU, HOST, JournalReader
from kempnerpulse.sampler.own_cgroups import SAMPLERS
from tests.support import eventually
from tests.support.fakes import FakeCgroup, fake_rapl
from tests.support.standin import DCGMI, EXPORTER, build_nvml, scenario

from .measure import (
    children,
    cpu_seconds,
    peak_mebibytes,
    proportional_mebibytes,
    verdict,
)
from .release import compiled_release

SECONDS = 30
CROWD = 64
PYTHON = [sys.executable, "-I", "-W", "ignore", "-c"]
OFFLINE = ["unshare", "--map-root-user", "--net"]  # CodeCarbon must have nobody to call.
# The real entry point, with /sys moved to a directory of files.
YOUNG_SAMPLER = "import sys; from kempnerpulse.sampler.main import main; main(sys.argv[3])"
# For its first 200 s a sampler reads the slow things more often. This one is as it is from then on.
SAMPLER = (
    f"from kempnerpulse.sampler import cadence; cadence._YOUNG_READINGS = 1e-9; {YOUNG_SAMPLER}"
)
AS_RELEASED = """
from kempnerpulse.sources.host import registry
registry.COLLECTORS, registry.SURVEYS = ("cpu", "memory", "rapl"), ()
"""
# The first release's, with its source put ahead of ours on the path.
RELEASED_SAMPLER = """
import sys; sys.path.insert(0, {source!r})
from kempnerpulse.sampler.lifecycle import main; main(sys.argv[3])
"""
BARE = """
import os, pynvml as n, time
n.nvmlInit()
gpus = [n.nvmlDeviceGetHandleByIndex(i) for i in range(n.nvmlDeviceGetCount())]
while True:
    for h in gpus:
        n.nvmlDeviceGetTotalEnergyConsumption(h), n.nvmlDeviceGetPowerUsage(h)
        n.nvmlDeviceGetTemperature(h, 0), n.nvmlDeviceGetClockInfo(h, 1)
        n.nvmlDeviceGetClockInfo(h, 2), n.nvmlDeviceGetCurrentClocksEventReasons(h)
        n.nvmlDeviceGetMemoryInfo(h), n.nvmlDeviceGetUtilizationRates(h)
    os.write(1, b"\\n")
    time.sleep(1)
"""
# Each peer prints a line per tick, so that its ticks are counted rather than assumed.
NVITOP = """
import os, time, nvitop, pynvml
# What the stand-in lacks answers at once, or nvitop would pay for an exception each time.
for call in '''
    ComputeMode CudaComputeCapability DecoderUtilization DisplayActive DisplayMode DriverModel
    EncoderUtilization FanSpeed GraphicsRunningProcesses_v3 MaxClockInfo PerformanceState
    PersistenceMode PowerManagementLimit TotalEccErrors
'''.split():
    pynvml._nvmlGetFunctionPointer_cache[f"nvmlDeviceGet{call}"] = lambda *_: 0
collector = nvitop.ResourceMetricCollector(nvitop.Device.all(), interval=1.0)
snapshots = collector.take_snapshots
collector.take_snapshots = lambda: (snapshots(), os.write(1, b"\\n"))[0]
collector.activate("job")
time.sleep(1e6)
"""
CODECARBON = """
import logging, os, time, codecarbon
logging.disable(logging.WARNING)
class Tracker(codecarbon.OfflineEmissionsTracker):
    def _do_measurements(self):
        super()._do_measurements()
        os.write(1, b"\\n")
Tracker(
    country_iso_code="USA", measure_power_secs=1, save_to_file=False, log_level="critical"
).start()
time.sleep(1e6)
"""


class Node(ExitStack):
    """A directory that stands in for a node, and the processes that run on it."""

    def __init__(self, driver_env=()):
        super().__init__()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.env = os.environ | dict(driver_env)
        self.pids, self._ticks = {}, {}
        (own_cgroup := self.root / "sys/fs/cgroup" / SAMPLERS.name).mkdir(parents=True)
        (own_cgroup / "cgroup.procs").touch()
        fake_rapl(self.root / "sys", {"intel-rapl:0": "package-0", "intel-rapl:0:0": "dram"})

    def simulate(self, gpus, costly=False):
        devices = [{"busy": 80, "watts": 500, "swing": 50, "costly": int(costly)}] * gpus
        (path := self.root / "scenario").write_text(scenario(*devices))
        self.env |= {"LD_LIBRARY_PATH": str(build_nvml(self.root)), "NVML_SCENARIO": str(path)}

    def start(self, command, env=(), **options):
        process = subprocess.Popen(command, env=self.env | dict(env), cwd=self.root, **options)
        self.callback(self.enter_context(process).terminate)
        return process

    def sampler(self, name, gpus, config="", code=SAMPLER, pids=()):
        run = self.root / f"{(job := len(self.pids) + 1)}.0"
        cgroup = FakeCgroup(self.root / "sys/fs/cgroup", f"system.slice/slurmstepd.scope/job_{job}")
        cgroup.write(cgroup_procs="".join(f"{pid}\n" for pid in pids))
        Path(f"{run}.start").touch()
        Path(f"{run}.toml").write_text(f'spool = "{self.root}"\n{config}')
        env = {"SLURM_JOB_ID": str(job), "SLURM_JOB_GPUS": ",".join(map(str, range(gpus)))}
        process = self.start([*PYTHON, code, run, f"{run}.toml", self.root / "sys"], env)
        self.pids[name], journal = process.pid, Path(f"{run}.journal")

        def ticks():
            streams = Counter(stream for stream, _ in frames(journal))
            return min(streams[HOST], streams[GPU]) if gpus else streams[HOST]

        self._settle(name, ticks)
        return process, journal

    def peer(self, name, code, prefix=()):
        with open(lines := self.root / f"{name}.ticks", "w") as file:
            self.pids[name] = self.start([*prefix, *PYTHON, code], stdout=file).pid
        self._settle(name, lambda: lines.stat().st_size)

    def costs(self):
        """Milliseconds of CPU per tick and peak MiB, by name. Whatever has no ticks has 1 Hz."""

        def meters():
            return {
                name: (cpu_seconds(pid), self._ticks.get(name, time.monotonic)())
                for name, pid in self.pids.items()
            }

        time.sleep(3)
        before = meters()
        time.sleep(SECONDS)
        return {
            name: (
                1000 * (cpu - before[name][0]) / (ticks - before[name][1]),
                peak_mebibytes(self.pids[name]),
            )
            for name, (cpu, ticks) in meters().items()
        }

    def _settle(self, name, ticks):
        self._ticks[name] = ticks
        eventually(ticks)  # This also puts them out of step, or each would warm the next's caches.


def frames(journal):
    if not journal.exists():
        return []
    with open(journal, "rb") as file:
        return list(JournalReader(file))


def events(journal, kind):
    found = (json.loads(payload) for stream, payload in frames(journal) if stream == EVENTS)
    return [event for event in found if event["kind"] == kind]


def beside_peers():
    with Node() as node:
        node.simulate(4)
        node.sampler("kpulse", 4)
        node.sampler("young", 4, code=YOUNG_SAMPLER)
        node.sampler("fewer", 4, code=AS_RELEASED + SAMPLER)
        node.peer("bare loop", BARE)
        if find_spec("nvitop"):
            node.peer("nvitop", NVITOP)
        if find_spec("codecarbon") and subprocess.run([*OFFLINE, "true"]).returncode == 0:
            node.peer("CodeCarbon", CODECARBON, OFFLINE)
        costs = node.costs()
    ms, mib = costs.pop("kpulse")
    print(f"1 Hz on 4 GPUs\n  kpulse      {ms:5.2f} ms {mib:5.1f} MiB; {verdict(mib, 18, ' MiB')}")
    print(f"  In its first half minute: {costs['young'][0]:.2f} ms")
    for name, most in (("bare loop", None), ("nvitop", 0.5), ("CodeCarbon", None)):
        if name not in costs:
            print(f"  {name:11} skipped: not installed, or no network namespace to be had")
            continue
        their_ms, their_mib = costs[name]
        ratio = f"kpulse takes {ms / their_ms:.2f} × its CPU"
        target = f"; {verdict(ms / their_ms, most)}" if most else ""
        print(f"  {name:11} {their_ms:5.2f} ms {their_mib:5.1f} MiB; {ratio}{target}")
    if "nvitop" in costs:
        ratio = (fewer_ms := costs["fewer"][0]) / costs["nvitop"][0]
        print(
            f"  With the first release's collectors: {fewer_ms:.2f} ms, {ratio:.2f} × nvitop's; "
            f"{verdict(ratio, 0.25)}"
        )


def beside_the_release(costly):
    """Three of each, started in turn, since a process's place among the others sways its cost."""
    with Node() as node:
        node.simulate(4, costly)
        released = RELEASED_SAMPLER.format(source=compiled_release(node.root / "release"))
        for number in range(3):
            node.sampler(("now", number), 4)
            node.sampler(("release", number), 4, code=released)
            node.sampler(("fewer", number), 4, code=AS_RELEASED + SAMPLER)
        costs = node.costs()
    (ms, mib), (their_ms, their_mib), (fewer_ms, _) = (
        np.median([costs[which, number] for number in range(3)], axis=0)
        for which in ("now", "release", "fewer")
    )
    print(
        f"Beside the first release, {'at the costs of an H200' if costly else 'with no costs'}: "
        f"{ms:.2f} ms against {their_ms:.2f}, {ms / their_ms:.2f} ×"
        + (f"; {verdict(ms / their_ms, 0.5)}" if costly else "")
    )
    print(f"  {mib:.1f} MiB against {their_mib:.1f}")
    ratio = fewer_ms / their_ms
    print(f"  With only its collectors: {fewer_ms:.2f} ms, {ratio:.2f} ×; {verdict(ratio, 1)}")


def other_sources():
    with Node() as node:
        node.simulate(4)
        uuids = [f"GPU-{index}" for index in range(4)]
        exporter = node.start([sys.executable, EXPORTER, *uuids], stdout=subprocess.PIPE)
        url = f"http://127.0.0.1:{int(exporter.stdout.readline())}/metrics"
        node.sampler("NVML", 4)
        _, scraped = node.sampler("the exporter", 4, f'[gpu]\nexporter_url = "{url}"')
        process, relayed = node.sampler("DCGM", 4, f'[gpu]\ndcgm = true\ndcgmi = "{DCGMI}"')
        (node.pids["relay"],) = eventually(lambda: children(process.pid))
        costs = node.costs()
    assert not events(scraped, "gap") + events(relayed, "gap"), "a source failed"
    ms, mib = costs["NVML"]
    print(f"Beyond NVML alone ({ms:.2f} ms, {mib:.1f} MiB), without NVIDIA's own processes")
    for name in ("the exporter", "DCGM"):
        print(f"  {name:13} {costs[name][0] - ms:+5.2f} ms {costs[name][1] - mib:+5.1f} MiB")
    print("  DCGM's relay  {:+5.2f} ms {:+5.1f} MiB, once for the node".format(*costs["relay"]))


def highest_rate():
    with Node() as node:
        node.simulate(8)
        _, journal = node.sampler("kpulse", 8, "[sampler]\ninterval_seconds = 0.1")
        before, began = len([s for s, _ in frames(journal) if s == GPU]), time.monotonic()
        ms, _ = node.costs()["kpulse"]
        rows = len([s for s, _ in frames(journal) if s == GPU]) - before
        due = int(10 * (time.monotonic() - began))
    missed = 100 * max(0, due - rows) / due
    print(f"10 Hz on 8 GPUs: {ms:.2f} ms, {missed:.1f}% of {due} missed; {verdict(missed, 1, '%')}")


def crowd():
    with Node() as node:
        node.simulate(4)
        for number in range(CROWD):
            node.sampler(number, 4)
        time.sleep(5)
        mib = sum(map(proportional_mebibytes, node.pids.values())) / CROWD
    print(f"{CROWD} samplers: {mib:.1f} MiB each in PSS; {verdict(mib, 10, ' MiB')}")


def main():
    print("Simulated GPUs; CPU per tick, and resident memory")
    beside_peers()
    beside_the_release(costly=True)
    beside_the_release(costly=False)
    other_sources()
    highest_rate()
    crowd()
