"""Declared metrics in a report, in the terminal and on the page. All figures are simulated."""

import io
import json
import re

import pytest

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.core import units
from kempnerpulse.core.config import Settings
from kempnerpulse.reports.build import build_report
from kempnerpulse.views.html.job import job_page
from kempnerpulse.views.terminal.job import show_report
from kempnerpulse.views.terminal.screen import Screen
from tests.support import ROOT, kpulse_json
from tests.support.browser import HOSTILE, text_of_page
from tests.support.runs import a_job, a_run, load, steady_host, store_run

MIB = 2**20


def stats(label, unit, kind, scope="job", show=("table",), coverage=1.0, **figures):
    described = {"label": label, "unit": unit, "kind": kind, "scope": scope, "show": list(show)}
    covered = {"covered_seconds": 7200 * coverage, "coverage_fraction": coverage}
    return described | dict.fromkeys(("total", "mean", "peak", "last")) | figures | covered


def waiting(**changes):
    figures = {"total": 864, "mean": 0.12, "peak": 0.8} | changes
    return stats("Waiting for a CPU", "seconds", "counter", **figures)


READ = stats(
    "Read from disk",
    "bytes",
    "counter",
    coverage=0.5,
    total=36000 * MIB,
    mean=10 * MIB,
    peak=200 * MIB,
)
INLET = stats("Inlet", "celsius", "gauge", scope="node", mean=24, peak=31)


@pytest.fixture
def report_with(store):
    """Call with each node's metrics, and optionally each node's trends of them."""

    def build(*metrics, trends=()):
        names = [f"n{at}" for at in range(len(metrics))]
        job = a_job(seconds=7200, nodes=names)
        summary = read_summary(store_run(store, job, host=steady_host(), step=30))
        for node, own in zip(summary["nodes"], metrics, strict=True):
            node["metrics"] = own
        for node, own in zip(summary["nodes"], trends, strict=False):
            node["trends"] |= own
        return build_report(summary, Settings())

    return build


def text_of(report):
    show_report(report, Screen(out := io.StringIO()))
    return out.getvalue()


def table_of(report):
    (table,) = (part for part in text_of(report).split("\n\n") if part.startswith("Metric"))
    return table


def cells_of(report):
    return [re.split(r"\s{2,}", line) for line in table_of(report).splitlines()]


def test_the_table_is_the_one_in_the_docs_and_the_page_has_the_same(report_with):
    metrics = {"wait": waiting(), "read": READ, "inlet": INLET}
    report = report_with(metrics, metrics)
    assert f"```\n{table_of(report)}\n```" in (ROOT / "docs/reports.md").read_text()
    page = text_of_page(job_page([report]))
    assert all(" ".join(line.split()) in page for line in table_of(report).splitlines())


def test_json_has_the_jobs_figures_and_each_nodes(report_with):
    report = report_with({"wait": waiting(), "inlet": INLET}, {"wait": waiting(total=0, mean=0)})
    report = json.loads(json.dumps(report))
    assert report["metrics"]["wait"] == waiting(mean=0.06) | {"covered_seconds": 14400}
    assert report["metrics"]["inlet"]["coverage_fraction"] == 0.5
    assert [list(node["metrics"]) for node in report["nodes"]] == [["wait", "inlet"], ["wait"]]


def test_one_node_takes_a_line_for_each_metric_and_only_the_columns_in_use(report_with):
    assert cells_of(report_with({"wait": waiting(coverage=0.97)})) == [
        ["Metric", "Total", "Mean", "Peak"],
        ["Waiting for a CPU", "14m 24s", "12% of the time", "80%"],
    ]


def test_a_state_shows_its_last_value_or_that_the_nodes_differ(report_with):
    def node(mode):
        return {
            "same": stats("Links", "count", "state", last=2),
            "other": stats("Mode", "count", "state", last=mode),
        }

    assert cells_of(report_with(node(0), node(1))) == [
        ["Metric", "Last"],
        ["Links", "2"],
        ["Mode", "varies by node"],
    ]


def test_there_is_no_table_without_a_figure_that_asks_for_one(report_with, store):
    report = report_with({"a": waiting(show=["ledger"]), "b": stats("Never read", "W", "gauge")})
    assert "Metric" not in text_of(report) + text_of_page(job_page([report]))
    load(store, a_run("7"))
    assert kpulse_json("report", "7")[0]["metrics"] == {}


def test_a_label_and_a_unit_stay_text(report_with):
    report = report_with({"odd": stats(f"[bold]\x1b{HOSTILE}", "<b>", "gauge", mean=1)})
    assert "[bold]\\x1b</script>" in text_of(report)
    assert f"{HOSTILE} 1.00 <b>" in text_of_page(job_page([report]))


def test_a_trend_is_the_mean_of_the_nodes_and_lines_up_with_the_others(report_with, monkeypatch):
    metrics = {"wait": waiting(show=["trend"]), "read": READ}
    first = {"wait": [1.0] * 24 + [0.0] * 23 + [None], "read": [1.0] * 48}
    report = report_with(metrics, metrics, trends=[first, {"wait": [0.2] * 24 + [0.0] * 24}])
    assert list(report["trends"]) == ["cpu_cores", "memory_bytes", "wait"]
    assert report["trends"]["wait"] == [0.6] * 24 + [0.0] * 23 + [None]
    drawn = f"{'▅' * 24}{'▁' * 23}   up to 60% a node"
    assert f"\n        Waiting for a CPU\n        {drawn}\n" in text_of(report)
    monkeypatch.setenv("COLUMNS", "100")
    assert f"\nWaiting for a CPU  {drawn}\n" in text_of(report)


def test_a_trend_below_zero_or_with_a_long_label_fits_the_screen(report_with):
    cold = stats("Cold " * 20, "celsius", "gauge", scope="node", show=["trend"], mean=-3)
    text = text_of(report_with({"cold": cold}, trends=[{"cold": [-40.0, 4.0] * 24}]))
    assert f"{'▁█' * 24}  up to 4 C" in text
    assert "(whole node)" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("value", "unit", "plain", "rate"),
    [
        (0.25, "seconds", "0.25 s", "25%"),
        (1.5 * MIB, "bytes", "1.50 MiB", "1.50 MiB/s"),
        (3, "count", "3", "3/s"),
        (0.4, "count", "0.400", "0.400/s"),
        (1234567.8, "count", "1.23M", "1.23M/s"),
        (360, "J", "100 mWh", "360 W"),
        (12, "packets", "12.0 packets", "12.0 packets/s"),
        (12, "", "12.0", "12.0/s"),
        (None, "bytes", "–", "–"),
    ],
)
def test_values_and_rates_are_spelled_by_their_unit(value, unit, plain, rate):
    assert (units.spell(value, unit), units.spell(value, unit, per_second=True)) == (plain, rate)


def test_levels_are_spelled_by_their_unit():
    spelled = [units.spell(*one) for one in ((0.5, "fraction"), (640, "W"), (70.6, "celsius"))]
    assert spelled == ["50%", "640 W", "71 C"]
