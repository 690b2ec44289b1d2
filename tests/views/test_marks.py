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

    config.write_text("[cost]\nper_core_hour = 1\nper_gpu_hour = 1\n")
    assert marks("accounts", "lacking") == "≥≥≥"


def test_a_jobs_cost_is_marked_wherever_it_is_shown():
    assert (marks("report 1", "Cost"), marks("report 2", "Cost")) == ("≥", "")
    assert marks("jobs --all --sort cost", "1 ") == "≥"
    assert marks("compare 1 2", "Cost") == "≥"
    assert as_json("report 1")[0]["cost"]["leaves_out"] == ["gpu"]


def wasted(job_id):
    """The first finding's waste in JSON, and its line, which the text and the page share."""
    page = kpulse_in_process("report", job_id, "--format", "html", "-o", "-").stdout
    line = re.search('class="waste">(.*?)</p>', page)[1]
    assert line in " ".join(kpulse_in_process("report", job_id).stdout.split())
    return as_json(f"report {job_id}")[0]["findings"][0]["waste"], line


def test_the_waste_of_a_lost_run_is_marked_as_its_energy_is(store, config):
    whole = {"state": "TIMEOUT", "cpu_seconds": 4 * 3600, "time_limit_seconds": 3600}
    load(
        store,
        a_run("4", **whole),
        a_run("5", **UNRATED | whole),
        a_run("20_0", raw_id="21", **whole),
        a_run("20_1", raw_id="22", **UNRATED | whole),
    )
    assert wasted("4")[1] == "Wasted: 4.00 core-hours · 43.0 Wh · 20.3 g CO₂ · 4.30 in cost"
    waste, line = wasted("5")
    assert line.endswith("≥43.0 Wh · ≥20.3 g CO₂ · ≥4.30 in cost (energy: leaves out some GPUs)")
    assert (waste["energy_leaves_out"], waste["cost_leaves_out"]) == (["gpu"], ["gpu"])
    of_the_array = "Wasted: 1.00 GPU-hours · 8.00 core-hours · ≥86.0 Wh · ≥40.7 g CO₂ · ≥8.60 in"
    assert of_the_array in " ".join(kpulse_in_process("report", "20").stdout.split())

    config.write_text("[cost]\nper_core_hour = 1\n")
    assert "≥20.3 g CO₂ · 4.00 in cost" in wasted("5")[1]


def test_waste_that_is_in_part_modelled_is_marked(store):
    job = a_job("4", seconds=3600, state="TIMEOUT", time_limit_seconds=3600)
    sampled = {"times": range(0, 3241, 20), "complete": False}
    store_run(store, job, host=steady_host(4), gpus=[steady_gpu(busy=1)], **sampled)
    load(store, a_run("4", state="TIMEOUT", gpus=1, cpu_seconds=4 * 3600))
    waste, line = wasted("4")
    assert waste["unsampled_kwh"] == pytest.approx(0.03)
    assert re.search(r"~343 Wh · ~162 g CO₂ .*9% is modelled for time without samples", line)


@pytest.mark.parametrize(
    ("first", "ending"),
    [
        (
            steady_gpu(50, busy=0),
            "≥50.0 Wh · ≥23.6 g CO₂ · ≥7.00 in cost (energy: leaves out some GPUs)",
        ),
        (steady_gpu(busy=1), "GPU-hours · ≥1.00 in cost (without the price of its energy)"),
    ],
)
def test_the_waste_of_an_idle_gpu_without_power_is_marked(store, config, first, ending):
    config.write_text("[cost]\nper_kwh = 100\nper_gpu_hour = 1\n")
    gpus = [first, lambda t: {"gpu_nvml_busy_time_fraction": 0}]
    store_run(store, a_job("4", seconds=3600, gpus=2), host=steady_host(4), gpus=gpus, step=20)
    assert wasted("4")[1].endswith(ending)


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
