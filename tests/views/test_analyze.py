"""`kpulse analyze`, as its user runs it."""

import csv
import io
import json
from contextlib import nullcontext

import pytest
from pytest import approx

from kempnerpulse.analytics import Workload
from kempnerpulse.cli import analyze as command
from kempnerpulse.views.analyze.topics import TOPICS
from tests import support
from tests.support import ROOT
from tests.support import kpulse_in_process as kpulse
from tests.support.runs import MARCH, a_run, load
from tests.support.sites import PRICES, profiled_jobs, snapshot
from tests.support.workloads import random_runs


def analyze(*arguments, status=0):
    return kpulse("analyze", *arguments, status=status)


def rows(*arguments):
    return json.loads(analyze(*arguments, "--format=json").stdout)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    store = tmp_path_factory.mktemp("site")
    hostile = a_run("904", account="=cmd()\x1b[2J", cpus=9000)
    profiled_jobs(store, *random_runs(5, MARCH, 40), hostile)
    snapshot(store, MARCH, ("MIXED", ["gpu"], 4), ("IDLE+DRAIN", ["gpu"], 0))
    (store / "site.toml").write_text(PRICES)
    return "--store", store, "--config", store / "site.toml"


def test_alone_it_lists_the_topics_which_are_all_documented():
    listed, manual = analyze().stdout, (ROOT / "docs/analytics.md").read_text()
    assert [row["topic"] for row in rows()] == list(TOPICS)
    assert all(f"  {name} " in listed and f"`{name}`" in manual for name in TOPICS)


@pytest.fixture(scope="module")
def workload(site):
    with Workload(site[1], config=site[3]) as shared:
        yield shared


@pytest.mark.parametrize("name", TOPICS)
def test_every_topic_draws_and_exports(workload, name, monkeypatch):
    # Opening the ledger costs as much as a topic.
    monkeypatch.setattr(command, "selected_workload", lambda *_, **__: nullcontext(workload))
    key = "partition" if "occupancy" in name else "account"
    by = ["--by", key, "--top", 2] if "by" in TOPICS[name].options.split() else []
    lines = analyze(name, *by).stdout.splitlines()
    assert (lines[0].startswith("SIMULATED"), lines[1]) == (True, TOPICS[name].about)
    assert all(len(line) <= 80 and line.isprintable() for line in lines)
    exported = rows(name, *["--top", 99] * (name == "records"))
    assert any(row["simulated"] for row in exported)
    assert len({tuple(row) for row in exported}) == 1
    assert len({name.lower() for name in exported[0]}) == len(exported[0])


def test_figures_agree_with_accounts(site):
    chosen = *site, "--since", "2026-03-01T00:30", "--until", "2026-03-05", "--state", "completed"
    billed = json.loads(kpulse("accounts", *chosen, "--format=json").stdout)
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


def test_waiting_gpus_come_from_the_request_and_what_is_unknown_is_said(tmp_path):
    (dump := tmp_path / "dump").write_text(
        "JobID|State|Submit|Start|Elapsed|ReqTRES|AllocTRES\n"
        "1|COMPLETED|2026-03-01T00:00:00|2026-03-01T00:00:00|01:00:00||cpu=1,gres/gpu=1\n"
        "2|PENDING|2026-03-01T00:00:00|Unknown|00:00:00|cpu=1,gres/gpu=2|\n"
        "3|PENDING|2026-03-01T00:00:00|Unknown|00:00:00||\n"
    )
    kpulse("import", "sacct", dump)
    done = analyze("gpus", "--resolution=hour", "--until=2026-03-09", "--format=json")
    assert [(r["running"], r["waiting"]) for r in json.loads(done.stdout)[:2]] == [(1, 2), (0, 0)]
    assert done.stderr.splitlines() == [
        "The ledger has no job after 2026-03-01 01:00; that time counts as idle.",
        "Left out: 1 run with an unknown number of GPUs.",
    ]


def test_an_ascii_terminal(site, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    drawn = support.kpulse("analyze", "co2", *site).stdout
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
        ("interarrival --account =cmd()\x1b[2J", 0, "A gap needs two jobs"),
        ("gpu-use --account biology", 0, "no measured GPU use"),
    ],
)
def test_what_is_wrong_or_empty_is_said(site, arguments, status, said):
    done = analyze(*arguments.split(), *site, status=status)
    assert (done.stdout, said in done.stderr) == ("", True), done.stderr
