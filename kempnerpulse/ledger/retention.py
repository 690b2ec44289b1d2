"""Deleting old job files, of which the ledger keeps the totals."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.prune import Pruned
from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.store.removal import remove_dead_links
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError

from .absent_job_files import RUN_OF_FILE
from .damage import parquet_damage, refuse
from .database import Ledger

# By its name. A crash can leave a partial file beside the fuller one that the ledger has.
_NODES_IN_FILE = r"coalesce(TRY_CAST(regexp_extract(file, '\.partial(\d+)', 1) AS DOUBLE), 'inf')"


def delete_old_files(
    settings: Settings, ended_before: float, dry_run: bool, leave: Callable[[str], None]
) -> Iterator[Pruned]:
    """Delete the files of runs that ended before a time, and yield each.

    A file that the ledger lacks is told to `leave`, and stays.
    """
    store = Store(settings.store_path)
    with as_service_account(settings):
        store.require()
        old = _old_files(store, ended_before)
    for file, job_id in old:
        path = store.jobs / file
        try:
            with as_service_account(settings):
                size_bytes = path.lstat().st_size
                if job_id is None:
                    if read_summary(path)["job"]["end_unix_seconds"] < ended_before:
                        leave(f"{path} is not in the ledger yet. Run `kpulse sync` first.")
                    continue
                if not dry_run:
                    path.unlink()
        except FileNotFoundError:
            continue
        except KpulseError as error:
            leave(str(error))
        except OSError as error:
            leave(f"Cannot delete {path}: {error.strerror}.")
        else:
            yield Pruned(str(path), job_id, size_bytes, 0)
    if not dry_run:
        with as_service_account(settings):
            remove_dead_links(store)


def require_whole(ledger: Ledger) -> None:
    """Raise LedgerDamaged unless every checksum holds. Without job files, no repair would do."""
    files = ledger.files
    refuse(files.receipts.changed(files.segments()))
    months = files.manifest()["months"].values()
    refuse(parquet_damage(files.runs / month["name"], month.get("crc32")) for month in months)


def _old_files(store: Store, ended_before: float) -> list[tuple[str, str | None]]:
    """The files that the ledger has as old, with their ids, and those that it lacks, with None."""
    with Ledger(store) as ledger:
        require_whole(ledger)
        names = ({"file": f"{b}/{name}"} for b in store.buckets() for name in store.files_in(b))
        listing = ledger.table_of(names, {"file": "VARCHAR"})
        query = f"""
            SELECT file, id FROM (SELECT file, {RUN_OF_FILE} AS run FROM {listing}) listed
            LEFT JOIN (
                SELECT {RUN_OF_FILE} AS run, any_value(id) AS id, max(end_unix_seconds) AS ended,
                    max({_NODES_IN_FILE}) AS nodes
                FROM {ledger.stored_profiles()}
                -- Sync needs the file to correct a record of the first release, which lacks this.
                WHERE judged_gpus IS NOT NULL GROUP BY run
            ) stored ON stored.run = listed.run AND stored.nodes >= {_NODES_IN_FILE}
            WHERE ended IS NULL OR ended < ? ORDER BY file"""
        return ledger.db.execute(query, [ended_before]).fetchall()
