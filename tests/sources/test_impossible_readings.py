"""Readings that cannot be are unknown and counted, in the sampler and in simulated logs."""

import pytest
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.core.metrics import gpu as fields
from tests.support import kpulse, kpulse_json


@pytest.fixture
def imported(store, tmp_path):
    """Call with DCGM's fields and their values at each second, for the report and the warnings."""

    def run(**series):
        lines = [
            f'DCGM_FI_{name}{{gpu="0",UUID="GPU-0",modelName="Simulated A10"}} {value}\n'
            for scrape in zip(*series.values(), strict=True)
            for name, value in zip(series, scrape, strict=True)
        ]
        (tmp_path / "log").write_text("".join(lines))
        done = kpulse("import", "gpu", tmp_path / "log", "--job-id", "1", "--interval", "1")
        (report,) = kpulse_json("report", "1")
        return report, done.stderr

    return run


def test_activity_far_over_full_is_skipped_and_a_little_over_is_clamped(imported):
    report, said = imported(DEV_GPU_UTIL=[0, 0, 3000, 0, 0], PROF_SM_ACTIVE=[1.294] * 5)
    assert (report["gpu"]["busy_fraction"], report["gpu"]["sm_fraction"]) == (0, 1)
    assert f"Skipped 1 impossible value of {fields.BUSY.name}." in said
    assert "skipped 1 impossible reading from exporter" in " ".join(
        kpulse("report", "1").stdout.split()
    )


def test_power_over_twice_the_limit_is_skipped(imported):
    limits = [150, 150, 1, 150, 150]
    report, said = imported(
        DEV_POWER_USAGE=[100, 301, 100, -5, 100], DEV_ENFORCED_POWER_LIMIT=limits
    )
    assert report["energy"]["gpu"]["joules"] == approx(400)
    assert f"Skipped 2 impossible values of {fields.POWER.name}." in said


def test_dcgms_32_bit_blank_is_no_nvlink_rate(imported):
    _, said = imported(DEV_NVLINK_BANDWIDTH_TOTAL=[1000, 2147483634, 1000], DEV_GPU_UTIL=[1] * 3)
    with open_job(1) as job:
        rates = [getattr(record, fields.NVLINK.name) for record in job.records()]
    assert rates == [1.024e9, None, 1.024e9]
    assert "1 value held DCGM's code" in said


BIG = 10**10


@pytest.mark.parametrize(
    ("joules", "skipped"),
    [
        ([0, 100, BIG, 300, 400, 500], 1),  # One bad cell.
        ([0, 100, BIG, BIG, BIG, 500], 3),
        ([0, 100, BIG + 200, BIG + 300, BIG + 400, BIG + 500], 1),  # It stays there.
        ([0, BIG + 100, BIG + 200, 0, 100, 200], 1),  # And is then reset.
        ([BIG, 100, 200, 300, 400, 500], 0),  # Like a reset.
        ([BIG, BIG + 100, 0, BIG + 300, BIG + 400, BIG + 500], 0),
        ([BIG, 0, 100, BIG + 300, BIG + 400, BIG + 500], 1),
    ],
)
def test_a_jump_of_the_energy_counter_is_no_energy(imported, joules, skipped):
    millijoules = [1000 * value for value in joules]
    report, said = imported(DEV_TOTAL_ENERGY_CONSUMPTION=millijoules, DEV_POWER_USAGE=[100] * 6)
    assert report["energy"]["gpu"]["joules"] == approx(500)
    assert (f"Skipped {skipped} impossible" in said) == bool(skipped)


def test_a_cached_counter_that_catches_up_is_kept(imported):
    report, said = imported(DEV_TOTAL_ENERGY_CONSUMPTION=[0] * 30 + [30 * 700_000])
    assert (report["energy"]["gpu"]["joules"], "Skipped" in said) == (21_000, False)


def test_the_sampler_counts_what_the_driver_cannot_mean(gpus, store):
    gpus({"watts": 300, "power_mw": 0xFFFFFFFF}, {"watts": 300, "power_mw": 1_401_000}, {})
    kpulse("run", "--quiet", "--job-id", "1", "--", "sleep", "2.5")
    with open_job(1) as job:
        report = job.report()
        watts = [record.gpu_board_power_draw_watts for record in job.records()]
    assert set(watts) == {None, 70}
    assert [gpu["power_watts"] for gpu in report["gpus"]] == approx([300, 300, 70], rel=0.02)
    (gap,) = report["coverage"]["gaps"]
    assert gap["source"] == fields.POWER.name
    assert gap["cause"] == f"skipped {watts.count(None)} impossible readings from nvml"


def test_a_blank_in_a_csv_is_counted(store, tmp_path):
    (tmp_path / "log").write_text("time,power_W\n0,100\n1,2147483634\n2,100\n")
    said = kpulse("import", "gpu", tmp_path / "log", "--job-id", "1").stderr
    assert "1 value held DCGM's code for a missing reading." in said
    assert kpulse_json("report", "1")[0]["energy"]["gpu"]["joules"] == approx(200)
