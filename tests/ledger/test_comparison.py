"""`kpulse verify` and the daily comparison, against a simulated Slurm database."""

import json
import time

import pytest

from kempnerpulse.admin.doctor.ledger import check_ledger
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger.files import LedgerFiles
from tests.support import kpulse_in_process
from tests.support.runs import (
    a_job,
    a_run,
    add_records,
    ledger_rows,
    load,
    steady_gpu,
    steady_host,
    store_run,
)
from tests.support.simulated_history import SimulatedHistory

DAY = 86400
MIDNIGHT = (int(time.time()) // DAY - 2) * DAY  # In UTC, which is every test's zone.


@pytest.fixture
def slurm(monkeypatch):
    """Two jobs, which a first sync has read."""
    runs = a_run("1", MIDNIGHT - 5 * DAY), a_run("2", MIDNIGHT - 900, gpus=2)
    history = SimulatedHistory(monkeypatch, *runs)
    kpulse_in_process("sync")
    return history


def verify(*options, status=0):
    done = kpulse_in_process("verify", *options, "--format", "json", status=status)
    return json.loads(done.stdout)


def differing(*options):
    return [job["id"] for job in verify(*options, status=1)["slurm"]["jobs"]]


def core_hours():
    rows = json.loads(kpulse_in_process("accounts", "--format", "json").stdout)
    return {row["account"]: row["core_hours"] for row in rows}


def day(unix_seconds):
    return time.strftime("%F", time.gmtime(unix_seconds))


def last_comparison(store):
    (check,) = (check for check in check_ledger(Store(store)) if check.id == "store.comparison")
    return check


def age_last_comparison(store, seconds):
    state = LedgerFiles(Store(store)).last_comparisons
    last = state.read()["lab"]
    state.write({"lab": last | {"unix_seconds": last["unix_seconds"] - seconds}})


def test_verify_changes_nothing_and_names_the_jobs_and_days_that_differ(slurm, store):
    assert "agrees with Slurm's 2 runs" in kpulse_in_process("verify").stdout
    slurm.change("2", account="biology")
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    found = verify(status=1)["slurm"]
    ((ours,), (theirs,)) = found["jobs"][0]["ledger"], found["jobs"][0]["slurm"]
    assert (found["differing_jobs"], ours["account"], theirs["account"]) == (
        1,
        "physics",
        "biology",
    )
    assert [tuple(row.values()) for row in found["days"]] == [
        (day(MIDNIGHT - 1), "biology", -3600, -1800),
        (day(MIDNIGHT - 1), "physics", 3600, 1800),
        (day(MIDNIGHT), "biology", -10800, -5400),
        (day(MIDNIGHT), "physics", 10800, 5400),
    ]
    text = kpulse_in_process("verify", status=1).stdout
    assert all(word in text for word in ("differs in 1 job", "biology", "+10,800", "--repair"))
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"account": "biology"}, {"physics": 4, "biology": 4}),
        ({"user": "bob"}, {"physics": 8}),
        ({"gpus": 1}, {"physics": 8}),
        ({"cpus": 1}, {"physics": 5}),
        ({"elapsed_seconds": 900, "end_unix_seconds": MIDNIGHT}, {"physics": 5}),
    ],
)
def test_a_corrected_record_is_found_and_mended(slurm, change, expected):
    slurm.change("2", **change)
    assert differing() == ["2"]
    assert verify("--repair")["slurm"]["mended_jobs"] == 1
    assert core_hours() == expected


@pytest.mark.parametrize(("days", "resubmitted"), [(-1, True), (-20, True), (1, False)])
def test_a_job_that_was_moved_in_time_counts_once(slurm, days, resubmitted):
    moved = a_run("2", MIDNIGHT + days * DAY, gpus=2)
    submit = (moved if resubmitted else slurm.records[1]).submit_unix_seconds
    slurm.records[1] = moved._replace(submit_unix_seconds=submit)
    since = "--since", day(MIDNIGHT - 2 * DAY)
    assert differing(*since) == ["2"]
    verify("--repair", *since)
    assert core_hours() == {"physics": 8}


def test_a_job_that_may_be_another_under_the_same_id_is_named_and_not_dropped(slurm):
    slurm.records[1] = a_run("2", MIDNIGHT + DAY, gpus=2)
    assert differing("--repair") == ["2"]
    assert core_hours() == {"physics": 12}


def test_errors_that_cancel_out_in_a_sum_are_found(slurm):
    slurm.records += a_run("3", MIDNIGHT, account="biology"), a_run("4", MIDNIGHT)
    verify("--repair")
    slurm.change("3", account="physics")
    slurm.change("4", account="biology")
    assert differing() == ["3", "4"]


def test_only_the_period_is_compared(slurm):
    slurm.change("1", cpus=1)
    edge = day(MIDNIGHT - DAY)
    assert verify("--since", edge)["slurm"]["runs"] == 1
    assert differing("--until", edge) == ["1"]
    kpulse_in_process("verify", "--since", edge, "--until", edge, status=2)


def test_what_happened_after_the_last_sync_is_no_difference(slurm, store, monkeypatch):
    now = int(time.time())
    running = {"state": "RUNNING", "end_unix_seconds": None}
    slurm.records += (a_run(n, now - 600, 600, **running) for n in "345")
    kpulse_in_process("sync")
    slurm.change("3", elapsed_seconds=700)
    for job_id in "45":
        slurm.change(job_id, state="COMPLETED", elapsed_seconds=599, end_unix_seconds=now - 1)
    slurm.records.append(a_run("6", now - 2, 1))
    store_run(store, a_job("5", now - 600, 599), host=steady_host())
    store_run(store, a_job("7", now - 300, 299), host=steady_host())
    assert verify()["slurm"]["runs"] == 5
    slurm.change("3", account="biology")
    assert differing() == ["3"]


def test_a_sync_that_has_stopped_is_noticed(slurm, store):
    slurm.records.append(a_run("3", MIDNIGHT + DAY))
    LedgerFiles(Store(store)).synced_until.write({"lab": MIDNIGHT + 7200})
    assert differing() == ["3"]


def test_what_slurm_cannot_know_is_no_difference(slurm, store):
    load(store, a_run("8", MIDNIGHT, cluster="other"), a_run("9", MIDNIGHT, cluster=None))
    store_run(store, a_job("10", MIDNIGHT, source="run"), host=steady_host())
    # This cluster's accounting does not track GPUs.
    store_run(store, a_job("11", MIDNIGHT), host=steady_host(), gpus=[steady_gpu()])
    slurm.records.append(a_run("11", MIDNIGHT, 60))
    kpulse_in_process("sync", "--since", "30d")
    assert verify()["slurm"]["runs"] == 3


def test_purged_jobs_are_kept_and_a_vanished_one_differs(slurm, store):
    slurm.records.append(a_run("3", MIDNIGHT + DAY))
    verify("--repair")
    del slurm.records[0]
    assert verify()["slurm"]["purged_runs"] == 1
    del slurm.records[1]
    assert differing("--since", day(MIDNIGHT + DAY)) == differing("--repair") == ["3"]
    assert core_hours() == {"physics": 12}
    check = last_comparison(store)
    assert (check.status, "1 job, such as 3" in check.message) == ("failed", True)


def test_jobs_that_the_first_sync_left_out_stay_out(monkeypatch):
    SimulatedHistory(monkeypatch, a_run("1", MIDNIGHT - 5 * DAY), a_run("2", MIDNIGHT))
    kpulse_in_process("sync", "--since", day(MIDNIGHT))
    kpulse_in_process("sync")
    verify("--repair")
    assert core_hours() == {"physics": 4}
    assert differing("--since", "30d") == ["1"]


def test_sync_compares_the_last_35_days_once_a_day(slurm, store):
    slurm.records += a_run("3", MIDNIGHT), a_run("4", MIDNIGHT - 40 * DAY)
    assert "Read 1 job again" in kpulse_in_process("sync").stderr
    assert core_hours() == {"physics": 12}
    check = last_comparison(store)
    assert (check.status, "3 runs, after mending 1 job" in check.message) == ("ok", True)

    slurm.change("3", account="biology")
    age_last_comparison(store, DAY - 600)
    kpulse_in_process("sync")
    assert core_hours() == {"physics": 12}
    age_last_comparison(store, 2 * DAY)
    assert last_comparison(store).status == "warning"
    kpulse_in_process("sync")
    assert core_hours() == {"physics": 8, "biology": 4}


def test_a_comparison_that_slurm_breaks_off_is_tried_again_in_an_hour(slurm, store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "kempnerpulse.ledger.sync._save_snapshot", lambda *_: setattr(slurm, "down", True)
        )
        assert "put off for an hour" in kpulse_in_process("sync").stderr
    assert "Connection refused" in last_comparison(store).message
    assert "Connection refused" in kpulse_in_process("verify", status=1).stderr
    slurm.down = False
    kpulse_in_process("sync")
    assert last_comparison(store).status == "warning"
    age_last_comparison(store, 3600)
    kpulse_in_process("sync")
    assert last_comparison(store).status == "ok"


def test_waiting_tasks_that_slurm_has_forgotten_leave_the_ledger(slurm, store):
    waiting = {"raw_id": None, "state": "PENDING", "submit_unix_seconds": time.time() - 60}
    tasks = [a_run(f"3_{task}", None, 0, **waiting) for task in (1, 2)]
    slurm.records += tasks
    kpulse_in_process("sync")
    assert ledger_rows(store, "id", "number = 3") == [("3_1",), ("3_2",)]
    slurm.records.remove(tasks[1])
    kpulse_in_process("sync")
    assert ledger_rows(store, "id", "number = 3") == [("3_1",)]
    slurm.records.remove(tasks[0])
    add_records(store, a_run("4"))  # This compacts.
    kpulse_in_process("sync")
    assert ledger_rows(store, "id", "number = 3") == []
    add_records(store, a_run("4"))
    assert ledger_rows(store, "id", "number = 3") == []


def test_a_slurm_that_shows_nothing_has_not_purged_this_week(slurm):
    slurm.records.append(a_run("3", MIDNIGHT - 20 * DAY))
    verify("--repair")
    slurm.records.clear()
    assert "2" in differing()
    assert "PrivateData" in kpulse_in_process("verify", status=1).stdout
    assert verify("--until", day(MIDNIGHT - 10 * DAY))["slurm"]["purged_runs"] == 1


def test_what_outlasts_a_purge_does_not_make_purged_runs_differ(slurm):
    long_ago = MIDNIGHT - 30 * DAY
    runaway = a_run("7", long_ago, 0)
    first = a_run("8", long_ago + DAY, cpus=2, state="RESIZING")
    last = a_run("8", long_ago + DAY, 20 * DAY, cpus=1, submit_unix_seconds=first.end_unix_seconds)
    slurm.records += [runaway, first, last, a_run("9", long_ago + 2 * DAY)]
    verify("--repair")
    slurm.records = [run for run in slurm.records if run != first and run.id != "9"]
    assert verify()["slurm"]["purged_runs"] == 2


def test_old_jobs_that_the_first_release_was_told_to_leave_out_stay_out(slurm, store):
    slurm.records.append(a_run("0", MIDNIGHT - 200 * DAY))
    LedgerFiles(Store(store)).synced_since.write({})
    verify()
    kpulse_in_process("sync")
    verify("--repair")
    assert core_hours() == {"physics": 8}
