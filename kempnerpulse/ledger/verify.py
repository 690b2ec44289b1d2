"""Verifying the ledger: its files, the job files in it, and its agreement with Slurm."""

from __future__ import annotations

import time
from typing import TypedDict

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.sources.sacct.query import History

from .absent_job_files import find_absent
from .comparison import COMPARED_DAYS, Comparison, compare
from .daily_check import note_comparison
from .damage import Damage
from .database import Ledger
from .inspection import find_damage
from .queries import require_admin
from .repair import note_mended_period, repair


class DamagedFile(TypedDict):
    """A file of the ledger, and what is wrong with it."""

    file: str
    cause: str


class JobFiles(TypedDict):
    """How many job files the store has, and those that the ledger lacks."""

    count: int
    absent: list[str]  # Relative to the store's jobs/.
    unreadable: list[str]  # A sentence for each.


class Repaired(TypedDict):
    """What `--repair` did to the ledger's files."""

    damaged: list[DamagedFile]
    moved_to: str | None
    job_files: int
    records: int
    not_recovered: list[str]


class Verification(TypedDict):
    """The result of `kpulse verify`, after any repair. Its keys are public."""

    ok: bool
    repaired: Repaired | None
    damaged: list[DamagedFile]
    job_files: JobFiles | None  # None if damage keeps the ledger from being read.
    slurm: Comparison | None  # Likewise, or if there is no accounting here.


def verify(
    settings: Settings,
    since: float | None,
    until: float | None,
    mend: bool,
) -> Verification:
    """Check the whole ledger's files, and compare the runs between two Unix times with Slurm."""
    store = Store(settings.store_path)
    with as_service_account(settings):
        require_admin(store)
    history = History(lambda _: None)  # Not as the service account: PrivateData hides jobs from it.
    result = Verification(ok=False, repaired=None, damaged=[], job_files=None, slurm=None)
    absent = None
    if mend:
        done = repair(settings, history)
        absent = done.absent
        result["repaired"] = Repaired(
            damaged=_listed(done.damage),
            moved_to=str(done.moved_to) if done.moved_to else None,
            job_files=done.job_files,
            records=done.records,
            not_recovered=done.not_recovered,
        )
    with as_service_account(settings), Ledger(store) as ledger:
        result["damaged"] = _listed(find_damage(ledger, thorough=True))
        if result["damaged"]:
            return result
        absent = absent or find_absent(ledger)
    result["job_files"] = JobFiles(
        count=absent.job_files, absent=absent.readable, unreadable=absent.unreadable
    )
    result["ok"] = not absent.readable and not absent.unreadable
    if history.has_accounting:
        if mend and since is not None:
            note_mended_period(settings, history.cluster or "", since, until)
        comparison = compare(settings, history, since, until, mend)
        result["slurm"] = comparison
        result["ok"] &= not comparison["differing_jobs"]
        if mend and until is None and (since or 0) <= time.time() - COMPARED_DAYS * 86400:
            note_comparison(settings, comparison)
    return result


def _listed(damage: list[Damage]) -> list[DamagedFile]:
    return [DamagedFile(file=str(one.path), cause=one.cause) for one in damage]
