"""DCGM, the exporter, MIG and shared boards, on a real Slurm."""

import shutil

import pytest
from pytest import approx

from kempnerpulse import open_job
from tests.support import eventually
from tests.support.standin import DCGMI, EXPORTER, true_joules

from .conftest import GPUS

CLOCK = "record_timestamp_monotonic_seconds"
A100S = [gpu | {"hopper": 0} for gpu in GPUS["n1"]]


def clock_of(lab, job, node="n1"):
    with open_job(job, store=lab.store) as file:
        return file.gpu_arrays(node)[CLOCK]


def test_an_a100_gets_its_activity_from_one_shared_dmon(lab):
    lab.set_gpus("n1", *A100S)
    lab.configure(f'[gpu]\ndcgm = true\ndcgmi = "{shutil.copy(DCGMI, lab.root / "bin")}"\n')
    jobs = [lab.submit("sleep 5", "-w n1 --gres=gpu:2") for _ in range(2)]
    gpus = [gpu for job in jobs for gpu in lab.report(job)["gpus"]]
    assert {g["uuid"]: g["sm_fraction"] for g in gpus} == approx(
        {g["uuid"]: 0.007 * g["busy"] for g in A100S}
    )
    assert len((lab.root / "n1/nvml.scenario.dmons").read_text().split()) == 1
    eventually(lambda: not lab.sh("pgrep -f 'dcgmi[.]py|sampler[.]dmon'", check=False), 10)
    assert not list(lab.root.glob("n1/nvml.scenario.groups/*"))


def test_an_a100_gets_its_activity_from_the_exporter(lab):
    lab.set_gpus("n1", *A100S)
    output = lab.serve("exporter", f"exec python {EXPORTER} GPU-other GPU-n1-1 GPU-n1-0")
    port = eventually(output.read_text).strip()
    lab.configure(f'[gpu]\nexporter_url = "http://127.0.0.1:{port}/metrics"\n')
    (gpu,) = lab.report(lab.submit("sleep 3", "-w n1 --gres=gpu:1"))["gpus"]
    assert (gpu["uuid"], gpu["sm_fraction"]) == ("GPU-n1-0", approx(0.3))
    assert gpu["power_watts"] > 100  # NVML's, not the exporter's 33.


def test_two_jobs_on_mig_slices_stay_within_the_board(lab):
    board = {"uuid": "GPU-board", "watts": 200}
    slices = [
        {
            "uuid": f"MIG-{gi}",
            "parent": 0,
            "instance": gi,
            "slices": n,
            "busy": 20 * n,
            "memory_mib": gi,
        }
        for gi, n in ((1, 4), (2, 3))
    ]
    lab.set_gpus("n1", board, *slices)
    with lab.gres("AutoDetect=nvml\n"):
        jobs = [lab.submit("sleep 3", "-w n1 --gres=gpu:1") for _ in slices]
        reports = [lab.report(job) for job in jobs]
    clocks = [clock_of(lab, job) for job in jobs]
    for report, clock, piece in zip(reports, clocks, slices, strict=True):
        (gpu,) = report["gpus"]
        assert (gpu["uuid"], gpu["busy_fraction"]) == (piece["uuid"], approx(piece["busy"] / 100))
        assert gpu["memory_peak_bytes"] == piece["instance"] * 2**20
        share = true_joules(board, clock[0], clock[-1]) * piece["slices"] / 7
        assert report["energy"]["gpu"] == {
            "joules": approx(share, rel=0.01),
            "basis": "apportioned",
        }
    whole = true_joules(board, min(c[0] for c in clocks), max(c[-1] for c in clocks))
    assert sum(report["energy"]["gpu"]["joules"] for report in reports) <= whole * 1.001


def test_shards_of_one_board_split_its_energy(lab):
    lab.configure("[sampler]\ninterval_seconds = 30\n")  # Only the neighbour's arrival wakes them.
    long = lab.submit("touch shard; sleep 7", "-w n2 --gres=shard:1")
    eventually((lab.work / "shard").exists)
    short = lab.submit("sleep 2", "-w n2 --gres=shard:1")
    gpus = [lab.report(job)["gpus"][0] for job in (long, short)]
    assert [(g["uuid"], g["shared"], g["energy_basis"]) for g in gpus] == [
        ("GPU-n2-0", True, "apportioned")
    ] * 2
    outer, inner = (clock_of(lab, job, "n2") for job in (long, short))
    assert gpus[1]["energy_joules"] == approx(
        true_joules(GPUS["n2"][0], inner[0], inner[-1]) / 2, rel=0.02
    )
    whole = true_joules(GPUS["n2"][0], outer[0], outer[-1])
    assert sum(gpu["energy_joules"] for gpu in gpus) == approx(whole, rel=0.015)
    assert lab.report(long)["gpu"]["busy_fraction"] is None
    assert "Shared with other jobs" in lab.sh(f"kpulse report {long}")


@pytest.mark.parametrize(("gres", "busy"), [(None, 0.9), ("AutoDetect=nvml\n", 0)])
def test_minor_numbers_that_disagree_with_nvml(lab, gres, busy):
    lab.set_gpus("n1", {"minor": 1, "busy": 0}, {"minor": 0, "busy": 90})
    with lab.gres(gres or "Name=gpu File=/run/nvidia[0-3]\n"):
        report = lab.report(lab.submit("sleep 1.5", "-w n1 --gres=gpu:1"))
    assert [gpu["busy_fraction"] for gpu in report["gpus"]] == approx([busy])
