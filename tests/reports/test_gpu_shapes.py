"""Findings from the course of a GPU's samples, and what a report says when it finds nothing."""

import random
import subprocess
import sys

import pytest

from kempnerpulse.core.config import load_settings
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.reports.find import find_reports
from kempnerpulse.views import phrases
from tests.support import kpulse_in_process
from tests.support.findings import ids, stored
from tests.support.gpu_logs import faults, reading, sound, write_log
from tests.support.programs import surveyed
from tests.support.release import released_source
from tests.support.runs import report_of
from tests.support.scenarios import (
    HOUR,
    LENGTH,
    SCENARIOS,
    SIZED,
    TWO,
    cpu_job,
    gpu,
    gpu_job,
    process,
)

DAY = 24 * HOUR
SHORT_RUNS = "[findings]\nmin_runtime_seconds = 10\nidle_seconds = 5\nhang_seconds = 10\n"


def report_for(job_id):
    (report,) = find_reports(job_id, load_settings(), print)
    return report


def imported(tmp_path, shape, job_id="1", **log):
    path = write_log(tmp_path / "log.csv", shape, **log)
    kpulse_in_process("import", "gpu", path, "--job-id", job_id)
    return report_for(job_id)


@pytest.mark.parametrize(
    ("name", "evidence", "gpu_hours"),
    [
        ("low-gpu", "32% of the 2h 00m", 4 * 0.68),
        ("hang", "last 1h 40m, but power fell from 380 W to 90 W", 2 * 100 / 60),
        ("periodic-stalls", "3m 00s in every 10m 00s: 12 times", 4 * 0.3),
        ("slowdown", "from 95% to 35% about 1h 00m into the run", 2 * 0.6),
        ("gpu-memory-full", "79.3 GiB of 80.0 GiB", None),
    ],
)
def test_each_shape_of_a_log_is_named_with_its_figures(tmp_path, name, evidence, gpu_hours):
    (finding,) = imported(tmp_path, faults()[name], step=30)["findings"]
    assert finding["id"] == name
    assert evidence in finding["evidence"]
    assert finding["waste"]["gpu_hours"] == (gpu_hours and pytest.approx(gpu_hours, rel=0.01))


@pytest.mark.parametrize(
    ("seconds", "period", "log"),
    [
        (40, 10, {"step": 1}),
        (LENGTH, 600, {"step": 30, "skip": [(2000, 2500)]}),
        (10 * DAY, 6 * HOUR, {"step": 1200, "gpus": 1}),
    ],
)
def test_noisy_logs_of_any_length_raise_only_their_fault(tmp_path, config, seconds, period, log):
    config.write_text(SHORT_RUNS if seconds < 300 else "")
    shapes = faults(seconds, period) | sound(seconds, period)
    found = {}
    for number, (name, shape) in enumerate(shapes.items(), 1):
        report = imported(tmp_path, shape, str(number), seconds=seconds, noise=5, **log)
        assert report["judged"]
        found[name] = ids(report)
    assert found == {name: [name] if name in faults() else [] for name in shapes}


def test_files_of_the_first_release_get_what_their_summary_shows(tmp_path):
    release = released_source(tmp_path / "release")
    script = "from kempnerpulse.cli import main\n"
    for number, shape in enumerate(faults().values(), 1):
        log = write_log(tmp_path / f"{number}.csv", shape, step=30)
        arguments = ["import", "gpu", str(log), "--job-id", str(number)]
        script += f"main({arguments}, standalone_mode=False)\n"
    subprocess.run([sys.executable, "-c", script], cwd=release, check=True, capture_output=True)
    *shown, full = (report_for(str(number)) for number in range(1, 6))
    assert full["gpus"][0]["stalls"] is None
    assert [ids(report) for report in shown] == [[name] for name in list(faults())[:4]]
    assert ids(full) == []
    assert "why GPU memory was full (only its peak is known)" in phrases.no_findings(full)


def test_stalls_are_found_across_blocks_and_beside_an_unused_gpu(store):
    job, samples = gpu_job(gpu(lambda t: 0.95 * (t % 600 < 420)), gpu(0))
    report = report_of(stored(store, (job, samples | {"step": 1})))
    assert ids(report) == ["idle-gpu", "periodic-stalls"]
    stalls = report["gpus"][0]["stalls"]
    assert (stalls["count"], stalls["seconds"], stalls["period_seconds"]) == (12, 12 * 180, 600)


def test_the_gpus_that_a_spin_waits_for_are_named(store):
    (finding,) = report_of(stored(store, SCENARIOS["hang"][0][4]))["findings"]
    assert finding["evidence"].startswith("GPUs n1:3 and n2:3 stopped; the rest ran")
    assert "from 662 W to 130 W a GPU" in finding["evidence"]  # One of four was only 95% busy.


@pytest.mark.parametrize(
    "name",
    ["idle-start", "idle-tail", "data-starved", "fits-mig", "mostly-idle-gpu", "gpu-errors"],
)
def test_advice_outside_slurm_needs_no_scheduler(store, name):
    job, samples = SCENARIOS[name][0][0]
    local = job | {"source": "run", "cluster": "local", "state": "COMPLETED"}
    findings = report_of(stored(store, (local, samples)))["findings"]
    (action,) = (finding["action"] for finding in findings if finding["id"] == name)
    assert not any(word in action for word in ("--", "sinfo", "srun", "Ask for", " job"))


def test_a_healthy_log_says_what_was_not_checked(tmp_path):
    report = imported(tmp_path, sound()["steady"], step=60)
    assert phrases.no_findings(report) == (
        "No findings. Not checked: CPUs and memory (not in the log); SM use, tensor use, "
        "throttling, GPU errors (not measured)."
    )
    missed = {name for kind in report["unchecked"] for name in kind["ids"]}
    assert {"low-cpu", "no-tensor-cores"} <= missed
    assert not missed & faults().keys()
    assert "40.0 GiB  80 GiB" in kpulse_in_process("report", "1").stdout


def test_a_fully_measured_job_has_nothing_unchecked(store):
    measured = SIZED | {fields.XIDS.name: 0, fields.CLOCK_EVENTS.name: 0}
    report = report_of(stored(store, surveyed(gpu_job(gpu(**measured)))))
    assert (phrases.no_findings(report), report["not_judged"]) == ("No findings.", None)


@pytest.mark.parametrize(
    ("case", "samples", "reason", "figures"),
    [
        (
            cpu_job({"seconds": 290}),
            {},
            "it ran for 4m 50s, and findings need 5m 00s",
            ("findings.min_runtime_seconds", 290, 300),
        ),
        (
            gpu_job(gpu()),
            {"times": range(0, 5751, 10)},
            "samples of its GPUs cover 79% of the run, and findings need 80%",
            ("findings.min_coverage_fraction", pytest.approx(5750 / LENGTH), 0.8),
        ),
        (
            cpu_job({"elapsed_seconds": HOUR, "time_limit_seconds": HOUR}),
            {},
            "it was suspended for 1h 00m, and findings allow 6m 00s",
            ("findings.idle_run_fraction", 1, 0.1),
        ),
        (gpu_job(gpu(device_share=0.5)), {}, "its GPUs were shared with other jobs", (None,) * 3),
    ],
)
def test_a_run_that_is_not_judged_says_which_threshold_it_missed(
    store, case, samples, reason, figures
):
    report = report_of(stored(store, (case[0], case[1] | samples)))
    why = report["not_judged"]
    assert phrases.no_findings(report) == f"Not judged: {reason}."
    assert (why["setting"], why["value"], why["threshold"]) == figures


@pytest.mark.parametrize(
    ("model", "clock_seconds", "share"),
    [
        ("NVIDIA A100-SXM4-80GB", 600, 0.5),
        ("NVIDIA H100 80GB HBM3", 600, 705 / 1830),
        ("NVIDIA H100 PCIe", 600, 705 / 1620),
        ("NVIDIA H100 NVL", 600, None),
        ("Tesla T4", 600, None),
        ("NVIDIA A100-SXM4-80GB", 300, None),
    ],
)
def test_the_share_of_peak_tensor_flops(tmp_path, model, clock_seconds, share):
    """Activity and clock alternate against each other, so a product of their means is wrong."""
    rows = ["timestamp,name,utilization.gpu,DCGM_FI_PROF_PIPE_TENSOR_ACTIVE,clocks.sm"]
    for t in range(0, 601, 10):
        tensor, megahertz = (0.9, 1200) if t % 20 else (0.2, 1650)
        rows.append(f"{t},{model},95,{tensor},{megahertz if t <= clock_seconds else ''}")
    (tmp_path / "log.csv").write_text("\n".join(rows) + "\n")
    kpulse_in_process("import", "gpu", tmp_path / "log.csv", "--job-id", "1")
    assert report_for("1")["gpus"][0]["tensor_flops_fraction"] == pytest.approx(share)
    text = kpulse_in_process("report", "1").stdout
    assert (f"{share:.0%} of their peak FLOP/s" in text) if share else ("FLOP/s" not in text)


def test_one_gpus_excess_of_work_is_laid_at_its_rank_and_not_at_its_node(store):
    def ranks(first):
        return [process("python") | {"gpu": n, "pid": n, "mpi_rank": first + n} for n in (0, 1)]

    on = {"n1": {"events": ranks(0)}, "n2": {"events": ranks(2), "gpus": [gpu(0.95), gpu(0.3)]}}
    report = report_of(stored(store, gpu_job(gpu(0.3), gpu(0.3), facts=TWO, on=on)))
    assert [one["rank"] for one in report["gpus"]] == [0, 1, 2, 3]
    assert ids(report)[0] == "gpu-imbalance"
    assert "(rank 2): SM activity" in report["findings"][0]["evidence"]


def test_a_spin_in_the_middle_names_the_gpu_that_stopped(tmp_path):
    def shape(t, index):
        if not 2000 < t < 4000:
            return reading(100, watts=380)
        return reading(100, watts=90) if index else reading(0)

    (finding,) = imported(tmp_path, shape, step=30, gpus=4)["findings"]
    assert finding["evidence"].startswith("GPU 0 stopped; the rest ran without a break for about 3")


def test_a_drop_to_almost_nothing_is_a_slowdown(tmp_path):
    report = imported(tmp_path, lambda t, _: reading(95 if t <= 4500 else 3), step=30)
    assert ids(report) == ["slowdown"]


def test_a_few_of_many_irregular_pauses_make_no_period(tmp_path):
    """A GPU that is 32% busy in bursts of a second reads as idle or full, at random."""
    for seed in range(6):
        chance = random.Random(seed).random
        busy = [100 * (chance() < 0.32) for _ in range(LENGTH // 30 + 1)]
        log = {"step": 30, "gpus": 1}
        report = imported(tmp_path, lambda t, _, b=busy: reading(b[t // 30]), f"1{seed}", **log)
        assert ids(report) == ["low-gpu"]
