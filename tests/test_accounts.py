import csv
import io

import pytest
from pytest import approx

from .runs import MARCH, a_job, steady_gpu, steady_host, store_run
from .support import kpulse, kpulse_json


@pytest.fixture
def jobs(store):
    store_run(
        store, a_job("1", MARCH - 1800, 7200), host=steady_host(4), gpus=[steady_gpu(500, 0.9)]
    )
    store_run(store, a_job("2", MARCH, 3600, cpus=24), host=steady_host(0))
    store_run(store, a_job("3", MARCH, 3600, cpus=8))  # Nothing was measured.
    store_run(store, a_job("4", MARCH, 0, account="=cmd()\x1b"), host=steady_host())


def physics(*options):
    return next(row for row in kpulse_json("accounts", *options) if row["account"] == "physics")


def test_efficiencies_are_weighted_over_what_was_measured(jobs):
    row = physics()
    assert (row["jobs"], row["core_hours"], row["gpu_hours"]) == (3, approx(40), approx(2))
    assert (row["cpu_efficiency"], row["gpu_efficiency"]) == approx((8 / 32, 0.9))


def test_periods_add_up(jobs):
    edge = "2026-03-01T00:20"
    before, after, whole = physics("--until", edge), physics("--since", edge), physics()
    assert before["gpu_hours"] == approx(50 / 60)
    for key in ("core_hours", "gpu_hours", "energy_kwh", "co2_kg"):
        assert before[key] + after[key] == approx(whole[key])
    assert [row["jobs"] for row in kpulse_json("accounts", "--until", "2026-03")] == [1]


def test_new_job_files_count_before_they_are_synced(jobs, store):
    unsynced = kpulse_json("accounts")
    assert "4 job files" in kpulse("sync").stdout
    assert "0 job files" in kpulse("sync").stdout
    assert list(store.glob("ledger/**/*.parquet"))
    assert kpulse_json("accounts") == [approx(row) for row in unsynced]
    store_run(store, a_job("5"), host=steady_host())
    assert physics()["jobs"] == 4


def test_new_factors_reprice_the_past(jobs, config):
    kpulse("sync")
    before = physics()
    config.write_text("[energy]\npue = 1.5\n[carbon]\ngrams_per_kwh = 100\n")
    assert physics()["co2_kg"] == approx(before["energy_kwh"] * 1.5 * 0.1)


def test_names_stay_text(jobs):
    rows = list(csv.DictReader(io.StringIO(kpulse("accounts", "--format", "csv").stdout)))
    assert [row["account"] for row in rows] == ["physics", "'=cmd()\\x1b"]
    table = kpulse("accounts").stdout
    assert "\x1b" not in table
    assert "Total" in table
    assert max(map(len, table.splitlines())) <= 80


def test_bad_input(jobs, store):
    next(store.glob("jobs/*/*/2@*")).write_text("junk")
    assert "Left out" in kpulse("accounts").stderr
    assert "is not a date" in kpulse("accounts", "--since", "03/01/2026", status=2).stderr
    assert "before" in kpulse("accounts", "--since", "2026", "--until", "2025", status=2).stderr
    assert kpulse_json("accounts", "--since", "2099") == []
    assert "no store" in kpulse("accounts", "--store", store / "x", status=1).stderr
