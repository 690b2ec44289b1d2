"""What can be checked of the corpus without running it."""

import subprocess
import sys
from typing import get_args

from pytest import approx

from kempnerpulse.reports.finding_model import FindingId
from tests.support.standin import DRIVEN_GPU

from .program import Program, all_programs


def test_each_label_is_a_finding_and_a_third_are_healthy():
    labels = [program.planted for program in all_programs()]
    assert len(labels) >= 25
    assert set(labels) <= {None, *get_args(FindingId)}
    assert labels.count(None) / len(labels) == approx(1 / 3, abs=0.05)


def test_following_a_block_replaces_and_deletes_options():
    program = Program("a", None, ["--mem-per-cpu=1G", "--gres=gpu:2", "--time=5"], "true")
    block = {"lines": [{"option": "--gres=gpu:1"}], "remove": ["--mem-per-cpu"]}
    assert program.following(block).options == ["--time=5", "--gres=gpu:1"]


def test_a_program_drives_its_simulated_gpu(gpus, tmp_path, monkeypatch):
    gpus({"driven": 1, "watts": 0})
    (tmp_path / "scenario.0").touch()
    monkeypatch.setenv("PYTHONPATH", str(DRIVEN_GPU.parent))
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    code = """
from driven_gpu import MATMUL, Gpu
from pynvml import *
nvmlInit()
board, gpu = nvmlDeviceGetHandleByIndex(0), Gpu(gib=3)
gpu.run(0.125)
print(nvmlDeviceGetTotalEnergyConsumption(board) / MATMUL.watts)
gpu.launch(600)
nvmlDeviceGetUtilizationRates(board)
print(nvmlDeviceGetUtilizationRates(board).gpu)
print(nvmlDeviceGetComputeRunningProcesses(board)[0].usedGpuMemory / 2**30)
"""
    said = subprocess.check_output([sys.executable, "-c", code])
    assert list(map(float, said.split())) == approx([125, 100, 3], abs=0.01)
