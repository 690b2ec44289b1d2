"""The sampler at 1 Hz on 4 simulated GPUs, beside a bare pynvml loop.

The stand-in driver answers at once: `driver` measures what a real one adds.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from kempnerpulse.sampler.journal import GPU, HOST, JournalReader
from tests.fakes import FakeCgroup, fake_rapl
from tests.standin import build_nvml, scenario

from .measure import cpu_seconds, peak_mebibytes, verdict

SECONDS = 30
# The real entry point, with /sys moved to a directory of files.
SAMPLER = "import sys; from kempnerpulse.sampler.lifecycle import main; main(sys.argv[3])"
BARE = """
import pynvml as n, time
n.nvmlInit()
gpus = [n.nvmlDeviceGetHandleByIndex(i) for i in range(n.nvmlDeviceGetCount())]
while True:
    for h in gpus:
        n.nvmlDeviceGetTotalEnergyConsumption(h), n.nvmlDeviceGetPowerUsage(h)
        n.nvmlDeviceGetTemperature(h, 0), n.nvmlDeviceGetClockInfo(h, 1)
        n.nvmlDeviceGetClockInfo(h, 2), n.nvmlDeviceGetCurrentClocksEventReasons(h)
        n.nvmlDeviceGetMemoryInfo(h), n.nvmlDeviceGetUtilizationRates(h)
    time.sleep(1)
"""


def measure(root, driver_env, gpus):
    """Milliseconds per tick and peak MiB: the sampler's, then the bare loop's."""
    FakeCgroup(root / "sys/fs/cgroup", "system.slice/slurmstepd.scope/job_1").write()
    fake_rapl(root / "sys", {"intel-rapl:0": "package-0", "intel-rapl:0:0": "dram"})
    (root / "1.0.start").touch()
    (root / "config.toml").touch()
    env = os.environ | driver_env | {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": gpus}
    python = [sys.executable, "-I", "-W", "ignore", "-c"]
    commands = [[SAMPLER, root / "1.0", root / "config.toml", root / "sys"], [BARE]]
    with ExitStack() as stack:
        processes = []
        for command in commands:
            processes.append(stack.enter_context(subprocess.Popen(python + command, env=env)))
            stack.callback(processes[-1].terminate)
            time.sleep(0.4)  # Out of step, or each would warm the caches for the other.
        time.sleep(2)
        before = [cpu_seconds(process.pid) for process in processes]
        time.sleep(SECONDS)
        costs = [
            ((cpu_seconds(process.pid) - start) / SECONDS * 1000, peak_mebibytes(process.pid))
            for process, start in zip(processes, before, strict=True)
        ]
    with open(root / "1.0.journal", "rb") as journal:
        streams = [stream for stream, _ in JournalReader(journal)]
    assert min(streams.count(HOST), streams.count(GPU)) >= SECONDS, "the sampler missed ticks"
    return costs


def main():
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "scenario").write_text(scenario(*[{"busy": 80, "watts": 500, "swing": 50}] * 4))
        env = {"LD_LIBRARY_PATH": str(build_nvml(root)), "NVML_SCENARIO": str(root / "scenario")}
        (ms, mib), (bare_ms, bare_mib) = measure(root, env, "0,1,2,3")
    print(f"CPU per tick  {ms:.2f} ms, {ms / bare_ms:.1f} × the loop; {verdict(ms, 1, ' ms')}")
    print(
        f"Resident      {mib:.1f} MiB, {mib / bare_mib:.2f} × the loop; {verdict(mib, 20, ' MiB')}"
    )
