"""Running jobs as profile records, which are laid over the ledger for one query and never saved."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kempnerpulse.archive.store.live import LiveRun, live_ids, read_live
from kempnerpulse.archive.store.live_directories import is_live
from kempnerpulse.archive.store.paths import Store, safe_name
from kempnerpulse.archive.store.running import is_current, is_fresh, live_summary
from kempnerpulse.sources.slurm.client import QueueEntry, SlurmUnavailable
from kempnerpulse.sources.slurm.running_jobs import query_running_jobs

from .profile import Profile, profile_of
from .selection import Selection

# The controller's word on these is final, so the files of jobs that fail them need not be read.
_EARLY_FILTERS = ("user", "account", "partition", "name")


def live_profiles(store: Store, selection: Selection) -> Iterator[Profile]:
    """A record for each running job with fresh samples that may be among the selected.

    One whose samples have stopped is left to accounting, which knows how long it has run.
    """
    ids = live_ids(store)
    # A user of a private site can open their own live files, but not list them.
    is_hidden = is_live(store) and not os.access(store.root / "live", os.R_OK)
    if not ids and not is_hidden:
        return
    try:
        jobs = query_running_jobs()
    except SlurmUnavailable:
        jobs = []
    if is_hidden:
        ids.update(job.raw_id for job in jobs if job.uid == os.geteuid())
    filters = {name: selection.filters.get(name, ()) for name in _EARLY_FILTERS}
    for job in jobs:
        if job.raw_id in ids and job.start_unix_seconds < selection.until and job.matches(filters):
            for run in read_live(store, job.raw_id, job.uid):
                if run.job["cluster"] == job.cluster and is_current(run, job.entry):
                    yield from _record(run, job.entry)
    # The rest are another cluster's, or have only just ended.
    here = {job.cluster for job in jobs}
    for raw_id in ids - {job.raw_id for job in jobs}:
        for run in read_live(store, raw_id):
            if run.job["cluster"] not in here and not _is_sealed(store, run):
                yield from _record(run, None)


def _record(run: LiveRun, entry: QueueEntry | None) -> Iterator[Profile]:
    if is_fresh(run):
        name = f"live/{safe_name(run.job['cluster'])}/{run.job['raw_id']}"
        yield profile_of(name, live_summary(run, entry))


def _is_sealed(store: Store, run: LiveRun) -> bool:
    """True if a job file with the run's id was written after the run began."""
    files = store.find(run.job["raw_id"])
    return any(path.stat().st_mtime > run.job["start_unix_seconds"] for path in files)
