import csv
import getpass
import io

import pytest
from pytest import approx

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.files import LedgerFiles
from tests.support import kpulse, kpulse_json
from tests.support.runs import DUMP, MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run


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


@pytest.fixture
def history(store):
    accounts = "physics", "optics", "biology", "art"
    runs = [
        a_run(
            str(n + 1),
            MARCH + 20 * 86400 * n,
            cpus=4 - n,
            account=account,
            cpu_seconds=3600.0 * (4 - n) ** 2 / 4,
            user=getpass.getuser() if n < 2 else "bob",
        )
        for n, account in enumerate(accounts)
    ]
    load(store, *runs)


def core_hours(*options):
    rows = kpulse_json("accounts", *options)
    return [(*[v for v in row.values() if isinstance(v, str)], row["core_hours"]) for row in rows]


def test_keys_pairs_filters_and_top(history):
    assert core_hours("--by", "month") == [("2026-03", 7), ("2026-04", 3)]
    assert core_hours("--by", "month,account", "--user", "bob") == [
        ("2026-04", "biology", 2),
        ("2026-04", "art", 1),
    ]
    assert core_hours("--account", "art,optics", "--state", "completed") == [
        ("optics", 3),
        ("art", 1),
    ]
    assert core_hours("--account", "x' OR true --") == []
    assert core_hours("--top", "2") == [("physics", 4), ("optics", 3), ("Others", 3)]
    assert kpulse_json("accounts", "--top", "2")[2]["cpu_efficiency"] == approx(1.25 / 3)
    assert "gpu-model" in kpulse("accounts", "--by", "colour", status=2).stderr


def test_the_tree(history, store):
    assert "kpulse sync" in kpulse("accounts", "--tree", status=1).stderr
    LedgerFiles(Store(store)).account_parents.write(
        {"optics": "physics", "physics": "science", "biology": "science"}
    )
    assert core_hours("--tree") == [
        ("root", 10),
        ("art", "root", 1),
        ("science", "root", 9),
        ("biology", "science", 2),
        ("physics", "science", 7),
        ("optics", "physics", 3),
    ]


def test_a_statement_for_each_account(store, tmp_path):
    kpulse("import", "sacct", "-", input=DUMP)
    kpulse("accounts", "--output-dir", out := tmp_path / "out")
    assert {path.name for path in out.iterdir()} == {
        "physics.txt",
        "biology.txt",
        "%3Dx%2F..%2Fy.txt",
    }
    statement = (out / "physics.txt").read_text()
    assert ("ada" in statement, "bob" in statement, "400 W a GPU" in statement) == (
        True,
        False,
        True,
    )


def test_a_made_up_id_stays_on_one_line(store):
    job = a_job(made_up := "run-20260301-120000-3141592", name="a-long-command-name")
    store_run(store, job, host=steady_host())
    (_, row) = kpulse("jobs", "--all").stdout.splitlines()
    assert (row.split()[0], len(row) <= 80) == (made_up, True)


def test_jobs(history):
    def ids(*options):
        return [row["id"] for row in kpulse_json("jobs", *options)]

    assert ids() == ["2", "1"]
    assert ids("--all", "--sort", "cpu", "--reverse", "--limit", "3") == ["4", "3", "2"]
    assert ids("--user", "bob", "--sort", "energy", "--limit", "1") == ["3"]
    assert ids("--all", "--since", "2026-04") == ["4", "3"]
    table = kpulse("jobs", "--all").stdout
    assert ("75%" in table, max(map(len, table.splitlines())) <= 80) == (True, True)


@pytest.mark.parametrize("width", [100, 110, 120, 140])
def test_a_wide_list_of_jobs_leaves_out_columns_rather_than_break_a_date(
    store, config, monkeypatch, width
):
    config.write_text("[cost]\nper_core_hour = 0.02\n")
    monkeypatch.setenv("COLUMNS", str(width))
    long = {"name": "n" * 30, "account": "a" * 30, "cpus": 4000, "gpus": 64, "gpu_model": "a100"}
    load(store, *(a_run(f"1234567_{n}", user=f"{n}" * 20, **long) for n in (1, 2)))
    header, *rows = kpulse("jobs", "--all").stdout.splitlines()
    assert {row.split()[0] for row in rows[:2]} == {"1234567_1", "1234567_2"}
    assert ("COMPLETED" in rows[0], "Cost" in header) == (True, True)


def test_jobs_of_equal_energy_are_listed_in_a_fixed_order(store):
    load(store, *(a_run(str(number), cpu_seconds=60) for number in (3, 11, 7, 20)))
    listed = kpulse_json("jobs", "--all", "--sort", "energy", "--limit", 3)
    assert [run["id"] for run in listed] == ["20", "11", "7"]
