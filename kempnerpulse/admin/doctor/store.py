"""Checks of the store: who can write and read it, and whether it is kept up to date."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from kempnerpulse.archive.node.pending_parts import PendingParts
from kempnerpulse.archive.store.atomic import as_service_account, open_to_owner, service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.switch import is_on
from kempnerpulse.core.config import Settings
from kempnerpulse.core.units import count, duration, size
from kempnerpulse.ledger.files import LedgerFiles

from .check import Check, Checks, Site, failed, ok, skipped, warning
from .ledger import check_ledger

_LEAST_FREE_BYTES = 1 << 30
_LATE_SYNC_SECONDS = 3600
_TIMER = "Run kpulse sync as root, and check kpulse-sync.timer (kpulse setup --sync)."


def check_store(site: Site, settings: Settings) -> Checks:
    """Check the store's permissions, its free space, the switch, the last sync and the ledger."""
    if settings.store is None:
        remedy = "Set `store` to a shared directory, and run kpulse setup."
        yield failed("store", "No store is configured, so no job is sealed.", remedy)
        return
    account = service_account(settings)
    store = Store(settings.store)
    owner_uid = account.pw_uid if account else 0
    with as_service_account(settings):
        if not store.root.is_dir():
            remedy = "Mount its file system, or run kpulse setup to create it."
            yield failed("store", f"There is no store at {store.root}.", remedy)
            return
        yield from _ownership(store, owner_uid, settings)
        if os.geteuid() == owner_uid:
            yield from _writing(store, settings)
        else:
            yield skipped("store", f"Only root can try writing to {store.root}.")
        if settings.private:
            yield from _privacy(store)
        yield from switch(store)
        try:
            yield _last_sync(store)
            if stale := len(list(PendingParts.stale(store))):
                message = f"{count(stale, 'run')} still waiting for a node that never reported."
                yield warning("store.waiting", message, _TIMER)
            yield from check_ledger(store)
        except PermissionError:
            yield skipped("store.sync", "Only admins may read the ledger.")


def switch(store: Store) -> Checks:
    """A warning if kpulse is switched off, else nothing."""
    if not is_on(store):
        yield warning("store.switch", "kpulse is switched off.", "kpulse switch on")


def _ownership(store: Store, owner_uid: int, settings: Settings) -> Checks:
    # A service account's group is that of the admins, who may write.
    forbidden_bits = stat.S_IWOTH if owner_uid else stat.S_IWOTH | stat.S_IWGRP
    chmod = "o-w" if owner_uid else "go-w"
    for path in (store.root, store.jobs, store.pending_parts, store.ledger):
        with suppress(FileNotFoundError, PermissionError):
            status = path.stat()
            if status.st_uid not in (0, owner_uid) or status.st_mode & forbidden_bits:
                yield failed(
                    "store.trust",
                    f"Users can write to {path}, and so forge or delete records.",
                    f"chown {settings.user or 'root'} {path}; chmod {chmod} {path}",
                )


def _writing(store: Store, settings: Settings) -> Checks:
    writer = settings.user or "root"
    try:
        for directory in filter(Path.is_dir, (store.jobs, store.pending_parts, store.root)):
            with tempfile.NamedTemporaryFile(dir=directory, prefix=".doctor-", buffering=0) as file:
                file.write(b"kpulse")
                os.fsync(file.fileno())
    except OSError as error:
        yield failed(
            "store",
            f"{writer} cannot write to {directory}: {error.strerror}. Journals wait on the nodes.",
            f"Make room, mount it read-write, or give it to {writer} on the file server.",
        )
        return
    free_bytes = shutil.disk_usage(store.root).free
    message = f"{writer} can write to {store.root}, which has {size(free_bytes)} free."
    if free_bytes < _LEAST_FREE_BYTES:
        yield warning("store", message, "Make room; see kpulse prune.")
    else:
        yield ok("store", message)
    if settings.private:
        yield _acls(store)


def _acls(store: Store) -> Check:
    with tempfile.NamedTemporaryFile(dir=store.root, prefix=".doctor-") as file:
        open_to_owner(Path(file.name), 1)
        with suppress(OSError):
            os.getxattr(file.name, "system.posix_acl_access")
            return ok("store.acl", "POSIX ACLs open each job's file to its owner alone.")
    return failed(
        "store.acl",
        "The store has no POSIX ACLs, so private files stay closed even to their owners.",
        "Mount it with ACLs, or move it to a file system that has them. NFSv4's do not count.",
    )


def _privacy(store: Store) -> Checks:
    for path in (store.jobs, store.ledger):
        with suppress(FileNotFoundError):
            if path.stat().st_mode & stat.S_IROTH:
                yield failed(
                    "store.privacy",
                    f"Everyone can read {path}, which is from before `private = true`.",
                    f"chmod -R o-r {path}, which closes those jobs to their owners too.",
                )


def _last_sync(store: Store) -> Check:
    """Check the age of the last snapshot of the nodes, which every sync leaves."""
    if not (snapshots := LedgerFiles(store).snapshots()):
        return warning("store.sync", "There has been no sync yet.", _TIMER)
    age_seconds = max(0, time.time() - snapshots[-1].parent.stat().st_mtime)
    message = f"The last sync was {duration(round(age_seconds))} ago."
    late = age_seconds > _LATE_SYNC_SECONDS
    return warning("store.sync", message, _TIMER) if late else ok("store.sync", message)
