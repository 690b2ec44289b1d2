"""Finding the job files for what a user typed, or the reason why there are none."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.paths import Store, is_of_cluster, store_at
from kempnerpulse.core.config import Settings, personal_store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import check_job_id
from kempnerpulse.summary.model import Summary


class Missing(KpulseError):
    """The id has no report."""


class NotYet(Missing):
    """The job is known, and its report may still come."""


def stores(settings: Settings) -> list[Store]:
    """The site's store, and the caller's personal one. Root never reads a personal store."""
    roots = [settings.store_path]
    if os.geteuid() != 0:
        roots.append(personal_store())
    return [store_at(root) for root in dict.fromkeys(roots)]


def stores_with_ledgers(settings: Settings) -> list[Store]:
    """Those of `stores` whose ledger the caller may read, or could before it was lost."""
    return [
        store
        for store in stores(settings)
        if os.access(store.ledger, os.R_OK | os.X_OK)
        or (os.access(store.ledger_note, os.R_OK) and not os.path.exists(store.ledger))
    ]


def is_path(job: str) -> bool:
    """True if the user typed the path of a job file, and not a job id."""
    return os.sep in job or job.endswith(".h5")


def find_files(job: str, settings: Settings, cluster: str | None = None) -> list[Path]:
    """The job files of an id, in the site's store and the personal one. A path gives itself."""
    if is_path(job):
        return [Path(job)]
    paths = store_at(settings.store_path).find(check_job_id(job))
    if os.geteuid() != 0 or not paths:
        with suppress(KpulseError):
            paths += Store(personal_store()).find(job)
    return [path for path in dict.fromkeys(paths) if not cluster or is_of_cluster(path, cluster)]


def find_runs(job: str, settings: Settings) -> list[tuple[Path, Summary]]:
    """The profiled runs of all jobs with an id, or a job file's, in the order of ids and starts."""
    if not (paths := find_files(job, settings)):
        raise why_missing(job, store_at(settings.store_path))
    return sorted(((path, read_summary(path)) for path in paths), key=lambda run: _order(run[1]))


def _order(summary: Summary) -> tuple[int, str, float]:
    job = summary["job"]
    return len(job["id"]), job["id"], job["start_unix_seconds"]


def why_missing(job_id: str, store: Store) -> KpulseError:
    """The error that tells a user why an id has no report, after asking Slurm about it."""
    from kempnerpulse.sources.slurm.client import UNSETTLED_STATES
    from kempnerpulse.sources.slurm.job_status import query_status

    store.require()
    known = query_status(job_id)
    private = store.hides_others()
    states = [job.state for job in known]
    if private and str(os.geteuid()) not in {job.uid for job in known}:
        cause = "is another user's" if known else "is unknown, or another user's"
        return Missing(
            f"Job {job_id} {cause}. The store {store.root} is private: you see only your own jobs."
        )
    if not states:
        return Missing(
            f"Job {job_id} is unknown: no profile in {store.root}. Check the id and the store. "
            "If it has only just ended, `kpulse report --wait` waits for it."
        )
    if (UNSETTLED_STATES | {"SUSPENDED"}).intersection(states):
        return NotYet(
            f"Job {job_id} is still running, and has no report yet. Live reports begin after "
            "about half a minute, unless the site has turned them off."
        )
    if "PENDING" in states:
        return NotYet(f"Job {job_id} is pending. Its report begins once it runs.")
    later = "" if private else " Its accounting is reported after the next `kpulse sync`."
    return Missing(
        f"Job {job_id} ended ({states[0]}) but has no profile in {store.root}. If it has only just "
        f"ended, try again or use `kpulse report --wait`; otherwise it never started, or ran where "
        f"kpulse's hooks are off.{later}"
    )
