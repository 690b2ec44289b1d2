import os
import pty
import subprocess

import pytest

from kempnerpulse.core import units
from tests.support import KPULSE, kpulse, kpulse_json
from tests.support.runs import a_job, steady_gpu, steady_host, store_run


@pytest.fixture
def job(store):
    nodes = ["holygpu8a11101", "holygpu8a11102"]
    facts = a_job(
        "7", seconds=7200, nodes=nodes, name="[bold]x\x1b[2J\n" + "y" * 90, time_limit_seconds=86400
    )
    return store_run(store, facts, host=steady_host(1), gpus=[steady_gpu(650, 0.93)] * 2)


def test_the_text_fits_80_columns_and_keeps_names_as_text(job):
    text = kpulse("report", "7").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    for expected in (
        "[bold]x\\x1b[2J\\n",
        "93%",
        "5.20 kWh",
        "modelled",
        "473 g/kWh",
        "SIMULATED",
        "cover 100%",
    ):
        assert expected in text
    assert kpulse("report", job).stdout == text


def test_colour_only_on_a_terminal(job, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    screen, terminal = pty.openpty()
    with subprocess.Popen([*KPULSE, "report", "7"], stdout=terminal):
        assert b"\x1b[" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_an_ascii_locale(job, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    text = kpulse("report", "7").stdout
    assert "CO2" in text
    assert "?" not in text


def test_json_has_the_promised_keys(job):
    (report,) = kpulse_json("report", "7")
    promised = {
        "job": "id name user account state elapsed_seconds nodes",
        "cpu": "seconds efficiency",
        "memory": "peak_bytes efficiency",
        "time": "efficiency",
        "energy": "gpu cpu memory total_joules",
        "carbon": "grams",
    }
    for section, keys in promised.items():
        assert set(keys.split()) <= report[section].keys()
    assert {"node", "uuid", "busy_fraction", "energy_joules"} <= report["gpus"][0].keys()
    assert [finding["id"] for finding in report["findings"]] == ["excess-time"]


def test_bad_input_gets_a_sentence(job, store, config):
    done = kpulse("report", "8", "7", status=1)
    assert "Job 8 is unknown" in done.stderr
    assert "Job 7" in done.stdout
    assert "is not a job id" in kpulse("report", "7*", status=1).stderr
    assert "No such file" in kpulse("report", "gone.h5", status=1).stderr
    assert "There is no store at" in kpulse("report", "7", "--store", store / "x", status=1).stderr
    assert "Cannot read the store" in kpulse("--store", config, "report", "7", status=1).stderr
    assert (
        "Cannot read the configuration"
        in kpulse("report", "7", "--config", "/none", status=1).stderr
    )
    assert "has no job in" in kpulse("report", status=1).stderr


def test_units():
    assert [units.figure(v) for v in (0, 0.000123456, 9.996, 1234.5, None)] == [
        "0",
        "0.000123",
        "10.0",
        "1,234",
        "–",
    ]
    assert [units.duration(s) for s in (0.25, 59.99, 3599.9, 90000)] == [
        "0.25 s",
        "1m 00s",
        "1h 00m",
        "25h 00m",
    ]
    assert [units.percent(f) for f in (0, 0.001, 1.083)] == ["0%", "<1%", "108%"]
