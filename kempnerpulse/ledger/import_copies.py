"""Checking and mending the files that the ledger keeps of each import. `imports` has the layout."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from kempnerpulse.archive.store.atomic import replacing

from .damage import MISSING, Damage, parquet_damage
from .files import LedgerFiles, listed
from .imports import Imports, read_description


def import_damage(files: LedgerFiles) -> Iterator[Damage]:
    """The files of imports that are missing or cut."""
    for receipt in files.receipts.of(files.imports):
        if not receipt.file.exists():
            yield Damage(receipt.file, MISSING)
    for path in (files.imports / name for name in listed(files.imports)):
        if path.suffix == ".parquet" and (damage := parquet_damage(path)):
            yield damage
        elif path.suffix == ".json" and not read_description(path):
            yield Damage(path, "is cut short or garbled")


def restore_import_files(imports: Imports, lost: Collection[Path]) -> None:
    """Write again the lost marks of undone imports, and the lost descriptions."""
    for path in lost:
        if path.suffix == ".undone":
            with replacing(path) as temporary:
                temporary.touch()
        elif path.suffix == ".json":
            imports.restore_description(path.stem)
