"""Checking and mending the files that the ledger keeps of each import. `imports` has the layout."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from pathlib import Path

from kempnerpulse.archive.store.atomic import replacing

from .damage import MISSING, Damage, parquet_damage
from .database import Ledger, read_parquet
from .files import LedgerFiles, listed
from .imports import Import


def import_damage(files: LedgerFiles) -> Iterator[Damage]:
    """The files of imports that are missing or cut."""
    for receipt in files.receipts.of(files.imports):
        if not receipt.file.exists():
            yield Damage(receipt.file, MISSING)
    for path in (files.imports / name for name in listed(files.imports)):
        if path.suffix == ".parquet" and (damage := parquet_damage(path)):
            yield damage
        elif path.suffix == ".json" and not _is_description(path):
            yield Damage(path, "is cut short or garbled")


def _is_description(path: Path) -> bool:
    try:
        return dict(json.loads(path.read_text())).keys() >= set(Import._fields)
    except (TypeError, ValueError):
        return False


def restore_import_files(ledger: Ledger, lost: Collection[Path]) -> None:
    """Write again the marks of undone imports, and the descriptions that their records allow."""
    for path in lost:
        records = path.with_suffix(".parquet")
        if path.suffix == ".undone":
            path.touch()
        elif path.suffix == ".json" and records.exists():
            ((moment, count),) = ledger.db.execute(
                f"SELECT max(accounting.read_unix_seconds), count(*) FROM {read_parquet([records])}"
            ).fetchall()
            made = Import(path.stem, imported_unix_seconds=moment, records=count, checksum="")
            with replacing(path) as temporary:
                temporary.write_text(json.dumps(made._asdict()))
