"""Which job a user means when they name none."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.store.live import is_live
from kempnerpulse.archive.store.user_index import latest_file
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import whole_id
from kempnerpulse.sources.host.system import user_name
from kempnerpulse.sources.slurm.job_status import query_running

from .lookup import stores, stores_with_ledgers


def latest_job(settings: Settings) -> str:
    """The id or the path of the caller's latest job.

    Of their running jobs and their last ended one, that is the last to start. The ledger is asked
    only if they have no profile at all.
    """
    found = max(_profiled(settings), default=None) or max(_accounted(settings), default=None)
    if found is None:
        raise KpulseError(f"{user_name()} has no job in {settings.store_path}. Name one by its id.")
    return found[1]


def _profiled(settings: Settings) -> Iterator[tuple[float, str]]:
    """The start and the id or path of the caller's last job file and of their running jobs."""
    for store in stores(settings):
        with suppress(KpulseError):
            if path := latest_file(store, os.getuid()):
                job = read_summary(path)["job"]
                name = whole_id(job["id"]) if job["source"] == "hooks" else str(path)
                yield job["start_unix_seconds"], name
        with suppress(KpulseError):
            if is_live(store):
                for running in query_running(os.getuid()):
                    yield running.start_unix_seconds, whole_id(running.id)


def _accounted(settings: Settings) -> Iterator[tuple[float, str]]:
    """The start and the id of the caller's latest run in each ledger."""
    for store in stores_with_ledgers(settings):
        from kempnerpulse.ledger.queries import Selection, current_ledger, list_runs

        with current_ledger(store, lambda _: None) as ledger:
            mine = Selection(filters={"user": [user_name()]})
            for run in list_runs(ledger, settings, mine, "start", False, 1):
                yield run["start_unix_seconds"] or 0, whole_id(run["id"])
