"""Simulated runs whose sampler died or whose job was suspended: no step or phase hides it."""

import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

from kempnerpulse import open_job
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.core.config import Settings
from kempnerpulse.reports.build import build_report
from kempnerpulse.sampler.gaps import RESPAWNED, RESPAWNED_EARLY, SAMPLER, UNKNOWN_PHASE
from kempnerpulse.views.html.samples import Samples
from tests.support import kpulse_in_process
from tests.support.release import released_source
from tests.support.runs import (
    GIB,
    a_job,
    report_of,
    said,
    steady_gpu,
    steady_host,
    store_run,
    write_part,
)
from tests.support.scenarios import cpu_job
from tests.support.spools import CLOCK

HOUR = 3600


def text(*arguments):
    return " ".join(kpulse_in_process(*arguments).stdout.split())


def outage(start, end):
    gap = {"kind": "gap", "source": SAMPLER, "cause": RESPAWNED}
    return gap | {"start": 1000 + start, "end": 1000 + end}


def steps(at, started=(), ended=()):
    return {"kind": "steps", "at": 1000 + at, "started": list(started), "ended": list(ended)}


def by_name(parts, *keys):
    return {part["name"]: tuple(part[key] for key in keys) for part in parts}


@pytest.fixture
def respawned(store):
    """Ten minutes, without a sampler from 205 s to 215 s: less than samples may be apart."""
    events = [steps(0, ["batch", "0"]), said(0, "load"), said(100, "train", 500), outage(205, 215)]
    events += steps(205, ended=["0"]), steps(215, ["1"]), said(205, UNKNOWN_PHASE, 500)
    events += [said(400, "test", 600)]
    times = [*range(206), *range(215, 601)]

    def host(t):  # Steady samples take so little room that pruning might gain nothing.
        return steady_host(memory=random.Random(t).uniform(GIB, 2 * GIB))(t)

    samples = {"host": host, "gpus": [steady_gpu()], "times": times, "events": events}
    return store_run(store, a_job(seconds=600), **samples)


def test_counters_cover_a_short_outage_and_levels_do_not(respawned):
    report = report_of(respawned)
    assert report["energy"]["gpu"] == {"joules": approx(300 * 600), "basis": "measured"}
    assert report["cpu"]["seconds"] == approx(1200)
    assert report["coverage"]["fraction"] == approx(590 / 600)
    shown = text("report", "1")
    assert "No sampler data on n1 for 10" in shown
    assert "Peaks may have been higher" in shown


def test_a_rise_over_an_outage_that_no_gpu_could_draw_is_not_energy(store):
    def gpu(t):
        counter_joules = 300 * t + np.where(t > 210, 5e6, 0)
        return steady_gpu()(t) | {"gpu_board_total_energy_joules": counter_joules}

    samples = {"times": [*range(206), *range(216, 601)], "events": [outage(205, 215)]}
    path = store_run(store, a_job(seconds=600), host=steady_host(), gpus=[gpu], **samples)
    report = report_of(path)
    assert report["gpus"][0]["metered_seconds"] == approx(589)
    assert report["energy"]["gpu"]["joules"] == approx(300 * 600)


def test_what_began_or_ended_in_an_outage_is_marked_in_every_format(respawned, store):
    report = report_of(respawned)
    found = by_name(report["steps"], "seconds", "complete")
    assert found == {"batch": (600, True), "0": (205, False), "1": (385, False)}
    assert report["steps"][0]["total_joules"] == approx(report["energy"]["total_joules"])
    assert by_name(report["phases"], "complete")["train"] == (False,)
    assert by_name(report["phases"], "complete")["test"] == (True,)
    assert re.search(r"train ≥1m 45s 50% 50% ≥\S+ Wh 500 ~\d", text("report", "1"))
    assert re.search(r"Joules per token ~\d", text("compare", "1", "1"))
    kpulse_in_process("report", "1", "--format", "html", "-o", page := store / "page.html")
    assert "≥1m 45s" in page.read_text()


def test_the_page_and_a_pruned_file_keep_the_outage(respawned):
    def blank_seconds():
        samples = Samples(build_report(read_summary(respawned), Settings(), file=respawned))
        return np.isnan(samples.series["busy"].high).sum() * samples.bin_seconds

    assert blank_seconds() == approx(10, abs=2)
    kpulse_in_process("prune", "--older-than", "2026-04-01", "--interval", "60")
    with open_job(respawned) as file:
        clock = list(file.gpu_arrays("n1")[CLOCK])
    assert len(clock) < 20
    assert {1205, 1215} <= set(clock)
    assert blank_seconds() == approx(10, abs=2)


def test_a_short_outage_that_no_counter_covers_is_modelled(store):
    samples = {"gpus": [steady_gpu()], "times": [*range(3, 9), *range(16, 21)]}
    events = [outage(0, 2.9) | {"cause": RESPAWNED_EARLY}, outage(8, 15.9), said(18, "last")]
    path = store_run(store, a_job(seconds=20), host=steady_host(), events=events, **samples)
    report = report_of(path)
    assert by_name(report["phases"], "complete") == {"(none)": (False,), "last": (True,)}
    energy = report["energy"]
    assert energy["gpu"]["joules"] == approx(300 * 20)
    assert energy["unsampled_joules"]["gpu"] == approx(300 * 3)


@pytest.mark.parametrize(("kernel_gib", "advised"), [(4, True), (63, False)])
def test_after_an_outage_only_the_kernels_peak_allows_less_memory(store, kernel_gib, advised):
    job, samples = cpu_job(gib=4, kernel_gib=kernel_gib)
    report = report_of(store_run(store, job, **samples | {"events": [outage(601, 609)]}))
    assert ("excess-memory" in [finding["id"] for finding in report["findings"]]) == advised


@pytest.mark.parametrize("complete", [True, False])
def test_a_kernels_peak_that_was_not_read_after_the_last_step_is_no_bound(store, complete):
    job, samples = cpu_job(gib=4, kernel_gib=10)
    report = report_of(store_run(store, job, **samples | {"complete": complete}))
    (line,) = (one for one in report["suggestion"]["lines"] if "--mem" in one["option"])
    assert line["certain"] == report["nodes"][0]["complete"] == complete
    assert line["option"] == "--mem=12G"


@pytest.mark.parametrize("first_release", [False, True])
def test_a_phase_that_a_meter_missed_in_part_is_marked(store, first_release):
    def failing(t):
        return steady_gpu()(t) if t <= 2000 else {}

    events = [said(0, "load"), said(1000, "train", 1000)]
    samples = {"host": steady_host(), "gpus": [steady_gpu(), failing], "events": events}
    summary = read_summary(store_run(store, a_job(seconds=HOUR), **samples))
    for phase in summary["phases"] if first_release else ():
        del phase["unseen"]
    phases = build_report(summary, Settings())["phases"]
    assert by_name(phases, "complete", "energy_leaves_out") == {
        "load": (True, ["gpu"] if first_release else []),
        "train": (True, ["gpu"]),
    }
    shown = text("report", "1")
    assert re.search(r"train 43m 20s 50% 50% ≥\S+ Wh \S+ \S+ ≥\d", shown)
    assert "Energy marked ≥ leaves out some GPUs." in shown


def test_a_step_after_one_nodes_sampling_stopped_is_marked(store):
    events = [steps(0, ["0"]), steps(100, ended=["0"])]
    on = {"n1": {"events": [*events, steps(400, ["1"])]}}
    on["n2"] = {"events": events, "times": range(0, 201, 10), "complete": False}
    job = a_job(seconds=600, nodes=["n1", "n2"], memory_bytes=GIB)
    report = report_of(store_run(store, job, on, host=steady_host()))
    assert by_name(report["steps"], "complete") == {"0": (True,), "1": (False,)}


def test_the_first_release_merges_parts_with_outages_and_reports_such_a_job(store, tmp_path):
    job = a_job(seconds=600, nodes=["n1", "n2"])
    events = [steps(0, ["0"]), said(5, "train", 9), outage(201, 209)]
    samples = {"host": steady_host(), "gpus": [steady_gpu()], "events": events}
    parts = [str(write_part(tmp_path / node, job, node, **samples)) for node in job["nodes"]]
    merge = f"""
from pathlib import Path
from kempnerpulse.archive.merge import Parts
from kempnerpulse.archive.store import Store
Parts(list(map(Path, {parts}))).publish({job}, Store(Path({str(store)!r})), private=False)
"""
    source = released_source(tmp_path / "release")
    subprocess.run([sys.executable, "-c", merge], cwd=source, check=True)
    report = report_of(*store.glob("jobs/*/*/1@*.h5"))
    assert report["energy"]["gpu"]["joules"] == approx(2 * 300 * 600)
    assert by_name(report["steps"], "nodes", "complete") == {"0": (2, False)}

    store_run(store, job | {"id": "2", "raw_id": "2"}, **samples)
    command = [sys.executable, "-m", "kempnerpulse", "report", "2"]
    assert "the sampler died" in subprocess.check_output(command, cwd=source, text=True)


def test_a_suspension_is_taken_out_of_a_step_that_spans_the_run_and_marks_the_others(store):
    def host(t):
        return {"cpu_seconds": 4 * min(t, HOUR)}

    def gpu(t):
        return {"gpu_nvml_busy_time_fraction": float(t <= HOUR)}

    job = a_job(seconds=4 * HOUR, elapsed_seconds=HOUR)
    events = [steps(0, ["batch"]), steps(HOUR / 2, ["0"])]
    store_run(store, job, host=host, gpus=[gpu], events=events, step=20)
    (report,) = json.loads(kpulse_in_process("report", "1", "--format", "json").stdout)
    assert by_name(report["steps"], "suspended_seconds", "cpu_efficiency", "gpu_busy_fraction") == {
        "batch": (3 * HOUR, approx(1), approx(1)),
        "0": (None, approx(1 / 7), approx(1 / 7)),
    }
    assert re.search(r"100% 100% .* ≥14% ≥14% .* time spent suspended", text("report", "1"))
