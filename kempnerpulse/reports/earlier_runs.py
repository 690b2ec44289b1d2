"""Advice that would change a request, checked against the job's other runs."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.user_index import files_of_same_name
from kempnerpulse.core.config import Settings, personal_store
from kempnerpulse.core.errors import KpulseError

from .build import Report, build_report
from .findings import judge
from .findings.needs import Needs

MOST_OF_SAME_NAME = 200


def stores(settings: Settings) -> list[Store]:
    """Root never reads a personal store."""
    roots = [settings.store_path] + [personal_store()] * (os.geteuid() != 0)
    return list(map(Store, dict.fromkeys(roots)))


def stores_with_ledgers(settings: Settings) -> list[Store]:
    return [store for store in stores(settings) if os.access(store.ledger, os.R_OK | os.X_OK)]


def with_history(reports: list[Report], settings: Settings) -> list[Report]:
    kinds = defaultdict(list)
    for report in reports:
        kinds[_kind(report)].append(report)
    for alike in kinds.values():
        advised = [
            r for r in alike if r["suggestion"] or any(f["id"] == "fits-mig" for f in r["findings"])
        ]
        if advised:
            others = _other_runs(advised[0], alike, settings)
            runs = {
                _identity(run): run for run in (*others, *alike) if run["job"]["elapsed_seconds"]
            }
            needs = Needs.of(list(runs.values()), settings.findings)
            for report in advised:
                report |= judge(report, settings, needs)
    return reports


def _kind(report: Report) -> tuple[object, ...]:
    """The components of a heterogeneous job share a name, but not their needs."""
    job = report["job"]
    return (
        job["cluster"],
        job["user"],
        job["name"],
        job["id"].partition("+")[2],
        job["source"] == "run",
    )


def _identity(report: Report) -> object:
    return report["file"] or (report["job"]["id"], report["job"]["start_unix_seconds"])


def _other_runs(report: Report, in_hand: list[Report], settings: Settings) -> Iterator[Report]:
    job, known = report["job"], {Path(run["file"]) for run in in_hand if run["file"]}
    for store in stores(settings):
        siblings: set[Path] = set()
        with suppress(KpulseError):
            siblings.update(store.find(job["array_job_id"]) if job["array_job_id"] else ())
        same_name = {link.resolve() for link in files_of_same_name(store, job, MOST_OF_SAME_NAME)}
        for path in (siblings | same_name) - known:
            with suppress(KpulseError):
                other = build_report(read_summary(path), settings, file=path)
                if _kind(other) == _kind(report) or (
                    path in siblings and other["job"]["user"] == job["user"]
                ):
                    yield other
    for store in stores_with_ledgers(settings) if job["user"] and job["name"] else ():
        from kempnerpulse.ledger.queries import unprofiled_runs

        with suppress(KpulseError):
            for run in unprofiled_runs(store, job["user"], job["name"], MOST_OF_SAME_NAME):
                if _kind(other := build_report(None, settings, run)) == _kind(report):
                    yield other
