"""A further GPU vendor is one folder and one name in the registry."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.core.metrics.gpu import ENERGY, POWER_LIMIT
from tests.support import ROOT, kpulse, kpulse_json
from tests.support.runs import report_of
from tests.support.standin import DCGMI

# As if the folder lay beside NVIDIA's, and had its name in the list.
WITH_TOY = f"""
from kempnerpulse.sources import gpu
from kempnerpulse.sources.gpu import registry
gpu.__path__.append({str(ROOT / "tests/support/vendors")!r})
registry.VENDORS += ("toy",)
"""
DOCTOR = """
import json
from kempnerpulse.admin.doctor import gpus
from kempnerpulse.admin.doctor.check import Site
from kempnerpulse.core.config import Settings
from kempnerpulse.sources.slurm.node_state import NodeState
site = Site(None, None, None, [], NodeState("n1", "IDLE", [], 1, 0, 1, 0, 2, 0, None))
print(json.dumps([check[1:] for check in gpus.driver(site, Settings(spool="."))]))
"""
NO_NVML = [
    "failed",
    "NVML does not start (Driver Not Loaded), so no GPU is sampled.",
    "Install or load the NVIDIA driver, and check it with nvidia-smi.",
]


@pytest.fixture
def cards(gpus, tmp_path, monkeypatch):
    """Call with each toy card's watts and busy percent. NVIDIA's driver is not loaded."""
    monkeypatch.setenv("TOY_CARDS", str(tmp_path / "cards"))
    monkeypatch.chdir(tmp_path)

    def make(*readings):
        for index, (watts, busy_percent) in enumerate(readings):
            (card := tmp_path / f"cards/{index}").mkdir(parents=True)
            for name, value in {"watts": watts, "busy_percent": busy_percent, "pids": ""}.items():
                (card / name).write_text(str(value))

    return make


def python(code, *arguments, **options):
    return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True, **options)


def run_with_toy(script):
    command = "run", "--quiet", "--job-id", "1", "--", "sh", "-c", script
    python(f"{WITH_TOY}from kempnerpulse.cli import main; main()", *command)
    return open_job(1)


def test_the_hooks_sampler_records_another_vendors_gpu(cards, sample):
    cards((200, 104), (300, 10))
    path = sample(4, prelude=WITH_TOY)
    report = report_of(path)
    (gpu,) = report["gpus"]
    assert (gpu["uuid"], report["simulated"], report["coverage"]["gaps"]) == ("TOY-0", True, [])
    assert gpu["power_watts"] == approx(200)
    # The rules for every vendor's rows: a fraction is clamped, and the memory added up.
    assert (gpu["busy_fraction"], gpu["memory_total_bytes"]) == (1, 2**30)
    # By NVIDIA's limits it would be hot and throttled.
    health = gpu["health"]
    assert (health["status"], health["throttled_fraction"]) == ("OK", None)
    assert (gpu["sm_fraction"], health["xid_errors"]) == (None, None)
    with h5py.File(path) as file:
        assert file["nodes/n1/gpu"][ENERGY.name].attrs["source"] == b"toyfs"
        first, *between, last = file["nodes/n1/gpu"][POWER_LIMIT.name][:, 0]
    assert (first, last) == (500, 500)
    assert np.isnan(between).all()


def test_a_command_gets_its_processes_and_outlasts_a_reader_that_fails(cards):
    cards((200, 50), (300, 10))
    script = """
        echo $$ >cards/0/pids; sleep 1.2
        echo broken >cards/0/watts; sleep 1.2
        echo 200 >cards/0/watts; sleep 4"""
    with run_with_toy(script) as job:
        report, (node,) = job.report(), job.nodes
        joules = job.gpu_arrays(node)[ENERGY.name]
        for record in job.records():
            record.validate()
        (process,) = job.processes(node)
    assert (process["gpu"], process["peak_mebibytes"]) == (0, 100)
    assert [gap["source"] for gap in report["coverage"]["gaps"]] == ["toyfs"]
    assert [gpu["power_watts"] for gpu in report["gpus"]] == approx([200, 300], rel=0.01)
    assert (np.diff(joules, axis=0) > 0).all()  # Though the second reader counted from 0.


def test_a_gpu_that_gives_no_row_leaves_the_others(cards, tmp_path):
    cards((200, 50), (300, 10))
    (tmp_path / "cards/0/watts").unlink()
    with run_with_toy("sleep 1") as job:
        report = job.report()
    assert [gpu["power_watts"] for gpu in report["gpus"]] == [None, approx(300)]
    assert [gap["cause"] for gap in report["coverage"]["gaps"]] == ["no reading of a GPU"]


def test_a_row_of_the_wrong_length_is_a_gap(cards, sample):
    cards((200, 50))
    long_rows = """
from kempnerpulse.sources.gpu.toy import vendor
vendor.in_canonical_order = lambda readings: list(readings.values()) * 5
"""
    report = report_of(sample(2, prelude=WITH_TOY + long_rows))
    assert [gap["cause"] for gap in report["coverage"]["gaps"]] == ["it gave 45 values, not 37"]
    assert report["gpus"][0]["power_watts"] is None


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        ("", "NVML finds no NVIDIA driver or GPU"),
        (WITH_TOY, "NVML finds no NVIDIA driver or GPU; toyfs finds no Toy driver or GPU"),
    ],
    ids=["NVIDIA alone", "two vendors"],
)
def test_a_job_on_a_node_without_a_driver_is_told_so(cards, sample, prelude, cause):
    report = report_of(sample(2, prelude=prelude))
    assert [(gap["source"], gap["cause"]) for gap in report["coverage"]["gaps"]] == [("gpu", cause)]
    assert (report["gpus"], report["simulated"]) == ([], False)


def test_a_command_on_a_node_without_a_driver_has_no_gpus_and_no_gap(cards):
    kpulse("run", "--job-id", "1", "--", "true")
    (report,) = kpulse_json("report", "1")
    assert (report["gpus"], report["simulated"], report["coverage"]["gaps"]) == ([], False, [])


def test_doctor_speaks_of_the_vendor_that_it_finds(cards, gpus):
    assert json.loads(python(DOCTOR)) == [NO_NVML]
    assert [check[1] for check in json.loads(python(WITH_TOY + DOCTOR))] == [
        NO_NVML[1],
        "toyfs does not start (no cards), so no GPU is sampled.",
    ]
    cards((200, 50), (300, 10))
    lacking = "SM activity, tensor activity, DRAM activity"
    assert json.loads(python(WITH_TOY + DOCTOR)) == [
        ["ok", "SIMULATED: toyfs 1.0 finds 2 devices.", None],
        ["ok", "Slurm's GPU 0 is TOY-0, 1 is TOY-1.", None],
        ["ok", f"Toy T1 gives 9 of 35 fields through toyfs, without {lacking}.", None],
    ]
    gpus({"hopper": 0})
    _, numbering, given = json.loads(python(WITH_TOY + DOCTOR))
    assert numbering[:2] == [
        "failed",
        "NVML has no device for Slurm's GPU 1, which is not sampled.",
    ]
    assert (given[0], "set gpu.dcgm" in given[2]) == ("warning", True)


def test_a_calibration_times_another_vendors_readings(cards):
    cards((200, 50))
    code = f"{WITH_TOY}from kempnerpulse.admin.calibration.costs import main; main()"
    probes = json.loads(python(code, input="2\n"))
    assert (probes["gpus"], probes["gpu_driver"]) == (["Toy T1"], "1.0")
    costs = {one["name"]: (one["slow"], one["calls"]) for one in probes["collectors"]}
    assert costs["toyfs"] == (False, 1)


@pytest.mark.parametrize("dcgm", [False, True])
def test_a_sampler_loads_only_what_its_gpus_need(gpus, tmp_path, dcgm):
    gpus({})
    code = f"""if True:
        import sys
        before = set(sys.modules)
        from kempnerpulse.core.config import GpuSettings
        from kempnerpulse.sampler import main
        assert not [name for name in sys.modules if ".nvidia" in name]
        settings = GpuSettings({dcgm}, {str(DCGMI)!r})
        env = {{"SLURM_JOB_GPUS": "0"}}
        with main.plan_for_job(env, settings, {str(tmp_path)!r}, print) as plan:
            assert plan.sources[0].open().read(True, False)
        print(*set(sys.modules) - before)"""
    loaded = python(code).split()
    packages = {name.partition(".")[0] for name in loaded}
    assert packages - sys.stdlib_module_names == {"kempnerpulse", "pynvml"}
    assert not packages & {"dataclasses", "logging", "socket", "subprocess"}
    assert any("dcgm" in name for name in loaded) == dcgm
    assert not any("simulated" in name for name in loaded)
