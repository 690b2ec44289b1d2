"""What follows from incomplete or partly modelled energy has a mark. The jobs are simulated."""

import json
import re

import pytest

from tests.support import kpulse_in_process
from tests.support.runs import a_job, a_run, load, steady_gpu, steady_host, store_run

UNRATED = {"gpus": 1, "gpu_model": "mystery", "cpu_seconds": 3600}


@pytest.fixture(autouse=True)
def site(store, config):
    """An account whose failed job lacks its GPU, one with a sampler that died, and a whole one."""
    config.write_text("[cost]\nper_kwh = 100\n")
    job = a_job("3", seconds=600, account="sampled")
    store_run(store, job, host=steady_host(), gpus=[steady_gpu()], times=[0, 20], complete=False)
    load(
        store,
        a_run("1", account="lacking", state="FAILED", **UNRATED),
        a_run("2", account="whole", state="FAILED", cpu_seconds=3600),
        a_run("3", seconds=600, account="sampled", gpus=1, cpu_seconds=1200),
    )


def marks(command, label):
    """The marks in the last line of a command's text that starts with `label`."""
    lines = kpulse_in_process(*command.split()).stdout.splitlines()
    return re.sub("[^≥~]", "", [line for line in lines if line.strip().startswith(label)][-1])


def as_json(command):
    return json.loads(kpulse_in_process(*command.split(), "--format", "json").stdout)


def test_a_statement_marks_failed_energy_and_cost(config):
    found = [marks("accounts", label) for label in ("lacking", "sampled", "whole", "Total")]
    assert found == ["≥≥≥≥", "~~", "", "≥≥≥≥"]
    (row,) = as_json("accounts --account lacking")
    assert (row["failed_energy_leaves_out"], row["cost_leaves_out"]) == ("gpu", "gpu")

    config.write_text("[cost]\nper_core_hour = 1\n")
    assert marks("accounts", "lacking") == "≥≥≥"


def test_a_jobs_cost_is_marked_wherever_it_is_shown():
    assert (marks("report 1", "Cost"), marks("report 2", "Cost")) == ("≥", "")
    assert marks("jobs --all --sort cost", "1 ") == "≥"
    assert marks("compare 1 2", "Cost") == "≥"
    assert as_json("report 1")[0]["cost"]["leaves_out"] == ["gpu"]


def test_analyze_marks_its_tables_and_series():
    for command in ("analyze consumers", "analyze energy --by account"):
        assert marks(command, "lacking").startswith("≥")
        assert marks(command, "sampled").startswith("~")
    assert marks("analyze energy --by account", "whole") == ""
    assert marks("analyze cost --by account --top 1", "Others") == "≥≥"
    assert marks("analyze cost", "In all") == "≥"
    assert [marks("analyze kpi", label) for label in ("Failed", "Cost")] == ["≥", "≥"]

    rows = as_json("analyze energy --by gpu-model --resolution year")
    assert list(rows[0])[-2:] == ["simulated", "energy_leaves_out"]
    left_out = {row["gpu_model"]: row["energy_leaves_out"] for row in rows}
    assert left_out == {"mystery": "gpu", "simulated h100": None, "unknown": None}


def test_the_dashboard_marks_its_table_and_cards(tmp_path):
    kpulse_in_process("dashboard", "-o", str(tmp_path / "page.html"))
    page = (tmp_path / "page.html").read_text()
    rows = dict(re.findall(r'<tr><td class="text">(lacking|sampled|whole)</td>(.*?)</tr>', page))
    found = {name: re.sub("[^≥~]", "", cells) for name, cells in rows.items() if "0.0" in cells}
    assert found["lacking"] == "≥≥≥"
    assert "Energy marked ~ is in part modelled" in page
    words = " ".join(re.sub(r"<[^>]*>", " ", page).split())
    assert "Energy of failed runs ≥" in words
    assert "Cost ≥" in words
