"""`kpulse analyze`, as its user runs it."""

import csv
import io
import json

import pytest
from click.testing import CliRunner
from pytest import approx

from kempnerpulse.cli import main
from kempnerpulse.topics.table import TOPICS

from .runs import MARCH, a_run, load
from .support import ROOT, kpulse, kpulse_json
from .test_analytics_site import PRICES, profiled_jobs, snapshot
from .workloads import random_runs


def analyze(*arguments, status=0):
    done = CliRunner().invoke(main, ["analyze", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done


def rows(*arguments):
    return json.loads(analyze(*arguments, "--format=json").stdout)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    store = tmp_path_factory.mktemp("site")
    profiled_jobs(store)
    load(store, *random_runs(5, MARCH, 40), a_run("904", account="=cmd()\x1b[2J", cpus=9000))
    snapshot(store, MARCH, ("MIXED", ["gpu"], 4), ("IDLE+DRAIN", ["gpu"], 0))
    (store / "site.toml").write_text(PRICES)
    return "--store", store, "--config", store / "site.toml"


def test_alone_it_lists_the_topics_which_are_all_documented():
    listed, manual = analyze().stdout, (ROOT / "docs/analytics.md").read_text()
    assert [row["topic"] for row in rows()] == list(TOPICS)
    assert all(f"  {name} " in listed and f"`{name}`" in manual for name in TOPICS)


@pytest.mark.parametrize("name", TOPICS)
def test_every_topic_draws_and_exports(site, name):
    key = "partition" if "occupancy" in name else "account"
    by = ["--by", key, "--top", 2] if "by" in TOPICS[name].options.split() else []
    lines = analyze(name, *by, *site).stdout.splitlines()
    assert (lines[0].startswith("SIMULATED"), lines[1]) == (True, TOPICS[name].about)
    assert all(len(line) <= 80 and line.isprintable() for line in lines)
    exported = rows(name, *site)
    assert any(row["simulated"] for row in exported)
    assert len({tuple(row) for row in exported}) == 1


def test_figures_agree_with_accounts(site):
    chosen = *site, "--since", "2026-03-01T00:30", "--until", "2026-03-05", "--state", "completed"
    billed = kpulse_json("accounts", *chosen)
    assert rows("consumers", *chosen) == [approx(row) for row in billed]
    for name, column, theirs in (
        ("core-hours", "running", "core_hours"),
        ("energy", "energy_kwh", "energy_kwh"),
        ("co2", "co2_kg", "co2_kg"),
        ("cost", "cost", "cost"),
    ):
        found = rows(name, "--by", "Account", "--resolution", "month", *chosen)
        assert {row["account"]: row[column] for row in found} == approx(
            {row["account"]: row[theirs] for row in billed}
        )


def test_a_chart_and_its_csv(store):
    load(
        store, a_run("1", submit_unix_seconds=MARCH), a_run("2", MARCH + 7200, account="=x", cpus=8)
    )
    arguments = "cores", "--by", "account", "--resolution", "hour"
    table = list(csv.DictReader(io.StringIO(analyze(*arguments, "--format=csv").stdout)))
    assert [(r["account"], r["time"], r["running"], r["capacity"]) for r in table[2:4]] == [
        ("'=x", "2026-03-01T02:00:00+00:00", "8.0", ""),
        ("physics", "2026-03-01T00:00:00+00:00", "4.0", ""),
    ]
    lines = analyze(*arguments).stdout.splitlines()
    assert (lines[2].split(), lines[9].split()) == (["8", "██████"], ["0", "██████", "██████"])
    assert lines[-1].startswith("Core-hours: 12.0. Utilization: unknown")


def test_an_ascii_terminal(site, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    drawn = kpulse("analyze", "co2", *site).stdout
    assert ("##" in drawn, "?" in drawn) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("loads", 2, "Choose from cores, core-hours"),
        ("cores --by colour", 2, "Choose from Account, User"),
        ("cores --resolution fortnight", 2, "1hour, 1day"),
        ("cores --since 1990 --until 2026 --resolution minute", 2, "coarser resolution"),
        ("cores --since 2026 --until 2025", 2, "--since must be before"),
        ("cores --top 3", 2, "--top needs --by"),
        ("kpi --by user", 2, "--by does not apply to kpi"),
        ("cores --since 2001 --until 2002", 0, "No job matches"),
        ("records --user nobody", 0, "No job matches"),
        ("gpu-use --account biology", 0, "no measured GPU use"),
    ],
)
def test_what_is_wrong_or_empty_is_said(site, arguments, status, said):
    done = analyze(*arguments.split(), *site, status=status)
    assert (done.stdout, said in done.stderr) == ("", True), done.stderr
