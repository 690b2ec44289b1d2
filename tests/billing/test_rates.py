"""Which rate holds for a run, in `accounts`, `jobs`, `report` and the bills alike."""

import time

import pytest
from pytest import approx

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.pricing.usage_factors import note_usage_factors
from tests.support import kpulse_in_process
from tests.support.bills import APRIL, DAY, HOUR, RATES, as_json, bills, close, lines_of, totals
from tests.support.runs import GIB, MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run

ON_GPU = {"gpus": 1, "gpu_model": "a100", "partition": "gpu", "qos": "high"}


def costs(job="1", *months):
    """A site's only job's cost as each command has it."""
    (row,), (run,) = as_json("accounts"), as_json("jobs", "--all")
    (report,) = as_json("report", job)
    billed = sum(sum(totals(month).values()) for month in months or ["2026-03"])
    return [row["cost"], run["cost"], report["cost"]["total"], billed]


def test_the_narrowest_rate_wins_however_late_the_others_are(store, config):
    load(store, a_run(start=MARCH + 20 * DAY, cpus=1, **ON_GPU))
    conditions = 'cluster = "lab"', 'partition = "gpu"', 'gpu_model = "A100"', 'qos = "high"'
    text = "[cost]\nper_gpu_hour = 1\n"
    for at, condition in enumerate(("", *conditions, 'account = ["law", "physics"]')):
        text += f"[[rate]]\nsince = 2026-03-{10 - at:02d}\n{condition}\nper_gpu_hour = {at + 2}\n"
        config.write_text(text + '[[rate]]\naccount = "law"\nqos = "high"\nper_gpu_hour = 99\n')
        assert costs() == approx([at + 2] * 4), condition


def test_a_dated_rate_for_a_model_overrides_that_models_section(store, config):
    load(store, a_run(start=MARCH + 20 * DAY, **ON_GPU))
    section = "[gpu_model.a100]\nper_gpu_hour = 2\n[[rate]]\nsince = 2026-03-05\nper_gpu_hour = 3\n"
    config.write_text(section)
    assert costs() == approx([2] * 4)
    config.write_text(section + 'gpu_model = "a100"\n')
    assert costs() == approx([3] * 4)


def test_a_job_on_two_models_pays_the_rate_that_lists_both(store, config):
    load(store, a_run(gpus=2, gpu_model="a100+v100"))
    for models, cost in ('["a100", "v100"]', 10), ('["a100", "h100"]', 2):
        rate = f"[[rate]]\ngpu_model = {models}\nper_gpu_hour = 5"
        config.write_text(f"[cost]\nper_gpu_hour = 1\n{rate}")
        assert costs() == approx([cost] * 4)


def test_a_run_across_a_change_is_split_and_an_earlier_month_stays(store, config):
    load(store, a_run(start=APRIL - HOUR, seconds=4 * HOUR, cpus=1))
    config.write_text(RATES + "[[rate]]\nsince = 2026-04-01T02:00:00\nper_core_hour = 10\n")
    assert costs("1", "2026-03", "2026-04") == approx([11.5] * 4)
    assert totals("2026-03") == {"physics": 0.5}
    assert lines_of(bills("2026-04")["physics"], "description", "quantity", "rate", "amount") == [
        ("CPU cores", 2, 0.5, 1),
        ("CPU cores, from 2026-04-01 02:00", 1, 10, 10),
    ]


def test_a_dated_pue_applies_to_the_energy_of_its_own_hours(store, config):
    def gpu(t):  # 100 W in the first hour, and 300 W in the second.
        joules = 100 * t + 200 * max(0, t - HOUR)
        return steady_gpu(100 if t < HOUR else 300)(t) | {"gpu_board_total_energy_joules": joules}

    store_run(store, a_job(seconds=2 * HOUR), host=steady_host(), gpus=[gpu], step=20)
    config.write_text(
        "[energy]\nwatts_per_core = 0\nwatts_per_gib = 0\n[cost]\nper_kwh = 10\n"
        "[[rate]]\nsince = 2026-03-01T01:00:00\npue = 2\n"
    )
    assert costs() == approx([7] * 4)
    assert as_json("accounts")[0]["energy_kwh"] == approx(0.7)


@pytest.mark.parametrize("shell", ["UTC", "Asia/Tokyo", "America/Los_Angeles"])
def test_the_sites_zone_decides_the_month_whatever_the_shells(store, config, monkeypatch, shell):
    load(store, a_run(start=APRIL - 3 * HOUR, seconds=3 * HOUR, cpus=2))
    config.write_text(RATES.replace("UTC", "Europe/Berlin"))
    monkeypatch.setenv("TZ", shell)
    time.tzset()
    # Berlin is two hours ahead by then, since summer time begins in March.
    assert (totals("2026-03"), totals("2026-04")) == ({"physics": 1}, {"physics": 2})
    assert [(row["month"], row["cost"]) for row in as_json("accounts", "--by", "month")] == [
        ("2026-03", 1),
        ("2026-04", 2),
    ]
    assert as_json("accounts", "--since", "2026-04")[0]["cost"] == 2
    for command in ("accounts", "bill show 2026-03"):
        assert "Europe/Berlin" in kpulse_in_process(*command.split()).stdout


def test_a_dump_that_is_read_in_another_zone_than_the_sites_says_so(config, tmp_path):
    def warns(zone, start, *options):
        config.write_text(f'timezone = "{zone}"')
        (dump := tmp_path / "dump").write_text(f"JobID|Start|Elapsed|NCPUS\n1|{start}|01:00:00|1\n")
        done = kpulse_in_process("import", "sacct", dump, "--dry-run", *options)
        return f"--timezone {zone}" in done.stderr

    assert warns("Asia/Tokyo", "2026-03-01T00:00:00")
    assert not warns("Asia/Tokyo", "2026-03-01T00:00:00", "--timezone", "UTC")
    assert not warns("Asia/Tokyo", MARCH)
    assert not warns("UTC", "2026-03-01T00:00:00")


def test_memory_shards_and_billing_have_rates(store, config):
    load(store, a_run(seconds=2 * HOUR, memory_bytes=1024 * GIB, shards=3, billing=50))
    config.write_text("[cost]\nper_gib_hour = 0.001\nper_shard_hour = 0.1\nper_billing_hour = 0.02")
    assert lines_of(bills("2026-03")["physics"], "item", "quantity", "amount") == [
        ("billing", 100, 2),
        ("shard", 6, 0.6),
        ("memory", 2048, 2.05),
    ]
    assert costs() == approx([4.648, 4.648, 4.648, 4.65])
    assert as_json("accounts")[0]["billing_hours"] == 100
    job = as_json("report", "1")[0]["job"]
    assert (job["billing"], job["shards"]) == (50, 3)


def test_a_usage_factor_holds_from_the_sync_that_saw_it(store, config):
    load(store, a_run(seconds=3 * HOUR, billing=10, qos="high"))
    config.write_text("[cost]\nper_billing_hour = 1")
    note_usage_factors(Store(store), "lab", {"high": 2, "normal": 1}, MARCH + HOUR)
    note_usage_factors(Store(store), "lab", {"high": 4, "normal": 1}, MARCH + 2 * HOUR)
    assert costs() == approx([80] * 4)
    assert as_json("accounts")[0]["billing_hours"] == 30  # As in sreport, which ignores it.


def test_a_free_state_costs_nothing_and_says_so(store, config):
    load(store, a_run(state="NODE_FAIL", **ON_GPU))
    config.write_text(RATES + 'free_states = ["node_fail"]\n')
    assert costs() == [0] * 4
    assert "GPUs, free after NODE_FAIL" in kpulse_in_process("bill", "show", "2026-03").stdout
    assert as_json("accounts")[0]["gpu_hours"] == 1


@pytest.mark.parametrize(
    ("rates", "run", "expected"),
    [
        ("[cost]\nper_core_hour = 1", ON_GPU, (0, 1, 0)),
        ("[gpu_model.h100]\nper_gpu_hour = 1", ON_GPU, (0, 1, 0)),
        ("[cost]\nper_gpu_hour = 1", {}, (4, 0, 0)),
        ("[cost]\nper_gpu_hour = 1\nper_core_hour = 1", {"shards": 2}, (0, 0, 2)),
        ("[[rate]]\nsince = 2026-03-01T00:15:00\nper_core_hour = 1", {}, (1, 0, 0)),
        ("[cost]\nper_billing_hour = 1", {}, (4, 0, 0)),
        ("[cost]\nper_billing_hour = 1", ON_GPU | {"billing": 9}, (0, 0, 0)),
        ("[cost]\nper_billing_hour = 1\n[partition.gpu]\nper_billing_hour = 0", ON_GPU, (0, 0, 0)),
        ("[cost]\nper_billing_hour = 0\nper_core_hour = 1", ON_GPU | {"billing": 9}, (0, 1, 0)),
        ("[cost]\nper_gpu_hour = 1", ON_GPU, (0, 0, 0)),
        ("[cost]\nper_gpu_hour = 0\nper_core_hour = 0", {}, (0, 0, 0)),
    ],
)
def test_hours_without_a_rate_are_shown_and_keep_the_month_open(
    store, config, rates, run, expected
):
    load(store, a_run(**run))
    config.write_text(rates)
    of_the_job = as_json("jobs", "--all")[0], as_json("report", "1")[0]["cost"]
    for row in (as_json("accounts")[0], bills("2026-03")["physics"], *of_the_job):
        assert tuple(row[f"unpriced_{n}_hours"] for n in ("core", "gpu", "shard")) == expected
    for command in ("accounts", "bill show 2026-03"):
        assert ("UNPRICED" in kpulse_in_process(*command.split()).stdout) == any(expected)
    assert ("unpriced" in close("2026-03", status=int(any(expected))).stderr) == any(expected)


def test_a_cost_without_its_gpus_is_marked_wherever_it_is_shown(store, config):
    load(store, a_run(cpu_seconds=HOUR, **ON_GPU))
    config.write_text("[cost]\nper_core_hour = 1")
    for command in ("jobs --all", "report 1", "analyze cost"):
        text = " ".join(kpulse_in_process(*command.split()).output.split())
        assert ("≥4.00" in text, "no rate prices" in text) == (True, True), command


def test_a_site_without_rates_has_nothing_unpriced_and_no_bills(store):
    load(store, a_run(**ON_GPU))
    assert as_json("accounts")[0]["unpriced_gpu_hours"] == 0
    assert "has no rates" in kpulse_in_process("bill", "show", "2026-03", status=1).stderr


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[cost]\nper_gpu_huor = 1", "per_gpu_hour"),
        ("[cost]\nper_gpu_hour = -1", "per_gpu_hour"),
        ('[cost]\nfree_states = ["NODEFAIL"]', "NODE_FAIL"),
        ('[[rate]]\nsince = "next week"\nper_gpu_hour = 1', "2026-11-01"),
        ("[[rate]]\nsince = 2026-03-01", "must set"),
        ("[[rates]]\nper_gpu_hour = 1", "'rate'"),
        ("[Cost]\nper_gpu_hour = 1", "'cost'"),
        ("[rate]\nper_gpu_hour = 1", "[[rate]]"),
        ("[[rate]]\nper_gpu_hour = 1\n[[rate]]\nper_gpu_hour = 2", "number 1 and 2"),
        (
            '[[rate]]\ngpu_model = "A100"\npue = 1\n[[rate]]\ngpu_model = "a100"\npue = 2',
            "number 1 and 2",
        ),
        ('timezone = "Europe/Berlim"\n[[rate]]\nper_gpu_hour = 1', "Berlim"),
    ],
)
def test_a_mistake_in_prices_stops_statements_but_no_report(store, config, text, named):
    load(store, a_run(**ON_GPU))
    config.write_text(text)
    for command in ("accounts", "bill show 2026-03", "bill close 2026-03"):
        assert named in kpulse_in_process(*command.split(), status=1).stderr, command
    cost = as_json("report", "1")[0]["cost"]
    assert (cost["total"], named in cost["mistake"]) == (None, True)
    kpulse_in_process("sync")


def test_each_year_has_its_own_grid_factor(store, config):
    new_year = 1767225600
    load(store, a_run(start=new_year - HOUR, seconds=2 * HOUR, cpu_seconds=8 * HOUR))
    config.write_text("[carbon]\ngrams_per_kwh = 900\ngrams_per_kwh_by_year = {2025 = 100}")
    rows = as_json("accounts", "--by", "year")
    assert {row["year"]: 1000 * row["co2_kg"] / row["energy_kwh"] for row in rows} == approx(
        {"2025": 100, "2026": 900}
    )


def test_statements_go_by_state_and_node_and_sort_by_cost(store, config):
    config.write_text(RATES)
    load(
        store,
        a_run("1", node_list="n[1-2]", cpus=8, cpu_seconds=8 * HOUR),
        a_run("2", node_list="n2", cpus=1, state="FAILED", account="law", gpus=9, gpu_model="odd"),
    )

    def hours_by(key):
        return {row[key]: row["core_hours"] for row in as_json("accounts", "--by", key)}

    assert hours_by("node") == {"n1": 4, "n2": 5}
    assert hours_by("state") == {"COMPLETED": 8, "FAILED": 1}
    for sort, first in ((), "physics"), (("--sort", "cost"), "law"):
        rows = as_json("accounts", "--top", "1", *sort)
        assert [row["account"] for row in rows] == [first, "Others"]
    header = kpulse_in_process("jobs", "--all").stdout.splitlines()[0].split()
    assert {"Account", "Cost"} <= set(header)


def test_each_node_of_a_job_says_what_its_figures_leave_out(store):
    load(store, a_run(node_list="n[1-3]"))
    rows = as_json("accounts", "--by", "node")
    assert [(row["energy_leaves_out"], row["billing_hours"]) for row in rows] == [("cpu", None)] * 3


def test_a_tiny_figure_gets_a_smaller_unit(store):
    load(store, a_run(seconds=1, cpus=1, cpu_seconds=0.001, memory_bytes=2**20))
    text = kpulse_in_process("accounts").stdout
    assert ("0.0000" in text, "1.00 s" in text, "Wh" in text) == (False, True, True)
