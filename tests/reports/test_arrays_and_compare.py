"""What `report` and `compare` show beyond one run's figures."""

import os
import re

import pytest

from kempnerpulse.core.caller import user_name
from tests.support import kpulse, kpulse_json
from tests.support.runs import GIB, MARCH, a_run, load, store_run
from tests.support.scenarios import HOUR, between, cpu_job, gpu, gpu_job


def stored(store, case):
    job, samples = case
    return store_run(store, job, **samples)


def row(text, first):
    (line,) = (line for line in text.splitlines() if line.startswith(f"{first}  "))
    return re.split(r"\s{2,}", line)


def test_sparklines_follow_time_and_leave_gaps_blank(store):
    def busy(t):
        return 1 if t <= 1800 else None if t < 3600 else 0

    stored(store, gpu_job(gpu(busy)))
    assert f"GPU     {'█' * 12}{' ' * 12}{'▁' * 24}  up to 100%" in kpulse("report", "1").stdout
    plain = kpulse("report", "1", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert "#" * 12 + " " * 12 + "_" * 24 in plain
    assert "?" not in plain


def test_steps_have_their_own_figures(store):
    def steps(at, started=(), ended=()):
        return {"kind": "steps", "at": 1000 + at, "started": started, "ended": ended}

    events = [steps(0, ["batch", "extern", "0"]), steps(HOUR, ["1"], ["0"])]
    stored(
        store, gpu_job(gpu(between(0, HOUR, 1, 0.5)), cores=between(0, HOUR, 8, 2), events=events)
    )
    (report,) = kpulse_json("report", "1")
    batch, first, second = report["steps"]
    assert (first["cpu_efficiency"], first["gpu_busy_fraction"]) == pytest.approx((1, 1))
    assert (second["cpu_efficiency"], second["gpu_joules"]) == pytest.approx((0.25, 370 * HOUR))
    assert batch["total_joules"] == pytest.approx(report["energy"]["total_joules"])
    assert row(kpulse("report", "1").stdout, "1")[:6] == [
        "1",
        "1",
        "1h 00m",
        "1h 00m",
        "25%",
        "50%",
    ]


@pytest.mark.parametrize("columns", [80, 160])
def test_512_gpus_fit_a_screen_with_their_spread_and_outliers(store, columns):
    odd = {"n7": {"gpus": [gpu()] * 63 + [gpu(0.3)]}}
    facts = {"nodes": 8, "seconds": 300, "time_limit_seconds": 600}
    job, samples = gpu_job(*[gpu()] * 64, facts=facts, on=odd)
    store_run(store, job, **samples, step=30)
    text = kpulse("report", "1", env=os.environ | {"COLUMNS": str(columns)}).stdout
    assert len(text.splitlines()) <= 55
    assert max(map(len, text.splitlines())) <= columns
    assert row(text, "n7:63")[2] == "30%"
    assert re.search(r"512 GPUs .*\nmost +95%.*\nmedian +95%.*\nleast +30%", text)


def test_an_array_shows_the_whole_its_spread_and_its_worst(store):
    for task in range(12):
        facts = {"job_id": str(20 + task), "id": f"9_{task}", "array_job_id": "9", "seconds": 600}
        facts |= {"time_limit_seconds": 900, "state": "FAILED" if task == 3 else "COMPLETED"}
        stored(store, cpu_job(facts, cores=2 if task == 5 else 8))
    text = kpulse("report", "9").stdout
    assert text.startswith("Array 9  train  11 COMPLETED, 1 FAILED")
    assert row(text, "CPU")[2:] == ["94%", "of 16.0 core-hours"]
    assert (row(text, "median")[2], row(text, "least")[2]) == ("100%", "25%")
    assert re.findall(r"(?m)^9_\d+", text)[:2] == ["9_3", "9_5"]
    assert "In 9_5: On average the job kept 2.00 of 8 CPUs busy" in text
    assert len(kpulse_json("report", "9")) == 12


def test_a_requeued_job_shows_each_run_and_the_total(store):
    stored(store, cpu_job({"state": "REQUEUED", "seconds": HOUR}, cores=2))
    stored(store, cpu_job({"restart_count": 1, "start": MARCH + 9000}, cores=8))
    text = kpulse("report", "1").stdout
    assert text.count("Job 1  train") == 2
    assert row(text, "total")[:3] == ["total", "3h 00m", "75%"]


def test_a_reused_id_is_not_added_up(store):
    for start in (MARCH, MARCH + 10**7):
        stored(store, cpu_job({"start": start}))
    text = kpulse("report", "1").stdout
    assert (text.count("Job 1  train"), "All 2 runs" in text) == (2, False)


def test_no_id_means_the_callers_latest_job(store):
    load(store, a_run("4", user=user_name()), a_run("3", MARCH + 99))
    assert kpulse_json("report")[0]["job"]["id"] == "4"
    for job_id, uid in (("5", os.getuid()), ("6", os.getuid()), ("7", os.getuid() + 1)):
        stored(store, cpu_job({"job_id": job_id, "uid": uid}))
    assert kpulse_json("report")[0]["job"]["id"] == "6"


def test_compare(store):
    stored(store, gpu_job(gpu(), gpu(0), facts={"name": "\x1b[2Jold"}))
    stored(store, gpu_job(gpu(), facts={"job_id": "2", "time_limit_seconds": 48 * HOUR}))
    comparison = kpulse_json("compare", "1", "2")
    assert comparison["changes"]["gpu_hours"] == {"a": 4, "b": 2, "ratio": 0.5}
    assert (comparison["findings_resolved"], comparison["findings_new"]) == (
        ["idle-gpu"],
        ["excess-time"],
    )
    text = kpulse("compare", "1", "2").stdout
    assert row(text, "GPU busy")[2:] in (["95%", "+47 points"], ["95%", "+48 points"])
    assert "\x1b" not in text
    assert "Job 3 is unknown" in kpulse("compare", "1", "3", status=1).stderr


def test_fail_under(store):
    stored(store, gpu_job(gpu(0.5), cores=4))
    stored(store, cpu_job({"job_id": "2"}))
    load(store, a_run("3", gpus=1, memory_bytes=GIB))
    kpulse("report", "1", "2", "--fail-under", "gpu=0.5,cpu=50%")
    done = kpulse("report", "1", "2", "--fail-under", "gpu=0.5, cpu=0.7", status=1)
    assert done.stderr == "Job 1: cpu efficiency is 50.0%, under 70%.\n"
    assert "Job 2" in done.stdout
    assert "not measured" in kpulse("report", "3", "--fail-under", "gpu=0.1", status=1).stderr
    for wrong in ("gpu=50", "disk=0.5", "gpu", "", "gpu=nan"):
        assert "must be one of" in kpulse("report", "1", "--fail-under", wrong, status=2).stderr


def test_output_never_replaces_the_job_file(store, tmp_path):
    path = stored(store, cpu_job())
    assert "job file itself" in kpulse("report", "1", "-o", path, status=1).stderr
    kpulse("report", "1", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_text() == kpulse("report", "1").stdout


def test_the_page_goes_to_a_file_or_a_pipe_in_any_locale(store, tmp_path):
    stored(store, gpu_job(gpu(0), facts={"name": "née"}))
    kpulse("report", "1", "--format", "html", "-o", tmp_path / "job.html")
    piped = kpulse(
        "report", "1", "--format", "html", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    for page in (piped.stdout, (tmp_path / "job.html").read_text()):
        assert ("née" in page, "No GPU was used" in page) == (True, True)
