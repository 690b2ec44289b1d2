"""The reports of a large array, for people: from the ledger, with only the telling files read."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store, files_behind
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.array_runs import ArrayRuns, array_runs, is_among, known_entries, part_of
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.pricing.tariff import Tariff, tariff_of
from kempnerpulse.ledger.profile import Profile, profile_of
from kempnerpulse.ledger.run_row import RunRow

from .build import build_report, report_of_row
from .model import Report
from .same_id import is_slurm_job, split_into_jobs


def large_array_reports(
    array_id: str,
    store: Store,
    entries: list[str],
    settings: Settings,
    failed: Callable[[KpulseError], None],
) -> list[Report] | None:
    """A report for each stored run. Most have an `unread_file`, and so only the ledger's figures.

    `entries` are the store's for this id. None if the files that were chosen may not speak for
    the others, so that all must be read.
    """
    jobs = store.jobs.resolve()
    found = _runs(store, array_id, [])
    known = known_entries(found.rows)
    errors = []
    if unsynced := files_behind(entry for entry in entries if not is_among(entry, known)):
        profiles = []
        for path in unsynced:
            try:
                profiles.append(profile_of(str(path.relative_to(jobs)), read_summary(path)))
            except KpulseError as error:
                errors.append(error)
        found = _runs(store, array_id, profiles)
    tariff = tariff_of(settings)
    reports = [
        _unread_report(run, jobs, tariff, settings)
        if run["file"] and run["file"] not in found.telling_files
        else report_of_row(run, store, settings)
        for run in found.rows
    ]
    lacks_telling_file = any(report["job_file_missing"] for report in reports)
    if lacks_telling_file or _mixes_jobs(found.rows, reports):
        return None
    for unreadable in errors:
        failed(unreadable)
    return reports


def _mixes_jobs(rows: list[RunRow], reports: list[Report]) -> bool:
    """True if the runs of two jobs competed for being read, as when an id is soon reused."""
    runs = [
        (part_of(row), report["job"])
        for row, report in zip(rows, reports, strict=True)
        if row["file"] and is_slurm_job(report["job"])
    ]
    parts_by_job = [{part for part, _ in job} for job in split_into_jobs(runs, lambda run: run[1])]
    return sum(map(len, parts_by_job)) > len({part for part, _ in runs})


def _runs(store: Store, array_id: str, profiles: list[Profile]) -> ArrayRuns:
    with Ledger(store) as ledger:
        return array_runs(ledger, array_id, profiles)


def _unread_report(run: RunRow, jobs: Path, tariff: Tariff, settings: Settings) -> Report:
    report = build_report(None, settings, run, judged=False, tariff=tariff)
    report["profiled"], report["job_file_missing"] = True, False
    report["unread_file"] = f"{jobs}/{run['file']}"
    return report
