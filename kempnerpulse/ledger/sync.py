"""Bringing the ledger up to date from Slurm, from job files and from dumps."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kempnerpulse.archive.node.pending_parts import finish_abandoned
from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.caller import user_name
from kempnerpulse.core.config import Settings
from kempnerpulse.sources.sacct.model import AccountedRun
from kempnerpulse.sources.sacct.query import History
from kempnerpulse.sources.slurm.controller import NodeState

from .daily_check import check_after_sync
from .database import Ledger, read_parquet
from .duplicates import refuse_duplicates
from .files import LedgerFiles, listed, unique_name
from .import_effect import Effect
from .imports import Import, Imports
from .model_corrections import correct_models, update_node_gpus
from .new_job_files import NewJobFiles
from .old_profiles import correct_old_profiles
from .origin_rows import insert_facts
from .pricing.usage_factors import note_usage_factors
from .records_due import RecordsDue
from .schema import SNAPSHOT
from .staging import staged

_OVERLAP_SECONDS = 3600  # The controller's records can reach the database late.
_MOST_SNAPSHOT_FILES = 64  # In one month. More are merged into one.


class Synced(NamedTuple):
    """How many job files, accounting records and nodes a sync read."""

    profiles: int
    records: int
    nodes: int


class Imported(NamedTuple):
    """An import, and what it changed. That is None if the same dump had been imported before."""

    made: Import
    effect: Effect | None


def import_runs(
    runs: Iterable[AccountedRun],
    store: Store,
    settings: Settings,
    file_name: str | None = None,
    dry_run: bool = False,
) -> Imported | None:
    """Add a dump to the ledger, or only find what that would change. None if it has no record."""
    user = user_name()
    with staged(runs, settings) as (file, count), as_service_account(settings):
        if not count:
            return None
        with open(file.name, "rb") as data:
            checksum = hashlib.file_digest(data, "sha256").hexdigest()
        imports = Imports(store, settings.private)
        earlier = next((made for made in imports.current() if made.checksum == checksum), None)
        if earlier and earlier.can_undo and imports.was_added(earlier):
            return Imported(earlier, None)
        refuse_duplicates(store, file.name)
        made = earlier or imports.following(user, file_name, count, checksum)
        return Imported(made, imports.add(made, file.name, dry_run))


def sync(settings: Settings, since: float | None, warn: Callable[[str], None]) -> Synced:
    """Add Slurm's records, the new job files, a snapshot of the nodes, and the accounts' parents.

    Records are read from `since`, in Unix seconds, or else from where the last sync stopped.
    `RecordsDue` adds those that the ledger may have wrong.
    """
    store = Store(settings.store_path)
    now = time.time()
    with as_service_account(settings):
        progress = LedgerFiles(store).synced_until.read()
    history = History(warn)  # Not as the service account, from which PrivateData hides jobs.
    cluster = history.cluster
    nodes = history.nodes()
    parents = history.account_parents()
    usage_factors = history.usage_factors()
    synced_until = progress.get(cluster or "")
    if since is None and synced_until is not None:
        since = min(synced_until, now) - _OVERLAP_SECONDS
    with as_service_account(settings):
        due = RecordsDue(store, history, since, now)
    with staged(due, settings) as (file, records):
        finish_abandoned(store, settings, warn)
        with as_service_account(settings), Ledger(store, settings.private) as ledger:
            new = NewJobFiles(store, ledger.files, warn)
            ledger.add_accounting(file.name)
            profiles = ledger.add_profiles(new)
            ledger.save()
            new.remember()  # Only after the save: a kill in between repeats work, and loses none.
            due.remember(ledger.files, warn)
            _divide_resized_jobs(ledger)
            correct_old_profiles(ledger, warn)
            if cluster and nodes:
                _save_snapshot(ledger, cluster, nodes, now)
            update_node_gpus(ledger, settings.private, warn)
            if parents:
                ledger.files.account_parents.write(ledger.files.account_parents.read() | parents)
            if cluster:
                note_usage_factors(store, cluster, usage_factors, now)
            leaves_no_gap = (since or 0) <= (synced_until or now)
            if cluster and history.has_accounting and leaves_no_gap:
                ledger.files.synced_until.write(ledger.files.synced_until.read() | {cluster: now})
            ledger.compact()
    correct_models(settings, warn)
    check_after_sync(settings, history, since, synced_until is None, warn)
    return Synced(profiles, records, len(nodes))


def _divide_resized_jobs(ledger: Ledger) -> None:
    """Have the stored jobs that changed their size resolved again, once.

    The first release counted some of their time twice, and Slurm may no longer have them.
    """
    done = ledger.files.corrections.read()
    months = ledger.files.manifest()["months"].values()
    if "resized" in done or not months:
        return
    stored = read_parquet([ledger.files.runs / file["name"] for file in months])
    resized = f"(SELECT number FROM {stored} WHERE state = 'RESIZING')"
    ledger.db.execute(insert_facts(f"{stored} SEMI JOIN {resized} USING (number)"))
    ledger.save()
    ledger.files.corrections.write(done | {"resized": True})


def _save_snapshot(ledger: Ledger, cluster: str, nodes: list[NodeState], now: float) -> None:
    """Store the nodes' states in the directory of this month."""
    month = ledger.files.nodes / time.strftime("%Y-%m", time.gmtime(now))
    rows = ({"cluster": cluster, "unix_seconds": now} | node._asdict() for node in nodes)
    ledger.write(f"FROM {ledger.table_of(rows, SNAPSHOT)}", month / f"{unique_name()}.parquet")
    files = [month / name for name in listed(month)]
    if len(files) > _MOST_SNAPSHOT_FILES:
        ledger.merge_files(files, month / f"{unique_name()}.parquet")
