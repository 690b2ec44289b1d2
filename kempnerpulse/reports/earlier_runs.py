"""Checking advice against the job's other runs, so that no cut would have broken one of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import is_of_cluster
from kempnerpulse.archive.store.user_index import files_of_same_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError

from .build import build_report
from .findings import add_findings
from .findings.needs import Needs
from .lookup import stores, stores_with_ledgers
from .model import Report
from .same_id import split_into_jobs
from .siblings import SiblingDoubts

MOST_OF_SAME_NAME = 200


def check_against_other_runs(reports: list[Report], settings: Settings) -> None:
    """Judge again each report that would change a request, with the needs of all similar runs."""
    by_script = defaultdict(list)
    doubts = SiblingDoubts()
    for report in reports:
        by_script[_script_key(report)].append(report)
    for similar in by_script.values():
        advised = [report for report in similar if _changes_a_request(report)]
        if not advised:
            continue
        found = [
            *_other_profiled_runs(advised[0], similar, settings),
            *_other_accounted_runs(advised[0], settings),
            *similar,
        ]
        runs = {_run_key(run): run for run in found if run["job"]["elapsed_seconds"]}
        needs = Needs.of(list(runs.values()), settings.findings)
        for report in advised:
            doubt = doubts.of_array(report["job"], found)
            add_findings(report, settings, needs._replace(unknown_because=doubt))


def _changes_a_request(report: Report) -> bool:
    advises_a_slice = any(finding["id"] == "fits-mig" for finding in report["findings"])
    return report["suggestion"] is not None or advises_a_slice


def _script_key(report: Report) -> tuple[object, ...]:
    """What is equal for runs of the same job script.

    The components of a heterogeneous job share a name but not their needs, so each has its own.
    """
    job = report["job"]
    component = job["id"].partition("+")[2]
    return job["cluster"], job["user"], job["name"], component, job["source"] == "run"


def _run_key(report: Report) -> object:
    return report["file"] or (report["job"]["id"], report["job"]["start_unix_seconds"])


def _other_profiled_runs(
    report: Report, already_read: list[Report], settings: Settings
) -> Iterator[Report]:
    """The other tasks of its array, and the user's latest runs of that name on its cluster."""
    job = report["job"]
    known = {Path(run["file"]) for run in already_read if run["file"]}
    others = []
    for store in stores(settings):
        same_id: set[Path] = set()
        with suppress(KpulseError):
            same_id.update(store.find(job["array_job_id"]) if job["array_job_id"] else ())
        same_name = (
            path
            for path in files_of_same_name(store, job["uid"], job["name"])
            if job["cluster"] and is_of_cluster(path, job["cluster"])
        )
        for path in (same_id | set(islice(same_name, MOST_OF_SAME_NAME))) - known:
            with suppress(KpulseError):
                others.append(build_report(read_summary(path), settings, file=path))
    own_job = split_into_jobs([report, *others], lambda run: run["job"])[0]
    yield from own_job[1:]
    yield from (other for other in others if _script_key(other) == _script_key(report))


def _other_accounted_runs(report: Report, settings: Settings) -> Iterator[Report]:
    """The user's latest runs of the same name on its cluster that have no profile."""
    user, name = report["job"]["user"], report["job"]["name"]
    if not user or not name:
        return
    for store in stores_with_ledgers(settings):
        from kempnerpulse.ledger.queries import unprofiled_runs

        with suppress(KpulseError):
            for run in unprofiled_runs(
                store, report["job"]["cluster"], user, name, MOST_OF_SAME_NAME
            ):
                other = build_report(None, settings, run)
                if _script_key(other) == _script_key(report):
                    yield other
