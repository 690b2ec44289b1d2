"""What a sync asks Slurm for besides the time since the last."""

import pytest

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.ledger import records_due
from kempnerpulse.ledger.files import LedgerFiles
from kempnerpulse.ledger.records_due import RecordsDue
from kempnerpulse.sources.sacct.query import History
from tests.support.runs import MARCH, a_run, add_records, from_slurm

DAY = 86400
NOW = MARCH + 10 * DAY


@pytest.fixture
def history(monkeypatch):
    """A simulated Slurm with one job in each window. `windows_read` and `ids_read` are its log."""
    history = History(str)
    history.has_accounting = True
    history.cluster = "lab"
    history.windows_read = []
    history.ids_read = set()

    def window(start, end):
        history.windows_read.append((start, end))
        return [from_slurm(a_run("99", start), NOW)]

    monkeypatch.setattr(history, "_window", window)
    monkeypatch.setattr(history, "runs_by_id", lambda ids: history.ids_read.update(ids) or ())
    return history


def test_unfinished_runs_of_this_cluster_are_asked_for_by_id(store, history):
    add_records(
        store,
        a_run("1"),
        a_run("2_1", raw_id="3", state="RUNNING"),
        a_run("2_2", raw_id=None, start=None, seconds=0, state="PENDING"),
        a_run("4", state="SUSPENDED"),
        a_run("5", state="RUNNING", cluster="other"),
    )
    list(RecordsDue(Store(store), history, NOW - 60, NOW))
    assert history.ids_read == {"3", "2_2", "4"}


def test_the_first_releases_time_is_read_again_in_parts_and_only_once(store, history, monkeypatch):
    monkeypatch.setattr(records_due, "_MOST_RUNS_AGAIN", 2)
    add_records(store, a_run())
    since = NOW - 60
    LedgerFiles(Store(store)).synced_until.write({"lab": since})
    warnings = []

    def sync(killed=False):
        history.windows_read.clear()
        due = RecordsDue(Store(store), history, since, NOW)
        list(due)
        if not killed:
            due.remember(LedgerFiles(Store(store)), warnings.append)
        return history.windows_read[1:]

    assert sync(killed=True) == sync(killed=True)
    parts = [sync() for _ in range(5)]
    assert [len(part) for part in parts] == [2, 2, 2, 1, 0]
    starts, ends = zip(*sorted(window for part in parts for window in part), strict=True)
    assert (starts[0] < MARCH, starts[1:], ends[-1]) == (True, ends[:-1], since)
    assert [("The next syncs go on" in warning) for warning in warnings] == [True] * 3
