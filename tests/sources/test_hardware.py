"""Checks on a real NVIDIA GPU. They skip where there is none; the loaded ones need PyTorch."""

import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from kempnerpulse import open_job
from tests.support import kpulse

TRAIN = """
import time, torch
a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
end = time.monotonic() + 30
while time.monotonic() < end:
    (a @ a).sum().item()
"""


def smi(*fields, loop=()):
    query = f"--query-gpu={','.join(fields)}"
    return ["nvidia-smi", "--id=0", query, "--format=csv,noheader,nounits", *loop]


def ask_smi(*fields):
    return subprocess.check_output(smi(*fields), text=True).strip().split(", ")


def has_gpu():
    return (
        shutil.which("nvidia-smi")
        and subprocess.run(smi("uuid"), capture_output=True).returncode == 0
    )


pytestmark = pytest.mark.skipif(not has_gpu(), reason="no NVIDIA GPU")


@pytest.fixture(autouse=True)
def first_gpu(store, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ask_smi("uuid")[0])


def test_identity_and_limits_agree_with_nvidia_smi():
    kpulse("run", "--job-id", "1", "--", "sleep", "2")
    uuid, total, limit = ask_smi("uuid", "memory.total", "enforced.power.limit")
    with open_job(1) as job:
        records, report = list(job.records()), job.report()
    for record in records:
        record.validate()
    assert records[0].entity_gpu_uuid == uuid
    assert records[0].gpu_framebuffer_total_mebibytes == pytest.approx(float(total), abs=1)
    assert records[0].gpu_board_enforced_power_limit_watts == float(limit)
    assert (report["simulated"], report["coverage"]["gaps"]) == (False, [])


@pytest.mark.skipif(not find_spec("torch"), reason="no PyTorch")
def test_energy_and_activity_under_load_agree_with_nvidia_smi():
    command = smi("timestamp", "power.draw", "utilization.gpu", loop=["--loop-ms=100"])
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as logger:
        print(kpulse("run", "--job-id", "1", "--", sys.executable, "-c", TRAIN).stderr)
        logger.terminate()
        rows = [line.split(", ") for line in logger.stdout if line.endswith("\n")]
    stamps = np.array([row[0].replace("/", "-") for row in rows], "datetime64[ms]")
    seconds, (watts, busy) = stamps.astype(float) / 1000, np.array([r[1:] for r in rows], float).T
    with open_job(1) as job:
        (gpu,), (node,) = job.report()["gpus"], job.nodes
        clock = job.gpu_arrays(node)["record_timestamp_wallclock_unix_seconds"]
        processes = job.processes(node)
    grid = np.linspace(clock[0], clock[-1], 10_000)
    joules = np.interp(grid, seconds, watts).mean() * (clock[-1] - clock[0])
    busy_fraction = np.interp(grid, seconds, busy).mean() / 100
    print(f"kpulse {gpu['energy_joules']:.0f} J, {gpu['busy_fraction']:.1%} busy")
    print(f"nvidia-smi {joules:.0f} J, {busy_fraction:.1%} busy")
    assert gpu["energy_joules"] == pytest.approx(joules, rel=0.02)
    assert gpu["busy_fraction"] == pytest.approx(busy_fraction, abs=0.05)
    assert processes[0]["executable"].startswith("python")
    if float(ask_smi("compute_cap")[0]) >= 9:
        assert gpu["sm_fraction"] >= gpu["tensor_fraction"] > 0.5
