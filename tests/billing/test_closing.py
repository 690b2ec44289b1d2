"""A closed month never changes, and what comes later is corrected in an open one."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.support import DATA, KPULSE, assert_holds, kpulse, kpulse_in_process
from tests.support.bills import (
    APRIL,
    HOUR,
    RATES,
    adjust,
    as_json,
    bills,
    close,
    in_every_format,
    lines_of,
    totals,
)
from tests.support.runs import MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run

KILLED_AT = """
import os, signal, sys
from kempnerpulse.cli import main
left = int(sys.argv.pop(1))
def audit(event, arguments):
    global left
    if event in ("os.mkdir", "os.rename", "os.link", "os.remove") and "/bills" in str(arguments[0]):
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(audit)
main()
"""


@pytest.fixture
def march(store, config):
    """An open month in which physics owes 2.00 for job 1, and April with 2.00 for job 2."""
    config.write_text(RATES)
    return load(store, a_run("1"), a_run("2", APRIL)).made


def events():
    return [(row["event"], row["month"]) for row in as_json("bill", "log")]


def test_late_usage_is_billed_in_the_first_open_month_at_its_own_rates(march, store, config):
    assert "Closed 2026-03 in UTC time: 1 bill, 2.00 EUR in all." in close("2026-03").stdout
    closed = in_every_format("2026-03")
    assert "PROVISIONAL" not in closed[0]
    config.write_text(RATES.replace("0.5", "5").replace("EUR", "USD") + '[bill]\nissuer = "New"')
    load(store, a_run("3", MARCH + HOUR), a_run("1", user="bob", account="law"))
    assert in_every_format("2026-03") == closed
    april = bills("2026-04")
    assert lines_of(april["law"], "kind", "month", "amount", "jobs") == [
        ("correction", "2026-03", 2, ["1"])
    ]
    assert "in EUR and not converted" in april["law"]["lines"][0]["description"]
    close("2026-04")
    assert totals("2026-05") == {}


def test_a_correction_is_billed_once_and_can_itself_be_corrected(march, store):
    close("2026-03")
    load(store, a_run("3", MARCH + HOUR))
    close("2026-04")
    load(store, a_run("3", MARCH + HOUR, HOUR // 2))
    assert totals("2026-04") == {"physics": 4}
    assert lines_of(bills("2026-05")["physics"], "month", "amount", "jobs") == [
        ("2026-03", -1, ["3"])
    ]


def test_a_closed_month_survives_rebuilding_pruning_and_undoing(march, store):
    store_run(store, a_job("9", seconds=HOUR), host=steady_host(), gpus=[steady_gpu()], step=20)
    close("2026-03")
    closed = in_every_format("2026-03")
    for command in ("sync --rebuild", "prune --older-than 0h", "verify --repair"):
        kpulse(*command.split())
        assert totals("2026-04") == {"physics": 2}, command
    kpulse_in_process("import", "undo", march.id)
    assert lines_of(bills("2026-04")["physics"], "amount", "jobs") == [(-2, ["1"])]
    shutil.rmtree(store / "ledger")
    assert in_every_format("2026-03") == closed


def test_a_new_time_zone_bills_no_hour_twice_or_never(store, config):
    config.write_text(RATES)
    load(store, a_run(start=APRIL - 12 * HOUR, seconds=24 * HOUR, cpus=2))
    close("2026-03")
    config.write_text(RATES.replace("UTC", "Asia/Tokyo"))
    assert (totals("2026-03"), totals("2026-04")) == ({"physics": 12}, {"physics": 12})
    assert bills("2026-04")["physics"]["since"] == "2026-04-01 09:00"


def test_late_usage_that_its_month_has_no_rate_for_must_be_accepted(store, config):
    config.write_text("[cost]\nper_core_hour = 0.5\n")
    load(store, a_run("1"))
    close("2026-03")
    config.write_text(RATES)
    load(store, a_run("2", gpus=2))
    assert "UNPRICED" in kpulse_in_process("bill", "show", "2026-04").stderr
    refusal = close("2026-04", status=1).stderr
    assert ("2.00 of physics" in refusal, "--accept-late-unpriced" in refusal) == (True, True)
    close("2026-04", "--accept-late-unpriced")
    close("2026-05")


def test_only_a_month_that_is_over_and_verifies_is_closed(march, store):
    assert "is not over" in close(time.strftime("%Y-%m"), status=1).stderr
    for path in store.glob("ledger/v1/runs/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert "does not verify" in close("2026-03", status=1).stderr
    assert events() == []


def test_an_adjustment_has_its_reason_and_author_and_needs_an_open_month(march, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "operator")
    adjust("2026-03", "physics", "--amount", "-0.5", reason="Outage")
    assert "neither Slurm nor any job" in adjust("2026-03", "fysics", "--amount", "1").stderr
    line = bills("2026-03")["physics"]["lines"][-1]
    assert (line["kind"], line["description"], line["amount"]) == ("adjustment", "Outage", -0.5)
    assert (line["author"] == "operator") == (os.getuid() == 0)
    close("2026-03")
    assert "Put this into 2026-04" in adjust("2026-03", "physics", "--amount", "1", status=1).stderr
    assert totals("2026-03") == {"physics": 1.5, "fysics": 1}


def test_a_job_is_moved_with_its_tasks_and_a_closed_month_is_corrected(march, store):
    load(store, *(a_run(f"7_{task}", raw_id=str(70 + task)) for task in (1, 2)))
    adjust("2026-03", "law", "--job", "7")
    assert totals("2026-03") == {"physics": 2, "law": 4}
    close("2026-03")
    adjust("2026-04", "law", "--job", "1", reason="Wrong grant")
    assert totals("2026-04") == {"physics": 0, "law": 2}
    text = kpulse_in_process("bill", "show", "2026-04", "--account", "law").stdout
    assert "moved job 1 from physics to law: Wrong grant" in text
    assert "already" in adjust("2026-04", "law", "--job", "1", status=1).stderr
    assert "no job 99" in adjust("2026-04", "law", "--job", "99", status=1).stderr
    assert [row["account"] for row in as_json("accounts")] == ["physics"]


def test_a_move_is_explained_in_the_month_that_it_changes(march):
    close("2026-03")
    adjust("2026-05", "law", "--job", "1", reason="Wrong grant")
    assert [len(bill["moved_jobs"]) for bill in bills("2026-04").values()] == [1, 1]


def test_a_move_leaves_another_users_job_of_the_same_id(march, store):
    load(store, a_run("1", APRIL + HOUR, user="bob", account="biology"))
    adjust("2026-04", "law", "--job", "1")
    assert (totals("2026-03"), totals("2026-04")) == ({"physics": 2}, {"physics": 2, "law": 2})


def test_reopening_is_logged_and_goes_backwards(march, config):
    def reopen(month, status=0):
        return kpulse_in_process("bill", "reopen", month, "--reason", "Wrong rate", status=status)

    assert "is not closed" in reopen("2026-03", 1).stderr
    close("2026-03")
    close("2026-04")
    assert "Reopen 2026-04 first" in reopen("2026-03", 1).stderr
    config.write_text(RATES.replace("0.5", "1"))
    reopen("2026-04")
    assert (totals("2026-03"), totals("2026-04")) == ({"physics": 2}, {"physics": 4})
    assert events() == [("close", "2026-03"), ("close", "2026-04"), ("reopen", "2026-04")]
    assert "reopened 2026-04: Wrong rate" in kpulse_in_process("bill", "log").stdout


def test_closing_twice_at_once_gives_one_record(march):
    command = [*KPULSE, "bill", "close", "2026-03"]
    closers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    said = sorted(closer.communicate()[0].split()[0] for closer in closers)
    assert said == ["2026-03", "2026-03", "Closed"]
    assert (events(), totals("2026-03")) == ([("close", "2026-03")], {"physics": 2})


@pytest.mark.slow
def test_a_closing_that_is_killed_anywhere_leaves_the_month_open_or_whole(march, store):
    seen = set()
    for stage in itertools.count():
        shutil.rmtree(store / "bills", ignore_errors=True)
        command = [sys.executable, "-c", KILLED_AT, str(stage), "bill", "close", "2026-03"]
        if (status := subprocess.run(command, capture_output=True).returncode) == 0:
            break
        assert status == -signal.SIGKILL
        bill = bills("2026-03", "--jobs")["physics"]
        assert (bill["total"], len(bill["jobs"])) == (2, 1)
        seen.add(bill["provisional"])
        close("2026-03")
        assert events() == [("close", "2026-03")]
    assert seen == {True, False}


def test_a_lost_or_changed_file_of_the_books_is_never_passed_over(march, store):
    adjust("2026-03", "physics", "--amount", "1")
    close("2026-03")
    for path in [*store.glob("bills/log/*.json"), *store.glob("bills/months/*")]:
        whole = path.read_bytes()
        for damage in (path.unlink, lambda: path.write_bytes(whole[:-9])):  # noqa: B023
            damage()
            refusal = kpulse_in_process("bill", "show", "2026-03", "--jobs", status=1).stderr
            assert (path.name in refusal, "backup" in refusal) == (True, True)
        path.write_bytes(whole)
    assert totals("2026-03") == {"physics": 3}


def test_books_of_format_1_give_the_same_bills_and_are_still_corrected(store, config):
    kept = DATA / "formats/bills-1"
    shutil.copytree(kept / "bills", store / "bills")
    config.write_text(RATES)
    load(store, a_run("1", gpus=1, gpu_model="a100"), a_run("4"))
    expected = json.loads((kept / "expected.json").read_text())
    assert_holds(as_json("bill", "show", "2026-03", "--jobs"), expected)
    assert all("Research Computing" in text for text in in_every_format("2026-03")[::3])
    assert [event for event, _ in events()] == ["adjust", "reassign", "close", "reopen", "close"]
    # Job 2, which was moved to law, is no longer in the ledger, and job 4 is new.
    april = bills("2026-04")
    assert {name: lines_of(april[name], "amount", "jobs") for name in ("law", "physics")} == {
        "law": [(-1, ["2"])],
        "physics": [(1, ["4"])],
    }


def test_books_of_a_later_format_are_refused(march, store):
    close("2026-03")
    entry = store / "bills/log/0.json"
    entry.write_text(entry.read_text().replace('"format_version": 1', '"format_version": 2'))
    assert "upgrade kpulse" in kpulse_in_process("bill", "show", "2026-04", status=1).stderr
