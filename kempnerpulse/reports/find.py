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
from kempnerpulse.ledger.run_row import RunRow, profile_facts
from kempnerpulse.summary.model import Summary

from .build import Report, build_report
from .earlier_runs import stores_with_ledgers, with_history
from .lookup import NotYet, find_files, is_path, why_missing

_UNENDED = ("PENDING", "RUNNING", "SUSPENDED")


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
    settled = _says_it_all(job, summaries)
    live = _running_reports(job, settings, settled)
    if len(live) == 1 and not paths and live[0]["job"]["id"] == job:
        settled = not live[0]["job"]["restart_count"]
    reports = _ended_reports(job, paths, summaries, settings, ask_ledger=not settled)
    running = {report["job"]["raw_id"] for report in live}
    reports = live + [
        r for r in reports if r["job"]["raw_id"] not in running or r["job"]["state"] not in _UNENDED
    ]
    if not reports and not paths:
        raise why_missing(job, Store(settings.store_path))
    if reports and all(report["job"]["state"] == "PENDING" for report in reports):
        raise NotYet(f"Job {job} was pending at the last sync. Its report begins once it runs.")
    return sorted(with_history(reports, settings), key=_order)


def _running_reports(job: str, settings: Settings, has_ended_run: bool) -> list[Report]:
    """With an ended run in hand, the controller is asked only if the id is in use again."""
    store = Store(settings.store_path)
    if is_path(job) or not job[0].isdigit() or not is_live(store, job if has_ended_run else ""):
        return []
    from .running import running_reports

    return running_reports(job, settings)


def _ended_reports(
    job: str,
    paths: list[Path],
    summaries: dict[Path, Summary],
    settings: Settings,
    ask_ledger: bool,
) -> list[Report]:
    joined: dict[Path, RunRow] = {}
    unprofiled: list[RunRow] = []
    if (summaries or not paths) and ask_ledger:
        job_id = next(iter(summaries.values()))["job"]["raw_id"] if is_path(job) else job
        for store in stores_with_ledgers(settings):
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
    return reports + [build_report(None, settings, run) for run in unprofiled]


def _says_it_all(job: str, summaries: dict[Path, Summary]) -> bool:
    """The usual case, which never loads DuckDB: one whole run, with Slurm's own facts."""
    if len(summaries) != 1:
        return False
    (facts,) = map(profile_facts, summaries.values())
    whole = facts["complete"] and facts["state"] and facts["submit_unix_seconds"]
    alone = is_path(job) or (facts["id"] == job and not facts["restart_count"])
    return bool(facts["source"] != "hooks" or (whole and alone))


def _ledger_runs(store: Store, job_id: str, summaries: dict[Path, Summary]) -> list[RunRow]:
    from kempnerpulse.ledger.new_job_files import ledger_profile
    from kempnerpulse.ledger.queries import runs_of

    jobs = store.jobs.resolve()
    own = {str(p.relative_to(jobs)): s for p, s in summaries.items() if p.is_relative_to(jobs)}
    return runs_of(store, job_id, [ledger_profile(file, summary) for file, summary in own.items()])


def _order(report: Report) -> tuple[int, str, float]:
    job = report["job"]
    return len(job["id"]), job["id"], job["start_unix_seconds"] or job["submit_unix_seconds"] or 0
