"""The formulas, on runs whose true figures are known."""

import pytest
from pytest import approx

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.core.config import CarbonSettings, EnergySettings, Settings
from tests.support import assert_holds
from tests.support.runs import GIB, MARCH, a_job, report_of, steady_gpu, steady_host, store_run

BUSY, COUNTER, WATTS = (
    "gpu_nvml_busy_time_fraction",
    "gpu_board_total_energy_joules",
    "gpu_board_power_draw_watts",
)


def test_efficiencies_sum_over_nodes_before_dividing(store):
    job = a_job(seconds=100, nodes=["n1", "n2"], cpus=8, time_limit_seconds=400)
    report = report_of(store_run(store, job, host=steady_host(3, GIB), gpus=[steady_gpu()] * 2))
    assert (report["cpu"]["seconds"], report["cpu"]["efficiency"]) == approx((600, 0.75))
    assert (report["memory"]["peak_bytes"], report["memory"]["efficiency"]) == (2 * GIB, 0.25)
    assert (report["time"]["efficiency"], report["gpu"]["busy_fraction"]) == (0.25, 0.5)
    assert report["energy"]["gpu"] == {"joules": approx(4 * 30000), "basis": "measured"}
    assert report["coverage"]["fraction"] == 1


def test_the_green_algorithms_example(store):
    path = store_run(store, a_job(seconds=3600, cpus=1, memory_bytes=7 * GIB), host=steady_host(1))
    energy, carbon = EnergySettings(watts_per_core=7.5), CarbonSettings(grams_per_kwh=480)
    report = report_of(path, Settings(energy=energy, carbon=carbon))
    assert report["energy"]["total_joules"] / 3600 == approx(10.1075)
    assert report["carbon"]["grams"] == approx(4.8516)
    assert report["energy"]["cpu"]["basis"] == report["energy"]["memory"]["basis"] == "modelled"
    facility = EnergySettings(watts_per_core=7.5, pue=1.5, node_base_watts=160)
    total = report_of(path, Settings(energy=facility))["energy"]["total_joules"]
    assert total / 3600 == approx((10.1075 + 160 / 16) * 1.5)


def test_means_are_weighted_by_time_and_skip_what_is_missing(store):
    def gpu(t):
        return {BUSY: None if t == 50 else float(t <= 10)}

    times = [*range(11), 30, 50, 60, 80, 100]
    report = report_of(store_run(store, a_job(seconds=100), gpus=[gpu], times=times))
    assert report["gpus"][0]["busy_fraction"] == approx(0.1)
    assert report["gpus"][0]["sm_fraction"] is None
    assert report["cpu"]["seconds"] is report["cpu"]["efficiency"] is None
    assert report["energy"]["gpu"] == {"joules": 700 * 100, "basis": "modelled"}


@pytest.mark.parametrize(
    "gpu",
    [
        lambda t: {COUNTER: 200 * t + (1e6 if t < 50 else 0), WATTS: 200},
        lambda t: {WATTS: 100 + 2 * t},
        lambda t: {} if 20 < t < 90 else {COUNTER: 200 * t},
    ],
    ids=["reset", "power alone", "a gap that the counter bridges"],
)
def test_gpu_energy(store, gpu):
    report = report_of(store_run(store, a_job(seconds=100), gpus=[gpu]))
    assert report["energy"]["gpu"]["joules"] == approx(20000)


def test_a_gap_is_modelled_and_not_counted_as_measured(store):
    path = store_run(
        store, a_job(seconds=100), gpus=[lambda t: {WATTS: 200}], times=[0, 10, 90, 100]
    )
    energy = report_of(path)["energy"]
    assert energy["measured_joules"]["gpu"] == approx(4000)
    assert energy["gpu"] == {"joules": approx(20000), "basis": "modelled"}
    assert report_of(path)["coverage"]["gpu_fraction"] == approx(0.2)


def test_a_sampler_that_died_does_not_lower_the_efficiency(store):
    path = store_run(
        store, a_job(seconds=100), host=steady_host(4), times=[0, 20, 40], complete=False
    )
    assert_holds(
        report_of(path)["cpu"],
        {
            "seconds": approx(160),
            "efficiency": approx(1),
            "complete": False,
            "implausible": False,
        },
    )
    assert report_of(path)["coverage"]["fraction"] == approx(0.4)


def test_energy_falls_in_the_hour_it_was_used_across_blocks(store):
    job = a_job(start=MARCH + 1800, seconds=9000)
    amounts = read_summary(store_run(store, job, gpus=[steady_gpu(100)], step=1))["hourly"][
        "amounts"
    ]
    assert amounts["gpu_joules"] == approx([180_000, 360_000, 360_000])


@pytest.mark.parametrize(
    ("idle_watts", "expected"), [(None, [250, 750]), (4, [100 + 450, 300 + 150]), (99, [250, 750])]
)
def test_rapl_shares_add_up_to_the_node(store, idle_watts, expected):
    shares = []
    for cpus, cores_used in ((4, 3), (12, 1)):

        def host(t, cores=cores_used):
            return {
                "cpu_seconds": cores * t,
                "node_cpu_seconds": 4 * t,
                "node_package_joules": 10 * t,
            }

        path = store_run(store, a_job(seconds=100, cpus=cpus), host=host, idle_cpu_watts=idle_watts)
        shares.append(report_of(path)["energy"]["cpu"])
    assert shares == [{"joules": approx(joules), "basis": "apportioned"} for joules in expected]


@pytest.mark.parametrize(
    ("missing", "expected"),
    [((20, 80), 100 + 450), ((60, 100), 100 + 450), ((0, 100), 250)],
    ids=["bridged", "modelled", "by reservation"],
)
def test_rapl_keeps_its_working_power_while_the_cpu_counter_is_missing(store, missing, expected):
    def host(t):
        used = None if missing[0] <= t <= missing[1] else 3 * t
        return {"cpu_seconds": used, "node_cpu_seconds": 4 * t, "node_package_joules": 10 * t}

    path = store_run(store, a_job(seconds=100), host=host, idle_cpu_watts=4)
    assert report_of(path)["energy"]["cpu"]["joules"] == approx(expected)


def test_a_whole_node_is_measured(store):
    def host(t):
        return {"cpu_seconds": t, "node_package_joules": 10 * t, "node_dram_joules": 2 * t}

    energy = report_of(store_run(store, a_job(seconds=100, cpus=16), host=host))["energy"]
    assert energy["cpu"] == {"joules": approx(1000), "basis": "measured"}
    assert energy["memory"] == {"joules": approx(200), "basis": "measured"}
