"""The reports of a large array, for people: from the ledger, with only the telling files read."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store, files_behind
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.array_runs import ArrayRuns, array_runs, is_among, known_entries
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.profile import Profile, profile_of
from kempnerpulse.ledger.run_row import RunRow

from .build import build_report, report_of_row
from .model import Report


def large_array_reports(
    array_id: str,
    store: Store,
    entries: list[str],
    settings: Settings,
    failed: Callable[[KpulseError], None],
) -> list[Report]:
    """A report for each stored run. Most have an `unread_file`, and so only the ledger's figures.

    `entries` are the store's for this id.
    """
    jobs = store.jobs.resolve()
    found = _runs(store, array_id, [])
    known = known_entries(found.rows)
    if unsynced := files_behind(entry for entry in entries if not is_among(entry, known)):
        profiles = []
        for path in unsynced:
            try:
                profiles.append(profile_of(str(path.relative_to(jobs)), read_summary(path)))
            except KpulseError as error:
                failed(error)
        found = _runs(store, array_id, profiles)
    return [_report(run, store, jobs, found, settings) for run in found.rows]


def _runs(store: Store, array_id: str, profiles: list[Profile]) -> ArrayRuns:
    with Ledger(store) as ledger:
        return array_runs(ledger, array_id, profiles)


def _report(run: RunRow, store: Store, jobs: Path, found: ArrayRuns, settings: Settings) -> Report:
    if run["file"] and run["file"] not in found.telling_files:
        report = build_report(None, settings, run, judged=False)
        report["profiled"], report["job_file_missing"] = True, False
        report["unread_file"] = f"{jobs}/{run['file']}"
        return report
    return report_of_row(run, store, settings)
