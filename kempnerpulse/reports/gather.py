"""All runs under an id: live, from job files, and from the ledger where those fall short."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.live_directories import is_live
from kempnerpulse.archive.store.paths import Store, store_at
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.profile import is_complete, profile_of
from kempnerpulse.ledger.run_row import RunRow
from kempnerpulse.summary.model import Summary

from .build import build_report
from .clusters import may_share_id
from .lookup import is_path, stores_with_ledgers
from .model import Report
from .running_commands import command_reports
from .same_id import Facts, is_slurm_job

LARGE_ARRAY = 1000  # Runs. Reading so many job files takes about a second.
_NOT_ENDED = ("PENDING", "RUNNING", "SUSPENDED")


def gather_reports(
    job: str, paths: list[Path], summaries: dict[Path, Summary], settings: Settings
) -> list[Report]:
    """The reports of the running and the stored runs of every job under an id."""
    whole = _one_whole_run(job, summaries)
    running = _running_reports(job, settings, has_ended_run=bool(whole and is_slurm_job(whole)))
    if len(running) == 1 and not paths:
        facts = running[0]["job"]
        if facts["id"] == job and not facts["restart_count"]:
            whole = facts
    stored = None
    if whole is None:
        stored = _stored_reports(job, paths, summaries, settings, ask_ledger=True)
    elif not is_path(job) and may_share_id(whole, store_at(settings.store_path)):
        with suppress(KpulseError):  # This run's own report does not depend on a whole ledger.
            stored = _stored_reports(job, paths, summaries, settings, ask_ledger=True)
    if stored is None:
        stored = _stored_reports(job, paths, summaries, settings, ask_ledger=False)
    found = running + [report for report in stored if not _is_outdated(report, running)]
    return found + command_reports(job, found, settings)


def gather_large_array(
    job: str, settings: Settings, failed: Callable[[KpulseError], None]
) -> list[Report] | None:
    """The same for a large array, mostly from the ledger. None if every file must be read."""
    store = store_at(settings.store_path)
    if not (job.isascii() and job.isdigit()) or len(entries := store.entries(job)) <= LARGE_ARRAY:
        return None
    if store.hides_others() or store.root not in (s.root for s in stores_with_ledgers(settings)):
        return None
    from .large_array import large_array_reports

    if (stored := large_array_reports(job, store, entries, settings, failed)) is None:
        return None
    running = _running_reports(job, settings, has_ended_run=False)
    return running + [report for report in stored if not _is_outdated(report, running)]


def _is_outdated(stored: Report, running: list[Report]) -> bool:
    """True if this is the ledger's row of a job that has a live report, which is newer."""
    job = stored["job"]
    return job["state"] in _NOT_ENDED and any(
        job["raw_id"] == live["job"]["raw_id"] and job["cluster"] in (None, live["job"]["cluster"])
        for live in running
    )


def _running_reports(job: str, settings: Settings, has_ended_run: bool) -> list[Report]:
    """The live reports of this id.

    If it has an ended run, the controller is asked only if the store shows the id in use again.
    """
    store = store_at(settings.store_path)
    if is_path(job) or not job[0].isdigit() or not is_live(store, job if has_ended_run else ""):
        return []
    from .running import running_reports

    return running_reports(job, settings)


def _stored_reports(
    job: str,
    paths: list[Path],
    summaries: dict[Path, Summary],
    settings: Settings,
    ask_ledger: bool,
) -> list[Report]:
    """The reports of the job files, with their rows in the ledger, and of rows without a file."""
    row_of_file: dict[Path, RunRow] = {}
    unprofiled: list[RunRow] = []
    if (summaries or not paths) and ask_ledger:
        job_id = next(iter(summaries.values()))["job"]["raw_id"] if is_path(job) else job
        for store in stores_with_ledgers(settings):
            for run in _ledger_runs(store, job_id, summaries):
                if run["file"]:
                    row_of_file[(store.jobs / run["file"]).resolve()] = run
                else:
                    unprofiled.append(run)
    if is_path(job):
        unprofiled = []
    else:
        # These files lie under a raw id that only accounting links to this id.
        further_files = row_of_file.keys() - set(paths)
        for path in further_files:
            with suppress(KpulseError):
                summaries[path] = read_summary(path)
        unprofiled += [row_of_file[path] for path in further_files - summaries.keys()]
    reports = [
        build_report(summary, settings, row_of_file.get(path), path)
        for path, summary in summaries.items()
    ]
    return reports + [build_report(None, settings, run) for run in unprofiled]


def _one_whole_run(job: str, summaries: dict[Path, Summary]) -> Facts | None:
    """The facts of the only job file, if the ledger could add nothing to its run.

    That is the usual case, and its report then does not wait for DuckDB to load.
    """
    if len(summaries) != 1:
        return None
    (summary,) = summaries.values()
    facts = summary["job"]
    complete = is_complete(facts, summary["nodes"])
    has_slurm_facts = complete and facts["state"] and facts["submit_unix_seconds"]
    is_only_run = is_path(job) or (facts["id"] == job and not facts["restart_count"])
    return facts if facts["source"] != "hooks" or (has_slurm_facts and is_only_run) else None


def _ledger_runs(store: Store, job_id: str, summaries: dict[Path, Summary]) -> list[RunRow]:
    """The ledger's rows of this id, joined to those of the job files that lie in this store."""
    from kempnerpulse.ledger.queries import runs_of

    jobs = store.jobs.resolve()
    own = {str(p.relative_to(jobs)): s for p, s in summaries.items() if p.is_relative_to(jobs)}
    return runs_of(store, job_id, [profile_of(file, summary) for file, summary in own.items()])
