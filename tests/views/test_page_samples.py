"""What a page draws, checked without a browser."""

import json
import math
import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.views.html.bands import phase_bands, step_lanes
from kempnerpulse.views.html.downsample import Series, bin_edges
from kempnerpulse.views.html.job import job_page
from kempnerpulse.views.html.samples import Stretch
from tests.support import kpulse
from tests.support.runs import GIB, a_job, steady_gpu, steady_host, store_run
from tests.support.training import full_report

DAY = 86400


def figures(path):
    page = job_page([full_report(path)])
    found = re.findall(r'aria-label="([^"]*)"></div>\n<script type="application/json">(.*)</', page)
    return {title: json.loads(text) for title, text in found}


def line(figure, name):
    """Its x and y, with NaN for gaps."""
    (trace,) = (trace for trace in figure["data"] if trace.get("name") == name)
    y = np.array(trace["y"], float)
    return trace["x0"] + trace["dx"] * np.arange(len(y)), y


readings = st.tuples(st.integers(1, 50), st.none() | st.integers(0, 100))


@given(st.lists(readings, min_size=1, max_size=40), st.integers(1, 20), st.integers(1, 40))
def test_bins_agree_with_counting_second_by_second(pauses_and_values, width, block):
    times = np.cumsum([pause for pause, _ in pauses_and_values]).astype(float)
    values = np.array([value for _, value in pauses_and_values], float)
    edges = np.arange(0, times[-1] + width, width)
    series = Series(edges, longest_gap_seconds=30)
    for at in range(0, len(times), block):
        series.add_gauge(times[at : at + block], values[at : at + block])

    held = [[] for _ in edges[1:]]
    known = [(int(t), v) for t, v in zip(times, values, strict=True) if not math.isnan(v)]
    for (before, _), (now, value) in pairwise([(-99, None), *known]):
        joined = now - before <= 30
        for second in range(before if joined else now - 1, now):
            held[second // width].append((value, 1 if joined else 0.001))
    for at, pieces in enumerate(held):
        expected = [math.nan] * 3
        if pieces:
            seen, seconds = zip(*pieces, strict=True)
            expected = [min(seen), np.average(seen, weights=seconds), max(seen)]
        found = [series.low[at], series.mean()[at], series.high[at]]
        assert found == pytest.approx(expected, nan_ok=True, abs=1e-6)


@pytest.mark.parametrize("seconds", [0, 0.05, 61, DAY, 400 * DAY])
def test_bins_cover_any_run_and_are_few(seconds):
    edges = bin_edges(0, seconds)
    assert 2 <= len(edges) <= 2881
    assert edges[-1] >= seconds


def test_one_sample_of_a_day_keeps_its_peak_and_a_gap_stays_a_gap(store):
    def gpu(t):
        return {fields.BUSY.name: float(t != 70_000), fields.POWER.name: 690 if t == 5000 else 300}

    def host(t):
        return {"cpu_seconds": 2 * t, "memory_bytes": (7 if t == 5000 else 1) * GIB}

    times = [t for t in range(0, DAY + 1, 10) if not 10 * 3600 < t < 12 * 3600]
    gpus = [gpu, steady_gpu(watts=100, busy=1)]
    drawn = figures(store_run(store, a_job(seconds=DAY), host=host, gpus=gpus, times=times))

    for title, peak in (("GPU power", 690), ("Memory", 7)):
        hours, highest = line(drawn[title], "highest")
        assert np.nanmax(highest) == peak > np.nanmax(line(drawn[title], "mean")[1])
        assert hours[np.nanargmax(highest)] == pytest.approx(5000 / 3600, abs=0.01)
    assert np.nanmin(line(drawn["GPU activity"], "lowest")[1]) == 0
    assert np.nanmax(line(drawn["CPU"], "highest")[1]) == 2
    for title in ("GPU activity", "GPU power", "CPU", "Memory"):
        hours, highest = line(drawn[title], "highest")
        assert hours[np.isnan(highest)][[0, -1]] == pytest.approx([10, 12], abs=0.02)
    heat = np.array(drawn["Each GPU"]["data"][0]["z"], float)
    assert np.isnan(heat).mean(axis=1) == pytest.approx([1 / 12] * 2, abs=0.002)
    assert "GPU memory" not in drawn  # It was not measured.


def test_a_pruned_run_is_drawn_from_what_is_left_and_says_so(store):
    path = store_run(store, a_job(seconds=DAY), host=steady_host(cores=2))
    kpulse("prune", "--older-than", "2026-04-01", "--interval", 300)
    assert set(line(figures(path)["CPU"], "mean")[1]) == {2}
    assert "thinned to one every 300 s" in job_page([full_report(path)])
    kpulse("prune", "--older-than", "2026-04-01", "--drop")
    assert not figures(path)
    assert "its samples were dropped" in job_page([full_report(path)])


def test_a_sample_just_after_a_tick_makes_no_false_peak_of_cpu(store):
    def host(t):
        return {"cpu_seconds": 2 * t + 0.04 * (t > 5)}

    times = sorted([*range(11), 5.001])
    drawn = figures(store_run(store, a_job(seconds=10), host=host, times=times))
    assert np.nanmax(line(drawn["CPU"], "highest")[1]) == pytest.approx(2.04)


def test_other_witnesses_stand_in_for_busy_time_and_power(store):
    def gpu(t):
        return {fields.ENGINE.name: 0.4, fields.ENERGY.name: 250 * (t % 40)}  # It resets once.

    drawn = figures(store_run(store, a_job(), gpus=[gpu]))
    assert set(line(drawn["GPU activity"], "busy")[1]) == {40}
    watts = line(drawn["GPU power"], "mean")[1]
    assert np.nanmin(watts) == np.nanmax(watts) == 250


def test_one_idle_gpu_shows_among_hundreds(store):
    gpus = [steady_gpu(busy=float(index != 5)) for index in range(130)]
    (heat,) = figures(store_run(store, a_job(), host=steady_host(), gpus=gpus))["Each GPU"]["data"]
    assert len(heat["z"]) == 65
    assert [name for name, row in zip(heat["y"], heat["z"], strict=True) if not any(row)] == [
        "4 to 5"
    ]


def test_phases_that_change_too_often_give_way_to_the_main_one():
    phases = []
    for t in range(20_000):
        main, other = ("train", "load") if t < 15_000 else ("load", "train")
        phases += [Stretch(main, t, t + 0.8), Stretch(other, t + 0.8, t + 1)]
    assert phase_bands(phases) == [("train", 0, 15_000), ("load", 15_000, 20_000)]


def test_steps_that_run_at_once_get_lanes_and_the_longest_stay():
    batch, first, second = Stretch("batch", 0, 99), Stretch("0", 1, 60.2), Stretch("1", 60, 98)
    assert step_lanes([first, second, batch]) == [[batch], [first, second]]
    lanes = step_lanes([Stretch(str(n), 0, n) for n in range(5000)])
    assert [lane[0].name for lane in lanes] == ["4999", "4998", "4997", "4996"]


def test_a_declared_metric_is_drawn_as_its_kind_and_unit_ask(store):
    metrics = [
        Metric("sent_bytes", "bytes", "counter", "Sent"),
        Metric("wait_seconds", "seconds", "counter", "Waiting", scope="node", slow=True),
        Metric("inlet_celsius", "celsius", "gauge", "Inlet"),
        Metric("errors", "count", "counter", "Errors"),
        Metric("hidden", "count", "gauge", "Hidden", show=("table",)),
    ]

    def host(t):
        slow = {"wait_seconds": t / 4} if t % 30 == 0 else {}
        return slow | {"sent_bytes": 3 * 2**20 * t, "inlet_celsius": -5, "errors": 0, "hidden": 1}

    path = store_run(store, a_job(), host=host, metrics=metrics, step=1, longest_gap_seconds=3)
    drawn = figures(path)
    means = {title: set(line(figure, "mean")[1]) for title, figure in drawn.items()}
    assert means == {"Sent": {3}, "Waiting": {25}, "Inlet": {-5}}
    assert drawn["Inlet"]["layout"]["yaxis"]["range"][0] < -5
    page = job_page([full_report(path)])
    assert "MiB per second" in page
    assert "% of the time on the whole node, with other jobs" in page


def test_a_slow_counter_is_drawn_until_its_last_reading_just_after_a_tick(store):
    def host(t):
        return steady_host()(t) | ({"wait_seconds": t / 100} if t in (0, 10, 12.1) else {})

    metric = Metric("wait_seconds", "seconds", "counter", "Waiting", slow=True)
    job, times = a_job(seconds=12.1), [*range(13), 12.1]
    figure = figures(store_run(store, job, host=host, metrics=[metric], times=times))["Waiting"]
    assert set(line(figure, "mean")[1]) == {1}
    assert figure["layout"]["yaxis"]["range"] == [0, 104]
