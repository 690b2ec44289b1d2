"""Looking over the ledger's files for damage."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import duckdb

from .damage import MISSING, Damage, LedgerDamaged, parquet_damage
from .database import Ledger, read_parquet
from .files import LedgerFiles, MonthFile
from .import_copies import import_damage


def find_damage(ledger: Ledger, thorough: bool = False) -> list[Damage]:
    """Every file that is lost or cut. If `thorough`, contents and sync's state are checked too."""
    files = ledger.files
    found = [*_manifest_damage(files), *files.segment_damage(), *snapshot_damage(ledger)]
    found += import_damage(files)
    with suppress(LedgerDamaged):  # The manifest's own damage is listed already.
        for file in files.manifest()["months"].values():
            if damage := month_damage(ledger, file, thorough):
                found.append(damage)
    if thorough:
        known = {damage.path for damage in found}
        facts = [*files.segments(), *files.imports.glob("[!.]*.parquet")]
        columns = dict.fromkeys(facts, "accounting, profile")
        columns |= dict.fromkeys(files.snapshots(), "cluster, unix_seconds")
        changed = {damage.path: damage for damage in files.receipts.changed(columns.keys() - known)}
        for path in sorted(columns.keys() - known):
            if damage := changed.get(path) or reading_damage(ledger, path, columns[path]):
                found.append(damage)
        if not found:
            found += months_of_a_lost_manifest(ledger)
        found += _state_damage(files)
    if files.repairing.exists():
        found.append(Damage(files.repairing, "shows that a repair has not finished"))
    return found


def month_damage(ledger: Ledger, file: MonthFile, thorough: bool) -> Damage | None:
    """The damage of a month's file. If `thorough`, its checksum or else every row is checked."""
    path = ledger.files.runs / file["name"]
    if not thorough:
        return parquet_damage(path)
    if "crc32" in file:
        return parquet_damage(path, file["crc32"])
    return parquet_damage(path) or reading_damage(ledger, path, "accounting, profile")


def reading_damage(ledger: Ledger, path: Path, columns: str) -> Damage | None:
    """The damage of a Parquet file if DuckDB cannot read all its rows, or it lacks `columns`."""
    query = f"SELECT max(hash(stored, {columns})) FROM {read_parquet([path])} stored"
    try:
        ledger.db.execute(query).fetchall()
    except (duckdb.OutOfMemoryException, duckdb.InterruptException):
        raise
    except (duckdb.Error, UnicodeDecodeError):  # DuckDB's message may quote the garbled bytes.
        if path.exists():  # Otherwise a sync has just replaced it.
            return Damage(path, "is garbled")
    return None


def snapshot_damage(ledger: Ledger) -> Iterator[Damage]:
    """The files of snapshots that are cut, and those that are gone without having been merged."""
    files = ledger.files
    for path in files.snapshots():
        damage = parquet_damage(path)
        if damage and damage.cause != MISSING:
            yield damage
    for month in files.receipts.directories_in(files.nodes):
        gone = [receipt for receipt in files.receipts.of(month) if not receipt.file.exists()]
        # A merge by the first release leaves the receipts, so look where the snapshots are now.
        times = _times_in(ledger, month) if gone else set()
        for receipt in gone:
            if receipt.mark not in times and receipt.path.exists():
                yield Damage(receipt.file, MISSING)


def _times_in(ledger: Ledger, month: Path) -> set[int]:
    """The times of the snapshots in the readable files of one month's directory."""
    times: set[int] = set()
    tried: set[Path] = set()
    # It lists again, since a sync may merge the files meanwhile.
    while untried := {path for path in ledger.files.snapshots() if path.parent == month} - tried:
        for path in untried:
            with suppress(duckdb.Error, UnicodeDecodeError):
                times |= ledger.snapshot_times([path])
        tried |= untried
    return times


def months_of_a_lost_manifest(ledger: Ledger) -> Iterator[Damage]:
    """The files of months that no manifest names, and that hold jobs which the ledger lacks.

    Only they show that the first release's newest manifest is lost, since it has no receipt.
    What a killed compaction leaves has no such jobs, and is harmless.
    """
    files = ledger.files
    unnamed = set(files.month_files())
    segments = files.segments()
    months = sorted(files.named_by([files.manifest()]))
    unnamed -= files.named_by(files.readable_manifests())
    known = ["SELECT -1"]
    if months:
        known.append(f"SELECT unnest([number, raw_number]) FROM {read_parquet(months)}")
    if segments:
        ids = "unnest([job_number(accounting.id), job_number(profile.id)])"
        known.append(f"SELECT {ids} FROM {read_parquet(segments)}")
    for path in sorted(unnamed):
        query = f"""SELECT 1 FROM {read_parquet([path])} ANTI JOIN ({" UNION ".join(known)})
            known(number) USING (number) LIMIT 1"""
        with suppress(duckdb.Error, UnicodeDecodeError):  # It is garbled, or a sync is at work.
            if ledger.db.execute(query).fetchall():
                yield Damage(path, "holds jobs that no manifest leads to")


def _manifest_damage(files: LedgerFiles) -> list[Damage]:
    """The damage of the current manifest, and of the earlier ones that exist."""
    found = []
    try:
        files.manifest()
    except LedgerDamaged as error:
        found.append(error.damage)
    for number in files.manifest_numbers():
        try:
            files.read_manifest(number)
        except LedgerDamaged as error:
            if error.damage.cause != MISSING and error.damage not in found:
                found.append(error.damage)
    return found


def _state_damage(files: LedgerFiles) -> Iterator[Damage]:
    for path in sorted(files.state.rglob("[!.]*.json")):
        try:
            dict(json.loads(path.read_text()))
        except (TypeError, ValueError):
            yield Damage(path, "is cut short or garbled")
