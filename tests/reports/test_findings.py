import re
from typing import get_args

import pytest

from kempnerpulse.core.config import CostSettings, EnergySettings, Settings
from kempnerpulse.reports.finding_model import FindingId
from kempnerpulse.reports.findings.rules import RULES
from tests.support import ROOT, kpulse, kpulse_json, public
from tests.support.findings import block, ids, stored
from tests.support.runs import report_of
from tests.support.scenarios import (
    HEALTHY,
    HOUR,
    IDLE_WATTS,
    LENGTH,
    SCENARIOS,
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
