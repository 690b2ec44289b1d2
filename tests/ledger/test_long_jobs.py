"""A plain sync of jobs that began long before it. sacct is simulated, as tests/cluster finds it."""

import calendar
import json
import time

import pytest
from pytest import approx

from kempnerpulse.sources.sacct import query
from kempnerpulse.sources.sacct.query import History
from tests.support import kpulse_in_process

HOUR = 3600
MIB = 2**20


@pytest.fixture
def records(monkeypatch):
    """The cells of one job and then of its steps. Asked by time, sacct omits what lies outside."""
    stored = []

    def connect(history, warn):
        history.cluster = "lab"
        history.has_accounting = True
        history._warn = warn

    def sacct(*command, **_):
        given = dict(option.partition("=")[::2] for option in command)
        found = stored[:1] if "--allocations" in given else stored
        if "--jobs" not in given:
            start, end = (
                calendar.timegm(time.strptime(given[name], "%Y-%m-%dT%H:%M:%S"))
                for name in ("--starttime", "--endtime")
            )
            found = [one for one in found if one["Start"] <= end and start <= one.get("End", end)]
        names = given["--format"].split(",")
        rows = [names, *([str(one.get(name, "")) for name in names] for one in found)]
        return "".join(given["--delimiter"].join(row) + "\n" for row in rows)

    monkeypatch.setattr(History, "__init__", connect)
    monkeypatch.setattr(History, "nodes", lambda _: [])
    monkeypatch.setattr(History, "account_parents", lambda _: {})
    monkeypatch.setattr(History, "usage_factors", lambda _: {})
    monkeypatch.setattr(query, "run_slurm", sacct)
    return stored


def record(job_id, start, seconds, **cells):
    times = {"Submit": start, "Eligible": start, "Start": start, "Elapsed": clock(seconds)}
    known = {"JobID": job_id, "JobIDRaw": job_id, "Cluster": "lab", "State": "COMPLETED"}
    ending = {} if cells.get("State") == "RUNNING" else {"End": start + seconds}
    return known | times | ending | {"AllocTRES": "cpu=1,mem=1G,node=1", "NTasks": 1} | cells


def clock(seconds):
    return f"{seconds // 86400}-{time.strftime('%H:%M:%S', time.gmtime(seconds))}"


def synced():
    kpulse_in_process("sync")
    (report,) = json.loads(kpulse_in_process("report", "1", "--format", "json").stdout)
    return report


def test_a_step_that_ended_hours_before_its_job_keeps_its_cpu_time_and_memory(records):
    start = int(time.time()) - 5 * HOUR
    kpulse_in_process("sync")  # The next one reads only the time since.
    records += (
        record("1", start, 5 * HOUR),
        record("1.batch", start, 5 * HOUR, TotalCPU="00:00.045", MaxRSS="4M"),
        record("1.0", start, 600, TotalCPU="00:04.055", MaxRSS="303M"),
    )
    report = synced()
    assert report["cpu"]["seconds"] == approx(4.1)
    assert report["memory"]["peak_bytes"] == 303 * MIB


def test_a_runaway_job_that_was_ended_in_the_past_is_billed_as_slurm_now_says(records):
    start = int(time.time()) - 240 * HOUR
    size = {"AllocTRES": "cpu=1,gres/gpu=8,node=1"}
    records.append(record("1", start, 240 * HOUR, State="RUNNING", **size))
    assert synced()["job"]["state"] == "RUNNING"
    records[0] = record("1", start, 0, **size)
    assert synced()["job"]["state"] == "COMPLETED"
    (line,) = json.loads(kpulse_in_process("accounts", "--format", "json").stdout)
    assert line["gpu_hours"] == 0
