"""A job's share of a simulated node's meter, from its samples to its report and its account."""

import pytest
from pytest import approx

from kempnerpulse.core.metrics.node_meter import METRICS
from tests.support import kpulse_in_process
from tests.support.bills import as_json
from tests.support.runs import GIB, a_job, steady_gpu, store_run

SECONDS = 3600
BASE_WATTS = 1000  # The site's guess, which must show wherever it is used.
RAPL = {"node_package_joules": 200, "node_dram_joules": 40, "node_cpu_seconds": 8}


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    (tmp_path / "site.toml").write_text(f"[energy]\nnode_base_watts = {BASE_WATTS}\n")
    monkeypatch.setenv("KPULSE_CONFIG", str(tmp_path / "site.toml"))


def watts_of(store, meter, rapl=(), cpus=4, gpu_watts=(), job_id="1", until=SECONDS, **samples):
    """The mean power of each part of a job on a node of 16 CPUs, and its report's energy."""

    def host(t):
        levels = {f"node_{name}": value for name, value in meter.items() if t <= until}
        own = {"cpu_seconds": cpus * t, "memory_bytes": GIB}
        return own | levels | {name: rate * t for name, rate in dict(rapl).items()}

    job = a_job(job_id, seconds=SECONDS, cpus=cpus, gpus=len(gpu_watts), memory_bytes=8 * GIB)
    gpus = [steady_gpu(watts=watts) for watts in gpu_watts]
    store_run(store, job, host=host, gpus=gpus, metrics=METRICS, **samples)
    (report,) = as_json("report", job_id)
    energy = report["energy"]
    parts = ("gpu", "cpu", "memory", "base")
    return [(energy[part]["joules"] or 0) / SECONDS for part in parts], energy


def test_jobs_that_fill_a_node_get_what_its_meter_read_in_reports_and_accounts(store):
    meter = {"meter_watts": 1000, "gpu_watts": 600, "cpu_watts": 210, "gpu_count": 2}
    first, energy = watts_of(store, meter, RAPL, 4, [250])
    second, _ = watts_of(store, meter, RAPL, 12, [350], "2")
    assert (first, second) == (approx([250, 50, 10, 40]), approx([350, 150, 30, 120]))
    assert (energy["base"]["basis"], energy["measured_fraction"]) == ("apportioned", approx(1))
    (row,) = as_json("accounts")
    assert (row["energy_kwh"], row["measured_energy_fraction"]) == approx((1, 1))


@pytest.mark.parametrize(
    ("meter", "rapl", "expected"),
    [
        ({"cpu_watts": 200, "memory_watts": 40}, {}, [0, 50, 10, 40]),
        ({}, {"node_package_joules": 200, "node_cpu_seconds": 8}, [0, 50, 0, 50]),
        ({}, {}, [0, 0, 0, 100]),
    ],
)
def test_a_part_without_a_meter_of_its_own_is_not_modelled_as_well(store, meter, rapl, expected):
    watts, energy = watts_of(store, meter | {"meter_watts": 400, "gpu_count": 0}, rapl)
    assert (watts, energy["leaves_out"]) == (approx(expected), [])
    inside = kpulse_in_process("report", 1).stdout.count("inside another part's meter")
    assert inside == expected[1:].count(0)


def test_a_job_with_all_the_gpus_gets_the_whole_meter(store):
    watts, energy = watts_of(store, {"meter_watts": 1000, "gpu_count": 2}, RAPL, 16, [300, 300])
    assert (watts, energy["base"]["basis"]) == (approx([600, 200, 40, 160]), "measured")


def test_graces_modules_do_not_replace_the_fans(store):
    meter = {"modules_watts": 500, "cpu_watts": 120, "memory_watts": 0, "gpu_count": 1}
    assert watts_of(store, meter, {}, 16, [350])[0] == approx([350, 120, 0, 30 + BASE_WATTS])


@pytest.mark.parametrize(
    ("cause", "meter", "until", "words"),
    [
        ("below_parts", {"meter_watts": 400, "gpu_count": 1}, SECONDS, "less than the parts"),
        ("other_gpus", {"meter_watts": 2000, "gpu_count": 4}, SECONDS, "power is unknown"),
        ("gaps", {"meter_watts": 2000, "gpu_count": 1}, 600, "missed a part"),
    ],
)
def test_a_meter_that_cannot_be_shared_out_is_not_used(store, tmp_path, cause, meter, until, words):
    watts, energy = watts_of(store, meter, RAPL, 4, [300], until=until)
    assert watts == approx([300, 50, 10, BASE_WATTS / 4])
    assert energy["base"]["basis"] == "modelled"
    assert energy["node_meters"]["n1"]["unused_because"] == cause
    assert words in kpulse_in_process("report", 1, "--format", "html").stdout


def test_the_time_that_a_sampler_missed_is_modelled_at_the_meters_power(store):
    cut = {"times": range(0, SECONDS // 4 + 1, 10), "complete": False}
    watts, energy = watts_of(store, {"meter_watts": 400, "gpu_count": 0}, **cut)
    assert (watts, energy["measured_fraction"]) == (approx([0, 0, 0, 100]), approx(0.25))
    assert energy["unsampled_joules"]["base"] == approx(75 * SECONDS)
