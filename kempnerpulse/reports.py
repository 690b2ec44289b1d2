"""The reports for what a user typed: from job files, and from the ledger where they fall short."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .archive.lookup import find_files, is_path, why_missing
from .archive.store import Store
from .archive.userblock import read_summary
from .config import Settings, personal_store
from .errors import KpulseError
from .summary.model import Summary
from .summary.report import Report, build_report
from .summary.usage import Usage, profile_facts


def find_reports(
    job: str, settings: Settings, failed: Callable[[KpulseError], None]
) -> list[Report]:
    """One for each run. A file that cannot be read goes to `failed`, and hides no other."""
    paths, summaries = find_files(job, settings), dict[Path, Summary]()
    for path in paths:
        try:
            summaries[path.resolve()] = read_summary(path)
        except KpulseError as error:
            failed(error)
    joined: dict[Path, Usage] = {}
    unprofiled: list[Usage] = []
    if (summaries or not paths) and not _says_it_all(job, summaries):
        job_id = next(iter(summaries.values()))["job"]["raw_id"] if is_path(job) else job
        for store in _stores_with_ledgers(settings):
            for run in _ledger_runs(store, job_id, summaries):
                if run["file"]:
                    joined[(store.jobs / run["file"]).resolve()] = run
                else:
                    unprofiled.append(run)
    if is_path(job):
        unprofiled = []
    else:  # Filed under a raw id that only accounting links to this one.
        for path in joined.keys() - set(paths):
            with suppress(KpulseError):
                summaries[path] = read_summary(path)
        unprofiled += [joined[path] for path in joined.keys() - summaries.keys() - set(paths)]
    reports = [
        build_report(summary, settings, joined.get(path), path)
        for path, summary in summaries.items()
    ]
    reports += [build_report(None, settings, run) for run in unprofiled]
    if not reports and not paths:
        raise KpulseError(why_missing(job, Store(settings.store_path)))
    if reports and all(report["job"]["state"] == "PENDING" for report in reports):
        raise KpulseError(f"Job {job} was pending at the last sync. Its report follows its run.")
    return sorted(reports, key=_order)


def _says_it_all(job: str, summaries: dict[Path, Summary]) -> bool:
    """The usual case, which never loads DuckDB: one whole run, with Slurm's own facts."""
    if len(summaries) != 1:
        return False
    (facts,) = map(profile_facts, summaries.values())
    whole = facts["complete"] and facts["state"] and facts["submit_unix_seconds"]
    alone = is_path(job) or (facts["id"] == job and not facts["restart_count"])
    return bool(facts["source"] != "hooks" or (whole and alone))


def _stores_with_ledgers(settings: Settings) -> list[Store]:
    roots = [settings.store_path] + [personal_store()] * (os.geteuid() != 0)
    return [s for s in map(Store, dict.fromkeys(roots)) if os.access(s.ledger, os.R_OK | os.X_OK)]


def _ledger_runs(store: Store, job_id: str, summaries: dict[Path, Summary]) -> list[Usage]:
    from .ledger.profiles import ledger_profile
    from .ledger.queries import runs_of

    jobs = store.jobs.resolve()
    own = {str(p.relative_to(jobs)): s for p, s in summaries.items() if p.is_relative_to(jobs)}
    return runs_of(store, job_id, [ledger_profile(file, summary) for file, summary in own.items()])


def _order(report: Report) -> tuple[int, str, float]:
    job = report["job"]
    return len(job["id"]), job["id"], job["start_unix_seconds"] or job["submit_unix_seconds"] or 0
