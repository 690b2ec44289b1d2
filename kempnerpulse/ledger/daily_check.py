"""The checks with which a sync ends: of the ledger's files, and once a day against Slurm."""

from __future__ import annotations

import time
from collections.abc import Callable

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.units import count
from kempnerpulse.sources.sacct.query import History
from kempnerpulse.sources.slurm.client import SlurmUnavailable

from .comparison import COMPARED_DAYS, Comparison, compare, first_synced_time
from .damage import refuse
from .database import Ledger
from .files import LastComparison, LedgerFiles
from .inspection import find_damage

_DAY_SECONDS = 86400
_RETRY_SECONDS = 3600
_MOST_KEPT_IDS = 5


def check_after_sync(
    settings: Settings,
    history: History,
    since: float | None,
    is_first: bool,
    warn: Callable[[str], None],
) -> None:
    """Compare with Slurm if that is due, and raise LedgerDamaged if any file is lost or cut.

    The sync has read Slurm from `since`. `is_first` says that it was the cluster's first, which
    has just read all there is.
    """
    store = Store(settings.store_path)
    if history.cluster and history.has_accounting:
        with as_service_account(settings):
            files = LedgerFiles(store, settings.private)
            first = since or 0
            if not is_first or history.cluster in files.synced_since.read():
                first = min(first, first_synced_time(store, history.cluster))
            _note_first_time(files, history.cluster, first)
            last = files.last_comparisons.read().get(history.cluster)
        if not is_first and _is_due(last):
            _compare_recent_days(settings, history, first, warn)
    with as_service_account(settings), Ledger(store) as ledger:
        refuse(find_damage(ledger))


def _note_first_time(files: LedgerFiles, cluster: str, first: float) -> None:
    known = files.synced_since.read()
    if known.get(cluster) != first:
        files.synced_since.write(known | {cluster: first})


def _is_due(last: LastComparison | None) -> bool:
    if last is None:
        return True
    wait_seconds = _RETRY_SECONDS if last["error"] else _DAY_SECONDS
    return not 0 <= time.time() - last["unix_seconds"] < wait_seconds


def _compare_recent_days(
    settings: Settings, history: History, first: float, warn: Callable[[str], None]
) -> None:
    cluster = history.cluster or ""
    # Noted first, so that a comparison that is killed is not begun again by every sync.
    _note(settings, cluster, _failure("It has not finished."))
    since = max(first, time.time() - COMPARED_DAYS * _DAY_SECONDS)
    try:
        comparison = compare(settings, history, since, mend=True)
    except SlurmUnavailable as error:
        _note(settings, cluster, _failure(str(error)))
        warn(f"The daily comparison with Slurm is put off for an hour: {error}")
        return
    note_comparison(settings, comparison)
    if mended := comparison["mended_jobs"]:
        warn(f"Read {count(mended, 'job')} again that differed from Slurm's records.")
    if differing := comparison["differing_jobs"]:
        warn(f"The ledger differs from Slurm in {count(differing, 'job')}; see `kpulse verify`.")


def note_comparison(settings: Settings, comparison: Comparison) -> None:
    """Keep the result of a comparison that covers the recent days, for doctor."""
    last = LastComparison(
        unix_seconds=time.time(),
        error=None,
        runs=comparison["runs"],
        mended_jobs=comparison["mended_jobs"],
        differing_jobs=comparison["differing_jobs"],
        ids=[job["id"] for job in comparison["jobs"][:_MOST_KEPT_IDS]],
    )
    _note(settings, comparison["cluster"], last)


def _failure(error: str) -> LastComparison:
    return LastComparison(
        unix_seconds=time.time(), error=error, runs=None, mended_jobs=0, differing_jobs=None, ids=[]
    )


def _note(settings: Settings, cluster: str, last: LastComparison) -> None:
    with as_service_account(settings):
        state = LedgerFiles(Store(settings.store_path), settings.private).last_comparisons
        state.write(state.read() | {cluster: last})
