"""The reports for what a user typed: from job files, and from the ledger where they fall short."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.live import is_live
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.profile import is_complete, profile_of
from kempnerpulse.ledger.run_row import RunRow
from kempnerpulse.summary.model import Summary

from .build import build_report
from .earlier_runs import check_against_other_runs
from .lookup import NotYet, find_files, is_path, stores_with_ledgers, why_missing
from .model import Report

_NOT_ENDED = ("PENDING", "RUNNING", "SUSPENDED")


def find_reports(
    job: str, settings: Settings, failed: Callable[[KpulseError], None]
) -> list[Report]:
    """A report for each run of a job id or job file, in the order of ids and starts.

    The error of a file that cannot be read goes to `failed`, and the others are still reported.
    """
    paths = find_files(job, settings)
    summaries: dict[Path, Summary] = {}
    for path in paths:
        try:
            summaries[path.resolve()] = read_summary(path)
        except KpulseError as error:
            failed(error)
    needs_no_ledger = _is_one_whole_run(job, summaries)
    running = _running_reports(job, settings, has_ended_run=needs_no_ledger)
    if len(running) == 1 and not paths and running[0]["job"]["id"] == job:
        needs_no_ledger = not running[0]["job"]["restart_count"]
    stored = _stored_reports(job, paths, summaries, settings, ask_ledger=not needs_no_ledger)
    running_ids = {report["job"]["raw_id"] for report in running}
    # The ledger's row of a running job is older than its live report.
    reports = running + [
        report
        for report in stored
        if report["job"]["raw_id"] not in running_ids or report["job"]["state"] not in _NOT_ENDED
    ]
    if not reports and not paths:
        raise why_missing(job, Store(settings.store_path))
    if reports and all(report["job"]["state"] == "PENDING" for report in reports):
        raise NotYet(f"Job {job} was pending at the last sync. Its report begins once it runs.")
    check_against_other_runs(reports, settings)
    return sorted(reports, key=_order)


def _running_reports(job: str, settings: Settings, has_ended_run: bool) -> list[Report]:
    """The live reports of this id.

    If it has an ended run, the controller is asked only if the store shows the id in use again.
    """
    store = Store(settings.store_path)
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


def _is_one_whole_run(job: str, summaries: dict[Path, Summary]) -> bool:
    """True if there is one job file, and the ledger could add nothing to it.

    That is the usual case, and its report then does not wait for DuckDB to load.
    """
    if len(summaries) != 1:
        return False
    (summary,) = summaries.values()
    facts = summary["job"]
    complete = is_complete(facts, summary["nodes"])
    has_slurm_facts = complete and facts["state"] and facts["submit_unix_seconds"]
    is_only_run = is_path(job) or (facts["id"] == job and not facts["restart_count"])
    return bool(facts["source"] != "hooks" or (has_slurm_facts and is_only_run))


def _ledger_runs(store: Store, job_id: str, summaries: dict[Path, Summary]) -> list[RunRow]:
    """The ledger's rows of this id, joined to those of the job files that lie in this store."""
    from kempnerpulse.ledger.queries import runs_of

    jobs = store.jobs.resolve()
    own = {str(p.relative_to(jobs)): s for p, s in summaries.items() if p.is_relative_to(jobs)}
    return runs_of(store, job_id, [profile_of(file, summary) for file, summary in own.items()])


def _order(report: Report) -> tuple[int, str, float]:
    job = report["job"]
    return len(job["id"]), job["id"], job["start_unix_seconds"] or job["submit_unix_seconds"] or 0
