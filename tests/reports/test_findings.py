import re
from typing import get_args

import pytest

from kempnerpulse.core.config import CostSettings, EnergySettings, Settings
from kempnerpulse.reports.findings.rules import RULES
from kempnerpulse.reports.model import FindingId
from tests.support import ROOT, kpulse, kpulse_json, public
from tests.support.runs import GIB, MARCH, a_run, load, report_of, store_run
from tests.support.scenarios import (
    HEALTHY,
    HOUR,
    IDLE_WATTS,
    LENGTH,
    SCENARIOS,
    TWO,
    between,
    cpu_job,
    gpu,
    gpu_job,
    host,
)


def cases(which):
    return [
        pytest.param(name, case, id=f"{name}-{at}")
        for name, pair in SCENARIOS.items()
        for at, case in enumerate(pair[which])
    ]


def stored(store, case):
    job, samples = case
    return store_run(store, job, **samples)


def ids(report):
    return [finding["id"] for finding in report["findings"]]


def block(report):
    return [line["option"] for line in report["suggestion"]["lines"]]


@pytest.mark.parametrize(("name", "case"), cases(0))
def test_each_fault_raises_its_finding_and_none_of_its_symptoms(store, name, case):
    report = report_of(stored(store, case))
    assert ids(report) == [name]
    (finding,) = report["findings"]
    assert finding["fault"] == ("node" if name in ("gpu-errors", "gpu-throttled") else "job")
    assert not re.search("None|nan|–", finding["evidence"] + finding["action"])


@pytest.mark.parametrize(("name", "case"), cases(1))
def test_near_misses_raise_nothing(store, name, case):
    assert ids(report_of(stored(store, case))) == []


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_jobs_raise_nothing(store, case):
    report = report_of(stored(store, case))
    assert (report["judged"], report["findings"], report["suggestion"]) == (True, [], None)


def test_every_rule_has_scenarios_and_is_documented():
    documented = re.findall(r"(?m)^\| `([a-z][a-z-]+)`", (ROOT / "docs/findings.md").read_text())
    every = sorted(get_args(FindingId))
    assert sorted(rule.id for rule in RULES) == every, "each id needs one line in findings/rules.py"
    assert sorted(documented) == every, "each id needs one row in docs/findings.md"
    assert sorted(SCENARIOS) == every, "each id needs its jobs in tests/support/scenarios.py"


@pytest.mark.parametrize(
    ("facts", "samples"),
    [
        ({"seconds": 290}, {}),
        ({}, {"times": range(0, LENGTH // 2, 10)}),
        ({"elapsed_seconds": LENGTH // 2, "time_limit_seconds": HOUR}, {}),  # Suspended.
    ],
)
def test_short_thinly_sampled_and_suspended_runs_are_not_judged(store, facts, samples):
    job, usual = gpu_job(gpu(0), gib=1, facts=facts)
    report = report_of(stored(store, (job, usual | samples)))
    assert (report["judged"], report["findings"]) == (False, [])
    assert "Not judged" in kpulse("report", "1").stdout


def test_waste_is_priced_and_ranked(store):
    case = gpu_job(
        gpu(between(900, LENGTH, 0.95)), gpu(0), gib=4, facts={"time_limit_seconds": 48 * HOUR}
    )
    cost = CostSettings("EUR", 0.01, 2.0, 0.3)
    report = report_of(stored(store, case), Settings(cost=cost, energy=EnergySettings(pue=1.5)))
    assert ids(report) == ["idle-gpu", "idle-start", "excess-memory", "excess-time"]
    kwh = IDLE_WATTS * 2 / 1000 * 1.5
    known = {key: value for key, value in report["findings"][0]["waste"].items() if value}
    assert known == pytest.approx(
        {"gpu_hours": 2, "energy_kwh": kwh, "co2_grams": 473 * kwh, "cost": 4 + 0.3 * kwh},
        rel=0.002,
    )
    assert report["findings"][1]["waste"]["gpu_hours"] == pytest.approx(0.25)
    assert block(report) == ["--gres=gpu:1", "--mem=5G", "--time=03:00:00"]


def test_the_straggler_is_named(store):
    def finding(case):
        return report_of(stored(store, case))["findings"][0]

    assert "others wait for GPU 1" in finding(SCENARIOS["gpu-imbalance"][0][0])["action"]
    assert "straggler is GPU 2" in finding(SCENARIOS["gpu-imbalance"][0][1])["evidence"]
    uneven = cpu_job({"nodes": 3}, {"n3": {"host": host(2)}})
    assert "straggler is n3" in finding(uneven)["evidence"]


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (cpu_job(cores=1), ["--cpus-per-task=1", "--mem=64G"]),
        (cpu_job(cores=between(0, 60, 4.5, 2)), ["--cpus-per-task=5", "--mem=64G"]),
        (
            cpu_job(TWO | {"tasks": 16}, {"n2": {"host": host(0)}}),
            ["--nodes=1", "--ntasks=8", "--mem=64G"],
        ),
        (cpu_job(gib=4, kernel_gib=10), ["--mem=12G"]),
        (cpu_job({"seconds": 20 * HOUR, "time_limit_seconds": 7 * 86400}), ["--time=1-06:00:00"]),
    ],
)
def test_the_block_keeps_what_was_seen_to_be_needed(store, case, options):
    report = report_of(stored(store, case))
    assert block(report) == options
    assert all(line["certain"] for line in report["suggestion"]["lines"])


def test_a_cut_that_the_kernels_peak_does_not_support_is_uncertain(store):
    stored(store, cpu_job(gib=4, kernel_gib=63))
    text = kpulse("report", "1").stdout
    assert "#SBATCH --mem=5G  # uncertain: was 64.0 GiB; peak 4.00 GiB" in text
    assert "kernel saw 63.0 GiB" in " ".join(text.split())


def test_the_block_is_drawn_from_every_run_of_the_name(store):
    def run(job_id, gib, seconds=LENGTH, **facts):
        facts = {"job_id": job_id, "seconds": seconds, "time_limit_seconds": 48 * HOUR} | facts
        stored(store, cpu_job(facts | {"start": MARCH + int(job_id) * 86400}, gib=gib))

    run("1", 10)
    run("2", 4, 4 * HOUR)
    run("3", 30, 12 * HOUR, name="other")
    run("4", 30, 12 * HOUR, uid=5002, user="bob")
    run("5", 4)
    (report,) = kpulse_json("report", "5")
    assert (block(report), report["suggestion"]["runs"]) == (["--mem=12G", "--time=06:00:00"], 3)
    run("6", 20, state="OUT_OF_MEMORY", memory_bytes=40 * GIB)
    assert ids(kpulse_json("report", "5")[0]) == ["excess-time"]


def test_a_task_is_advised_from_its_siblings(store):
    for task, gib in enumerate((4, 20, 8)):
        facts = {
            "job_id": f"{10 + task}",
            "id": f"9_{task}",
            "array_job_id": "9",
            "name": f"t{task}",
        }
        stored(store, cpu_job(facts, gib=gib))
    assert block(kpulse_json("report", "9_0")[0]) == ["--mem=24G"]
    assert re.findall("#SBATCH (\\S+)", kpulse("report", "9").stdout) == ["--mem=24G"]


def test_accounting_alone_gives_uncertain_cuts_from_all_runs(store):
    facts = {
        "name": "fit",
        "cpus": 8,
        "cpu_seconds": 3500,
        "memory_bytes": 64 * GIB,
        "node_list": "n1",
    }
    load(
        store,
        a_run("1", memory_peak_bytes=10 * GIB, **facts),
        a_run("2", MARCH + 9999, memory_peak_bytes=GIB, **facts),
    )
    (report,) = kpulse_json("report", "2")
    assert sorted(ids(report)) == ["excess-memory", "serial-code"]
    lines = {line["option"]: line["certain"] for line in report["suggestion"]["lines"]}
    assert (lines["--mem=12G"], lines["--cpus-per-task=1"]) == (False, False)


def test_accounting_cannot_clear_a_gpu_job(store):
    load(store, a_run("1", gpus=1, cpus=1, cpu_seconds=3500))
    assert "accounting does not show what the GPUs did" in kpulse("report", "1").stdout


def test_a_cut_respects_runs_known_only_from_accounting(store):
    facts = {"name": "train", "memory_bytes": 64 * GIB, "node_count": 1}
    tasks = [
        a_run(f"8_{task}", MARCH - 10**5, raw_id=None, memory_peak_bytes=gib * GIB, **facts)
        for task, gib in enumerate((2, 20, 2))
    ]
    load(store, *tasks)
    stored(store, cpu_job(gib=4))
    (report,) = kpulse_json("report", "1")
    assert (block(report), report["suggestion"]["runs"]) == (["--mem=24G"], 4)


def test_memory_is_by_the_node_even_without_a_node_list(store):
    load(store, a_run(state="OUT_OF_MEMORY", node_count=4, memory_bytes=256 * GIB))
    assert block(kpulse_json("report", "1")[0]) == ["--mem=128G"]


def test_a_job_that_did_not_get_far_is_not_cut(store):
    report = report_of(stored(store, gpu_job(gpu(), gpu(0), facts={"state": "FAILED"})))
    assert (ids(report), report["suggestion"]) == (["idle-gpu"], None)
    killed = gpu_job(gpu(0), gib=62, facts={"state": "OUT_OF_MEMORY"})
    assert block(report_of(stored(store, killed))) == ["--mem=128G"]


def test_a_pause_does_not_hide_serial_code_and_ranks_are_not_taken_for_granted(store):
    report = report_of(stored(store, cpu_job({"tasks": 8}, cores=between(1000, 2100, 0, 1))))
    assert ids(report) == ["serial-code", "hang"]
    assert report["suggestion"]["lines"][0]["certain"] is False
    assert "# Delete any --ntasks-per-node, --cpus-per-gpu," in kpulse("report", "1").stdout


def test_thresholds_are_the_sites(store, config):
    stored(store, cpu_job(cores=6))
    config.write_text("[findings]\nlow_cpu_fraction = 0.8\n")
    assert ids(kpulse_json("report", "1")[0]) == ["low-cpu"]
    config.write_text("[findings]\nlow_cpu_fraction = 80\n")
    assert "a fraction from 0 to 1" in kpulse("report", "1", status=1).stderr


def test_a_real_training_run_raises_only_its_idle_ends(config):
    kpulse("import", "gpu", public("gpu/nanogpt_8gpu_baseline.csv"), "--job-id", "1")
    config.write_text("[findings]\nmin_runtime_seconds = 0\n")
    (report,) = kpulse_json("report", "1")
    assert report["judged"]
    assert set(ids(report)) <= {"idle-start", "idle-tail"}
    config.write_text(config.read_text() + "idle_seconds = 0\nidle_run_fraction = 0.001\n")
    assert sorted(ids(kpulse_json("report", "1")[0])) == ["idle-start", "idle-tail"]


def test_a_real_idle_log_is_called_mostly_idle():
    columns = "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free"
    columns += ",temperature.gpu,power.draw"
    log = public("gpu/plato_1gpu_mostly_idle.csv")
    kpulse("import", "gpu", log, "--job-id", "1", "--columns", columns)
    assert ids(kpulse_json("report", "1")[0]) == ["mostly-idle-gpu"]
    assert "mostly idle" in kpulse("report", "1").stdout
