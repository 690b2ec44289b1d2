"""Which job a user means when they name none."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.live_directories import is_live
from kempnerpulse.archive.store.user_index import latest_file
from kempnerpulse.core.caller import user_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import NO_CLUSTER, whole_id
from kempnerpulse.sources.slurm.job_status import query_running

from .clusters import is_here, require_known
from .lookup import stores, stores_with_ledgers
from .running_commands import running_commands


class LatestJob(NamedTuple):
    """One of the caller's jobs, as `find_reports` takes it."""

    start_unix_seconds: float
    job: str  # Its id, or the path of its job file.
    cluster: str | None


def latest_job(settings: Settings, cluster: str | None = None) -> LatestJob:
    """The caller's latest job, on any cluster or on the given one.

    Of their running jobs and their last ended one, that is the last to start. The ledger is asked
    only if they have no profile, or if their last one is another cluster's.
    """
    ended = list(_last_profiled(settings))
    found = [job for job in ended if cluster in (None, job.cluster)]
    passed_over = len(found) < len(ended)
    if is_here(cluster) and cluster != NO_CLUSTER:
        found += _running(settings, cluster)
    for command in running_commands(settings):
        if (job := command["job"])["uid"] == os.getuid() and cluster in (None, job["cluster"]):
            found.append(LatestJob(job["start_unix_seconds"], job["id"], job["cluster"]))
    if not found or passed_over:
        found += _in_ledgers(settings, cluster)
    if not found:
        if cluster:
            require_known(cluster, settings)
        where = f"on {cluster}" if cluster else f"in {settings.store_path}"
        raise KpulseError(f"{user_name()} has no job {where}. Name one by its id.")
    return max(found, key=lambda job: job.start_unix_seconds)


def _last_profiled(settings: Settings) -> Iterator[LatestJob]:
    """The caller's last job file in each store."""
    for store in stores(settings):
        with suppress(KpulseError):
            if path := latest_file(store, os.getuid()):
                job = read_summary(path)["job"]
                name = whole_id(job["id"]) if job["source"] == "hooks" else str(path)
                yield LatestJob(job["start_unix_seconds"], name, job["cluster"])


def _running(settings: Settings, cluster: str | None) -> Iterator[LatestJob]:
    """The caller's running jobs on this machine's cluster."""
    with suppress(KpulseError):
        if any(map(is_live, stores(settings))):
            for job in query_running(os.getuid()):
                yield LatestJob(job.start_unix_seconds, whole_id(job.id), cluster)


def _in_ledgers(settings: Settings, cluster: str | None) -> Iterator[LatestJob]:
    """The caller's latest run in each ledger, with the job files that no sync has read yet."""
    mine = {"user": [user_name()], "cluster": [cluster] if cluster else []}
    for store in stores(settings) if cluster else stores_with_ledgers(settings):
        if not store.root.exists():
            continue
        from kempnerpulse.ledger.queries import current_ledger, list_runs
        from kempnerpulse.ledger.selection import Selection

        with current_ledger(store.visible(), lambda _: None) as ledger:
            for run in list_runs(ledger, settings, Selection(filters=mine), "start", False, 1):
                yield LatestJob(run["start_unix_seconds"] or 0, whole_id(run["id"]), run["cluster"])
