"""`kpulse analyze metrics`, on simulated runs whose figures can be worked out by hand."""

import csv
import json
import shutil

import pytest
from pytest import approx

from kempnerpulse.core.metrics.model import Metric
from tests.support import DATA
from tests.support import kpulse_in_process as kpulse
from tests.support.runs import MARCH, a_job, a_run, load, steady_host, store_run
from tests.support.sites import READ_BYTES, reading_job

METRICS = [
    READ_BYTES,
    Metric("threads", "count", "gauge", "Threads"),
    Metric("swap_bytes", "bytes", "peak", "Swap"),
    Metric("governor", "code", "state", "Governor"),
    Metric("sent_bytes", "bytes", "counter", "Sent", scope="node"),
]


def measuring(level):
    """Every gauge stands at `level`, and every counter rises by that in a second."""
    return lambda t: {m.name: level * t if m.kind == "counter" else level for m in METRICS}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    store = tmp_path_factory.mktemp("site")
    store_run(store, a_job("1", MARCH, 600), host=measuring(10), metrics=METRICS)
    # Of its 1,200 node-seconds, 900 are sampled.
    store_run(
        store,
        a_job("2", MARCH + 3300, 600, nodes=["n1", "n2"], account="law"),
        on={"n2": {"times": range(0, 301, 10), "complete": False}},
        host=measuring(40),
        metrics=METRICS,
    )
    store_run(store, a_job("3", MARCH, 600), host=steady_host())
    load(store, a_run("4", account="art"), a_run("5", account="art"))
    return "--store", store


def analyze(*arguments):
    return kpulse("analyze", "metrics", *arguments)


def rows(*arguments):
    return json.loads(analyze(*arguments, "--format=json").stdout)


def figures(row):
    return [row[name] for name in ("total", "mean", "peak")]


def test_each_kind_gives_its_own_figures(site):
    found = {row["metric"]: row for row in rows(*site)}
    mean = (10 * 600 + 40 * 900) / 1500
    assert found["read_bytes"] == {
        "metric": "read_bytes",
        "label": "Read",
        "unit": "bytes",
        "kind": "counter",
        "scope": "job",
        "runs": 2,
        "runs_without": 3,
        "runs_crossing_edge": 0,
        "total": approx(42_000),
        "mean": approx(mean),
        "peak": approx(40),
        "coverage_fraction": approx(1500 / 1800),
        "simulated": False,
    }
    assert figures(found["threads"]) == [None, approx(mean), 40]
    assert figures(found["swap_bytes"]) == [None, None, 40]
    assert figures(found["governor"]) == [None, None, None]
    assert figures(found["sent_bytes"]) == [None, approx(mean), approx(40)]
    assert (found["sent_bytes"]["scope"], found["governor"]["runs"]) == ("node", 2)


def test_groups_and_filters(site):
    def read(*arguments):
        chosen = (row for row in rows(*site, *arguments) if row["metric"] == "read_bytes")
        return [(r["account"], r["runs"], r["runs_without"], r["total"]) for r in chosen]

    law, physics = ("law", 1, 0, approx(36_000)), ("physics", 1, 1, approx(6000))
    assert read("--by", "account") == [law, physics, ("art", 0, 2, None)]
    assert read("--by", "account", "--top", 1) == [law, ("Others", 1, 3, approx(6000))]
    assert read("--by", "account", "--account", "physics") == [physics]


def test_a_run_that_crosses_an_edge_is_split_by_time_and_that_is_said(site):
    edge = "2026-03-01T01:00"
    before, after = (
        next(row for row in rows(*site, side, edge) if row["metric"] == "read_bytes")
        for side in ("--until", "--since")
    )
    assert figures(before) == approx([24_000, (10 * 600 + 40 * 450) / 1050, 40])
    assert figures(after) == approx([18_000, 40, 40])
    assert before["coverage_fraction"] == approx(1050 / 1200)
    assert [(row["runs"], row["runs_crossing_edge"]) for row in (before, after)] == [(2, 1), (1, 1)]
    assert "cross an edge" in analyze(*site, "--since", edge).stderr
    assert analyze(*site, "--since", "2026-03").stderr == ""


def test_text_spells_units_and_marks_what_is_the_nodes(site):
    lines = [" ".join(line.split()) for line in analyze(*site).stdout.splitlines()]
    assert "Read 2 3 41.0 KiB 28.0 B/s 40.0 B/s 83%" in lines
    assert "Sent (whole node) 2 3 – 28.0 B/s 40.0 B/s 83%" in lines
    assert "includes other jobs" in " ".join(lines)
    grouped = [" ".join(line.split()) for line in analyze(*site, "--by=account").stdout.split("\n")]
    at = grouped.index("Threads Runs Without Total Mean Peak Sampled")
    assert grouped[at + 1 : at + 4] == [
        "law 1 0 – 40 40 75%",
        "physics 1 1 – 10 10 100%",
        "art 0 2 – – – –",
    ]


def test_csv_has_the_columns_of_json_and_leaves_the_unknown_empty(site):
    exported = list(csv.DictReader(analyze(*site, "--format=csv").stdout.splitlines()))
    assert [list(row) for row in exported] == [list(row) for row in rows(*site)]
    assert {row["metric"] for row in exported if row["total"]} == {"read_bytes"}


def test_a_name_with_two_units_is_not_added_up_and_has_its_latest_label(store):
    declared = [READ_BYTES._replace(label="Was read"), READ_BYTES, READ_BYTES._replace(unit="MiB")]
    for number, metric in enumerate(declared, 1):
        job = a_job(str(number), MARCH + number, account=f"a{number}")
        store_run(store, job, host=lambda t: {"read_bytes": t}, metrics=[metric])
    found = [(row["unit"], row["label"], row["total"], row["runs_without"]) for row in rows()]
    assert found == [("MiB", "Read", 60, 2), ("bytes", "Read", 120, 1)]
    assert {row["label"] for row in rows("--by", "account")} == {"Read"}


def test_a_run_of_no_length_has_a_peak_and_nothing_over_time(store):
    store_run(store, a_job(seconds=0), host=measuring(10), metrics=METRICS)
    (threads,) = (row for row in rows() if row["metric"] == "threads")
    assert [*figures(threads), threads["coverage_fraction"]] == [None, None, 10, None]


def test_no_metrics_are_explained(site, store):
    assert rows(*site, "--account", "art") == []
    assert "no metrics for these jobs" in analyze(*site, "--account", "art").stderr
    assert "No job matches" in analyze(*site, "--account", "nobody").stderr

    shutil.copytree(DATA / "formats/1-more/compacted-ledger", store / "ledger")
    advice = "stored 1 profiled run without metrics. `kpulse sync --rebuild`"
    assert advice in analyze().stderr
    reading_job(store, a_job("31"))
    assert (advice in analyze().stderr, rows()[0]["runs_without"]) == (True, 4)
