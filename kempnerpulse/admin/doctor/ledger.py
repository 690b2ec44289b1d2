"""Checks of the ledger: its files, what a repair lost, and its last comparison with Slurm."""

from __future__ import annotations

import time

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.units import count, duration
from kempnerpulse.ledger.damage import REMEDY
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.files import LOSSES_NAME, LastComparison
from kempnerpulse.ledger.inspection import find_damage

from .check import Check, Checks, failed, ok, warning

_LATE_COMPARISON_SECONDS = 2 * 86400


def check_ledger(store: Store) -> Checks:
    """Check that no file of the ledger is lost or cut, and show what sync and repairs found."""
    with Ledger(store) as ledger:
        files = ledger.files
        damage = find_damage(ledger)
    if damage:
        more = f", and {count(len(damage) - 1, 'other file')} too" if len(damage) > 1 else ""
        yield failed("store.ledger", f"The ledger is damaged: {damage[0]}{more}.", REMEDY)
    elif files.root.exists():
        yield ok("store.ledger", "No file of the ledger is lost or cut.")
    for note in sorted(files.damaged.glob(f"*/{LOSSES_NAME}")):
        losses = " ".join(note.read_text().splitlines())
        remedy = f"Import or restore what you can, and then remove {note}."
        yield warning("store.lost", f"A repair could not recover: {losses}", remedy)
    for cluster, last in files.last_comparisons.read().items():
        yield _comparison(cluster, last)


def _comparison(cluster: str, last: LastComparison) -> Check:
    age_seconds = max(0, time.time() - last["unix_seconds"])
    subject = f"The comparison with Slurm on {cluster}, {duration(round(age_seconds))} ago,"
    if last["error"]:
        remedy = "Sync tries again every hour; `kpulse verify --since 35d` does it now."
        return warning("store.comparison", f"{subject} has no result: {last['error']}", remedy)
    if differing := last["differing_jobs"]:
        ids = ", ".join(last["ids"])
        return failed(
            "store.comparison",
            f"{subject} could not mend {count(differing, 'job')}, such as {ids}.",
            "`kpulse verify --since 35d` shows how they differ.",
        )
    mended = f", after mending {count(last['mended_jobs'], 'job')}" if last["mended_jobs"] else ""
    message = f"{subject} agreed on {count(last['runs'] or 0, 'run')}{mended}."
    if age_seconds > _LATE_COMPARISON_SECONDS:
        remedy = "Sync compares daily, so check kpulse-sync.timer on that cluster."
        return warning("store.comparison", message, remedy)
    return ok("store.comparison", message)
