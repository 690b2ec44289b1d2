"""Metrics that no later stage has heard of, from a journal to the summary and through pruning."""

import math

import h5py
import numpy as np
import pytest
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.resummarise import resummarise
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.core.metrics.catalogue import MONOTONIC
from kempnerpulse.core.metrics.gpu import POWER
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.sampler.journal import GPU, HOST, Journal
from kempnerpulse.summary.metrics import job_metrics
from kempnerpulse.summary.node import NodeFacts
from tests.support import assert_holds, kpulse_in_process
from tests.support.runs import MARCH, a_job, report_of, steady_host, store_run

READ = Metric("read_bytes", "bytes", "counter", "Read", show=("table", "trend"))
RATE = Metric("requests_per_second", "1/s", "gauge", "Requests")
QUEUE = Metric("queue_depth", "count", "peak", "Queue")
MODE = Metric("mode", "code", "state", "Mode")
METRICS = READ, RATE, QUEUE, MODE
PRUNE = "prune", "--older-than", "2026-04-01"


def readings(t):
    """It reads 100 bytes a second, and for one minute 1,000."""
    return steady_host()(t) | {
        READ.name: 5e9 + 100 * t + 900 * min(max(t - 600, 0), 60),
        RATE.name: 30 if t % 3 == 0 else 0,
        QUEUE.name: 2**24 + 1 if t == 777 else 1,
        MODE.name: 1 if t < 1000 else 7,
    }


def a_file(store, host=readings, metrics=METRICS, on=None, **facts):
    return store_run(store, a_job(seconds=1800, **facts), on, host=host, metrics=metrics, step=1)


def figures(stats):
    return [stats[key] for key in ("total", "mean", "peak", "last", "coverage_fraction")]


def stats_of(path):
    summary = read_summary(path)
    return job_metrics(summary["job"], summary["nodes"])


def test_each_kind_gets_its_own_statistics(store):
    stats = stats_of(path := a_file(store))
    assert figures(stats[READ.name]) == approx([234_000, 130, 1000, None, 1])
    assert figures(stats[RATE.name]) == approx([None, 10, 30, None, 1])
    assert figures(stats[QUEUE.name]) == [None, None, 2**24 + 1, None, 1]
    assert figures(stats[MODE.name]) == [None, None, None, 7, 1]
    assert (stats[RATE.name]["label"], stats[RATE.name]["unit"]) == ("Requests", "1/s")
    trends = read_summary(path)["nodes"][0]["trends"]
    assert (trends[READ.name][0], max(trends[READ.name]), RATE.name in trends) == (100, 1000, False)
    assert_holds(resummarise(path), read_summary(path))


def test_the_file_describes_them(store):
    with h5py.File(a_file(store)) as file:
        host = file["nodes/n1/host"]
        attributes = [host[RATE.name].attrs[key] for key in ("units", "kind", "label")]
        assert attributes == [b"1/s", b"gauge", b"Requests"]
        assert [host[m.name].dtype.itemsize for m in METRICS] == [8, 4, 8, 8]


def test_pruning_follows_the_kind(store):
    path = a_file(store)
    before = read_summary(path)
    kpulse_in_process(*PRUNE)
    with open_job(path) as file:
        host = file.host_arrays("n1")
    times = host[MONOTONIC.name] - 1000
    assert times.tolist() == [0, 300, 600, 900, 999, 1000, 1200, 1500, 1800]
    assert host[READ.name][-1] - host[READ.name][0] == 234_000
    assert np.diff(times) @ host[RATE.name][1:] == approx(10 * 1800)
    assert host[QUEUE.name].max() == 2**24 + 1
    assert host[MODE.name][4:6].tolist() == [1, 7]
    assert read_summary(path) == before


def test_a_slow_metric_has_no_gaps_between_its_readings_and_is_pruned_too(store):
    def host(t):
        return readings(t) if t % 30 == 5 else steady_host()(t)

    slow = [metric._replace(slow=True) for metric in (READ, RATE)]
    path = store_run(
        store,
        a_job(seconds=1800),
        host=lambda t: {k: v for k, v in host(t).items() if k not in (QUEUE.name, MODE.name)},
        metrics=slow,
        step=1,
        longest_gap_seconds=3,
    )
    assert [s["covered_seconds"] for s in stats_of(path).values()] == [1770, 1770]
    kpulse_in_process(*PRUNE)
    with open_job(path) as file:
        kept = file.host_arrays("n1")[READ.name]
    assert (len(kept), np.nanmax(kept) - np.nanmin(kept)) == (
        14,
        stats_of(path)[READ.name]["total"],
    )


def test_what_was_not_measured_lowers_the_coverage_and_no_figure(store):
    def half(t):
        return readings(t) if t >= 900 else steady_host()(t)

    on = {"n2": {"host": half}, "n3": {"host": steady_host()}}
    stats = stats_of(a_file(store, on=on, nodes=["n1", "n2", "n3"]))
    assert figures(stats[READ.name]) == approx([324_000, 120, 1000, None, 0.5])
    assert figures(stats[RATE.name]) == approx([None, 10, 30, None, 0.5])


def test_a_counter_that_is_reset_or_infinite_loses_only_those_intervals(store):
    def host(t):
        return {READ.name: math.inf if t == 100 else 100 * (t % 1000)}

    stats = stats_of(a_file(store, host, [READ]))[READ.name]
    assert (figures(stats)[:3], stats["covered_seconds"]) == (approx([179_900, 100, 100]), 1799)


def test_a_value_of_the_whole_node_is_never_summed_into_the_job(store):
    path = a_file(store, metrics=[READ._replace(scope="node"), *METRICS[1:]], nodes=["n1", "n2"])
    assert figures(stats_of(path)[READ.name]) == approx([None, 130, 1000, None, 1])
    assert read_summary(path)["nodes"][0]["metrics"][READ.name]["total"] == approx(234_000)


def sealed(tmp_path, write):
    write(journal := Journal(str(tmp_path / "journal"), print))
    journal.close()
    with open(tmp_path / "journal", "rb") as file:
        seal(file, a_job(), NodeFacts("n1", MARCH, MARCH + 60, 4), tmp_path / "part")
    return Parts([tmp_path / "part"]).nodes["n1"]


def test_a_column_that_a_journal_lacks_is_not_measured(tmp_path):
    """So it is for every job that runs while a release with a new column is installed."""
    device = {"index": 0, "uuid": "GPU-0", "board_uuid": "GPU-0", "model": "Simulated H100"}
    device |= {"mig_instance": None, "board_share": 1, "shared": False, "simulated": True}

    def write(journal):
        journal.declare({"kind": "host", "columns": ["cpu_seconds"], "longest_gap_seconds": 90})
        source = {"source": "simulated", "provenance": "replay"}
        columns = [POWER.name, "device_share"]
        journal.declare({"kind": "gpu", "columns": columns, "devices": [device]} | source)
        for t in (0, 60):
            journal.row(HOST, (t, MARCH + t, 2 * t))
            journal.row(GPU, (t, MARCH + t, 300, 1))

    node = sealed(tmp_path, write)
    assert (node["cpu_seconds"], node["memory_peak_bytes"]) == (120, None)
    assert (node["gpus"][0]["energy_joules"], node["gpus"][0]["busy_fraction"]) == (18_000, None)


@pytest.mark.parametrize("stream", [HOST, 3])
def test_rows_that_nothing_describes_are_counted_as_lost(tmp_path, stream):
    node = sealed(tmp_path, lambda journal: journal.row(stream, (0, MARCH, 1)))
    assert node["damaged_journal_bytes"] == 24


def test_pruning_weighs_a_slow_gauge_as_the_summary_does(store):
    """Readings come in a burst when steps start, and each of those stands for only a second."""

    def host(t):
        burst = 120 < t <= 130
        return steady_host()(t) | {RATE.name: 400 if burst else 100 if t % 30 == 0 else None}

    path = a_file(store, host, [RATE._replace(slow=True)])
    kpulse_in_process(*PRUNE)
    with open_job(path) as file:
        assert file.host_arrays("n1")[RATE.name].tolist() == approx([100, 110] + [100] * 5)
    assert stats_of(path)[RATE.name]["mean"] == approx(100 + 10 / 6)


@pytest.mark.parametrize("failing", ["cpu_seconds", "memory_bytes"])
def test_cpu_or_memory_that_was_read_only_at_first_is_not_judged(store, failing):
    def host(t):
        return steady_host(0.5, 2**20)(t) | ({failing: None} if t > 720 else {})

    report = report_of(store_run(store, a_job(seconds=7200), host=host))
    assert report["coverage"]["fraction"] == approx(0.1)
    assert (report["judged"], report["findings"]) == (False, [])


def test_pruning_keeps_the_first_reading_from_which_a_plot_starts(store):
    """A command's first row is taken before it starts, and has no memory."""
    path = a_file(store, lambda t: readings(t) | ({} if t else {"memory_bytes": None}))
    kpulse_in_process(*PRUNE)
    with open_job(path) as file:
        assert (file.host_arrays("n1")[MONOTONIC.name][:3] - 1000).tolist() == [0, 1, 300]
