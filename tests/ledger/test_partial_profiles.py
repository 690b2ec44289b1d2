"""Simulated runs that were sampled in part or suspended: no figure hides the gap."""

import csv
import json
import random
import re
import time

import pytest
from pytest import approx

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.store.live import live_file, write_live
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings, load_settings
from kempnerpulse.core.metrics.gpu import SHARE
from kempnerpulse.ledger.profile import profile_of
from kempnerpulse.reports import running
from kempnerpulse.reports.build import build_report
from kempnerpulse.sources.slurm.queue_entry import QUEUE_FIELDS, QueueEntry
from kempnerpulse.summary.model import fill_defaults
from tests.support import kpulse_in_process
from tests.support.runs import (
    GIB,
    MARCH,
    a_job,
    a_run,
    load,
    report_of,
    steady_gpu,
    steady_host,
    store_run,
    write_part,
)

HOUR = 3600
KWH = 3.6e6
BUSY = "gpu_nvml_busy_time_fraction"


def text(*arguments):
    return " ".join(kpulse_in_process(*arguments).stdout.split())


def as_json(*arguments):
    return json.loads(kpulse_in_process(*arguments, "--format", "json").stdout)


def until(seconds):
    return {"times": range(0, seconds + 1, 20), "complete": False}


def with_rapl(t):
    """A host whose four CPUs are all the job's, and draw 100 W and their memory 10 W."""
    meters = {"node_package_joules": 100 * t, "node_dram_joules": 10 * t, "node_cpu_seconds": 2 * t}
    return steady_host()(t) | meters


def one_hour_of(store, hours, **facts):
    job = a_job(seconds=hours * HOUR, **facts)
    return store_run(store, job, host=with_rapl, gpus=[steady_gpu()], node_cpus=4, **until(HOUR))


def as_first_released(summary):
    """The summary without the keys that the first release lacks, read as its files are."""
    for node in summary["nodes"]:
        del node["meters"], node["trends_from_seconds"], node["trends_until_seconds"]
        for gpu in node["gpus"]:
            del gpu["metered_seconds"], gpu["busy_sampled_seconds"]
        fill_defaults(node)
    return summary


@pytest.mark.parametrize("read", [lambda summary: summary, as_first_released])
def test_the_time_after_a_sampler_died_is_modelled_at_the_jobs_own_power(store, read):
    summary = read(read_summary(one_hour_of(store, 10)))
    energy = build_report(summary, Settings())["energy"]
    for name, kwh in {"gpu": 3, "cpu": 1, "memory": 0.1}.items():
        assert energy[name] == {"joules": approx(kwh * KWH), "basis": "modelled"}
        assert energy["measured_joules"][name] == approx(kwh * KWH / 10)
    assert (energy["measured_fraction"], energy["leaves_out"]) == (approx(0.1), [])
    hours = profile_of("1.h5", summary)["hours"]
    assert [hour["unsampled_gpu_joules"] / KWH for hour in hours] == approx([0] + [0.3] * 9)


@pytest.mark.parametrize("profiled_hours", [10, 2, 1])
def test_the_ledger_bills_all_ten_hours_even_if_the_epilog_never_came(store, profiled_hours):
    one_hour_of(store, profiled_hours)
    load(store, a_run(seconds=10 * HOUR, gpus=1))
    (row,) = as_json("accounts")
    assert row["energy_kwh"] == approx(4.1)
    assert row["measured_energy_fraction"] == approx(0.1)
    assert (row["gpu_hours"], row["idle_gpu_hours"]) == (10, approx(0.5))
    assert row["energy_leaves_out"] is None
    (report,) = as_json("report", "1")
    assert report["energy"]["gpu"]["joules"] == approx(3 * KWH)
    assert report["carbon"]["grams"] == approx(4.1 * 473)

    (first,) = as_json("accounts", "--until", "2026-03-01T01:00")
    (rest,) = as_json("accounts", "--since", "2026-03-01T01:00")
    assert (first["energy_kwh"], first["measured_energy_fraction"]) == approx((0.41, 1))
    assert (rest["energy_kwh"], rest["measured_energy_fraction"]) == approx((3.69, 0))
    assert "In all: ~4.10 kWh" in text("analyze", "energy")
    (waster,) = as_json("analyze", "wasters")
    assert (waster["measured_gpu_hours"], waster["idle_gpu_hours"]) == approx((1, 0.5))
    assert sum(row["measured_hours"] for row in as_json("analyze", "gpu-use")) == approx(1)
    assert "3.00 kWh 10% metered, the rest modelled" in text("report", "1")
    assert "~4.10" in text("jobs", "--all")


@pytest.mark.parametrize(("seconds", "late"), [(3, 1), (30, 4), (600, 20), (10 * HOUR, 50)])
def test_samples_that_begin_a_moment_late_change_nothing(store, seconds, late):
    samples = {"times": [*range(late, seconds, 20), seconds], "node_cpus": 4}
    path = store_run(store, a_job(seconds=seconds), host=with_rapl, gpus=[steady_gpu()], **samples)
    report = report_of(path)
    assert report["energy"]["gpu"] == {
        "joules": approx(300 * (seconds - late)),
        "basis": "measured",
    }
    assert (report["energy"]["measured_fraction"], report["energy"]["leaves_out"]) == (1, [])
    assert report["gpu"]["sampled_seconds"] == seconds
    assert None not in report["trends"]["gpu_watts"]


def test_a_phase_gets_no_share_of_the_time_after_the_samples(store):
    steps = [{"kind": "steps", "at": 1000, "started": ["0"], "ended": []}]
    job = a_job(seconds=10 * HOUR, memory_bytes=100 * GIB)
    path = store_run(store, job, host=steady_host(0), events=steps, **until(HOUR))
    (step,) = report_of(path)["steps"]
    assert step["total_joules"] == approx(100 * 0.3725 * HOUR)


def busy_for_an_hour(t):
    joules = 300 * min(t, HOUR) + 50 * max(0, t - HOUR)
    return {"gpu_board_total_energy_joules": joules, BUSY: float(t <= HOUR)}


@pytest.mark.parametrize("known_from", ["the controller", "accounting"])
def test_efficiencies_leave_suspended_time_out_and_energy_keeps_it(store, known_from):
    elapsed_seconds = HOUR if known_from == "the controller" else 10 * HOUR
    job = a_job(seconds=10 * HOUR, elapsed_seconds=elapsed_seconds)
    store_run(store, job, host=steady_host(0), gpus=[busy_for_an_hour], step=20)
    if known_from == "accounting":
        load(store, a_run(seconds=10 * HOUR, elapsed_seconds=HOUR, gpus=1))
    (report,) = as_json("report", "1")
    assert report["job"]["suspended_seconds"] == 9 * HOUR
    assert report["gpu"]["busy_fraction"] == report["gpus"][0]["busy_fraction"] == approx(1)
    assert report["energy"]["gpu"] == {"joules": approx(0.75 * KWH), "basis": "measured"}
    assert re.search(r"Suspended for 9h 00m.* about 450 Wh by the GPUs", text("report", "1"))
    (row,) = as_json("accounts")
    assert (row["gpu_hours"], row["gpu_efficiency"]) == (1, approx(1))
    assert row["idle_gpu_hours"] == approx(0, abs=1e-9)


def test_a_running_job_that_is_suspended_says_so(store, monkeypatch):
    start = round(time.time()) - 10 * HOUR
    job = a_job(start=start, seconds=10 * HOUR)
    parts = [write_part(store / "part", job, gpus=[busy_for_an_hour], step=20)]
    summary = read_summary(Parts(parts).publish(job, Store(store), private=False))
    part = {**summary, "node": summary["nodes"][0]}
    write_live(live_file(Store(store), job, "n1"), job, part, private=False)
    fields = {"JobID": "1", "State": "SUSPENDED", "StartTime": str(start), "TimeUsed": "1:00:00"}
    entry = QueueEntry(dict.fromkeys(QUEUE_FIELDS, "") | fields)
    monkeypatch.setattr(running, "query_queue", lambda *_, **__: [entry])
    (report,) = running.running_reports("1", load_settings())
    assert report["job"]["suspended_seconds"] == 9 * HOUR
    assert report["gpu"]["busy_fraction"] == approx(1)


def test_a_suspension_that_may_lie_outside_the_samples_does_not_raise_their_mean(store):
    report = report_of(one_hour_of(store, 10, elapsed_seconds=HOUR))
    assert report["gpu"]["busy_fraction"] == approx(0.5)


@pytest.mark.parametrize("read", [lambda summary: summary, as_first_released])
def test_trends_lie_on_the_runs_own_time(store, read):
    def works_in_the_first_half(t):
        return {"cpu_seconds": 2 * min(t, HOUR)}

    job = a_job(seconds=2 * HOUR, nodes=["n1", "n2"], cpus=8)
    path = store_run(store, job, {"n2": until(HOUR)}, host=works_in_the_first_half)
    report = build_report(read(read_summary(path)), Settings())
    assert report["trends"]["cpu_cores"] == [4] * 24 + [None] * 24
    lived, died = (node["trends"]["cpu_cores"] for node in report["nodes"])
    assert (lived, died) == ([2] * 24 + [0] * 24, [2] * 24 + [None] * 24)


def test_a_log_with_one_gpu_of_two_without_power_says_so(store, tmp_path):
    lines = ["timestamp, index, utilization.gpu [%], power.draw [W]"]
    for second in range(5):
        moment = f"2026/03/10 12:00:0{second}.000"
        lines += f"{moment}, 0, 50 %, 100.00 W", f"{moment}, 1, 50 %, [Not Supported]"
    (log := tmp_path / "log.csv").write_text("\n".join(lines))
    kpulse_in_process("import", "gpu", log, "--job-id", "log")
    (report,) = as_json("report", "log")
    assert report["energy"]["gpu"]["joules"] == approx(400)
    assert report["energy"]["leaves_out"] == ["gpu", "cpu", "memory"]
    assert set(report["trends"]["gpu_watts"]) == {100}
    assert "Energy leaves out GPU 1," in text("report", "log")
    statement = text("accounts")
    assert "GPU-hours of imported logs or shards that gave no power" in statement
    assert "Hours and cost leave out" not in statement  # Its GPU-hours are counted.


def test_a_shard_without_power_is_said_to_be_left_out(store):
    store_run(store, a_job(gpus=0), host=steady_host(), gpus=[lambda t: {BUSY: 0.5, SHARE: 0.5}])
    assert "leaves out GPU" in text("report", "1")
    assert as_json("jobs", "--all")[0]["energy_leaves_out"] == "gpu"


def test_an_old_log_with_a_gap_keeps_its_trend(store):
    times = [*range(0, 1200, 20), *range(2400, HOUR + 1, 20)]
    job = a_job(seconds=HOUR, source="import")
    summary = read_summary(store_run(store, job, gpus=[lambda t: {BUSY: t / HOUR}], times=times))
    trends = build_report(summary, Settings())["trends"]
    assert build_report(as_first_released(summary), Settings())["trends"] == trends


def blanked(chance, read, seconds):
    """`read`, with each of its columns missing always, for some time or never."""
    gaps = {}
    for name in read(0):
        edges = sorted(chance.choice([0, seconds, chance.uniform(0, seconds)]) for _ in range(2))
        gaps[name] = chance.choice([(-1, -1), (-1, -1), edges, (0, seconds)])
    if chance.random() < 0.5:  # A source that fails loses all its columns together.
        gaps = dict.fromkeys(gaps, chance.choice(list(gaps.values())))
    return lambda t: {n: v for n, v in read(t).items() if not gaps[n][0] <= t <= gaps[n][1]}


@pytest.mark.parametrize("seed", range(6))
def test_energy_is_within_the_models_reach_or_said_to_be_incomplete(store, config, seed):
    """The site's model is exact for these nodes, so whatever is not left out must be right."""
    chance = random.Random(seed)
    rated = "watts_per_gpu = 300" if chance.random() < 0.5 else ""
    config.write_text(f"[energy]\nwatts_per_core = 50\nwatts_per_gib = 2.5\n{rated}\n")
    seconds = 2 * HOUR
    true_kwh = 2 * (2 * 300 + 100 + 10) * seconds / KWH
    for task in range(2):
        facts = {"id": f"20_{task}", "array_job_id": "20", "array_task_id": str(task), "gpus": 4}
        job = a_job(str(21 + task), MARCH + 600, seconds, nodes=["n1", "n2"], cpus=8, **facts)
        job["gpu_model"] = "unrated"
        on = {}
        for node in job["nodes"]:
            last = chance.choice([seconds, seconds, chance.randrange(0, seconds, 60)])
            host = blanked(chance, chance.choice([with_rapl, steady_host()]), seconds)
            on[node] = {
                "host": host,
                "gpus": [blanked(chance, steady_gpu(), seconds) for _ in range(2)],
                "times": range(0, last + 1, 60),
                "complete": "cpu_seconds" in host(last) and last == seconds,
            }
        store_run(store, job, on, node_cpus=4, longest_gap_seconds=180)

    def check(kwh, left_out, runs=1):
        assert kwh <= runs * true_kwh * 1.02
        assert left_out or kwh == approx(runs * true_kwh, rel=0.02)
        return bool(left_out)

    def says_so(*arguments):
        shown = text(*arguments)
        assert ("≥" in shown) == ("leaves out" in shown), arguments
        return "≥" in shown

    def page_says_so(*arguments):
        kpulse_in_process(*arguments, "-o", store / "page.html")
        page = (store / "page.html").read_text()
        card = re.search(r'"label">Energy</div>(.*?)</div>\n</div>', page, re.S)[1]
        assert ("≥" in card) == ("leaves out" in card)
        return "≥" in card

    incomplete = {}
    compared = as_json("compare", "20_0", "20_1")
    for report in [*as_json("report", "20"), compared["a"], compared["b"]]:
        energy, job_id = report["energy"], report["job"]["id"]
        incomplete[job_id] = check(energy["total_joules"] / KWH, energy["leaves_out"])
        assert says_so("report", job_id) == incomplete[job_id]
    assert page_says_so("report", "20_0", "--format", "html") == incomplete["20_0"]
    some = any(incomplete.values())
    analyses = "analyze kpi", "analyze consumers", "analyze energy --resolution year"
    for command in ("jobs --all", "accounts", *analyses):
        table = kpulse_in_process(*command.split(), "--format", "csv").stdout.splitlines()
        for row in [*as_json(*command.split()), *csv.DictReader(table)]:
            found = check(
                float(row["energy_kwh"]), row["energy_leaves_out"], 1 if "id" in row else 2
            )
            assert found == incomplete.get(row.get("id"), some)
    for command in ("report 20", "compare 20_0 20_1", "jobs --all", "accounts"):
        assert says_so(*command.split()) == some, command
    assert page_says_so("report", "20", "--format", "html") == some
    for topic in ("kpi", "energy", "consumers"):
        done = kpulse_in_process("analyze", topic)
        assert ("≥" in done.stdout) == ("leaves out" in done.stderr) == some
    assert page_says_so("dashboard") == some
