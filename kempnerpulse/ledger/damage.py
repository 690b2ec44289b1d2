"""What can be wrong with a file of the ledger, and the error that says so."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.core.errors import KpulseError

REMEDY = "Run `kpulse verify --repair` as root, or restore the ledger from a backup."
MISSING = "is missing"
CHANGED = "fails its checksum"
_PARQUET_END = b"PAR1"
_SHORTEST_PARQUET_BYTES = 12  # That word at both ends, and the length of the footer.


class Damage(NamedTuple):
    """A file of the ledger that cannot be trusted."""

    path: Path
    cause: str  # It follows the path in a sentence.

    def __str__(self) -> str:
        return f"{self.path} {self.cause}"


class LedgerDamaged(KpulseError):
    """The ledger has lost something, so any total from it could be too low."""

    def __init__(self, damage: Damage) -> None:
        super().__init__(damage)  # As its one argument, so that it can cross processes.
        self.damage = damage

    def __str__(self) -> str:
        return f"Cannot use the ledger: {self.damage}. {REMEDY}"


def refuse(damages: Iterable[Damage | None]) -> None:
    """Raise LedgerDamaged for the first damage, if there is any."""
    for damage in damages:
        if damage:
            raise LedgerDamaged(damage)


def parquet_damage(path: Path, crc32: int | None = None) -> Damage | None:
    """The damage of a Parquet file that is missing, is cut, or lacks the given checksum.

    Without a checksum it reads four bytes, so every command can afford it. A file that the caller
    may not read is not damaged, and raises OSError.
    """
    try:
        with path.open("rb") as file:
            size_bytes = os.fstat(file.fileno()).st_size
            file.seek(max(0, size_bytes - len(_PARQUET_END)))
            if size_bytes < _SHORTEST_PARQUET_BYTES or file.read() != _PARQUET_END:
                return Damage(path, "is cut short")
        if crc32 is not None and checksum(path) != crc32:
            return Damage(path, CHANGED)
    except FileNotFoundError:
        return Damage(path, MISSING)
    return None


def checksum(path: Path) -> int:
    """The CRC-32 of a file. DuckDB's Parquet has none, so a changed byte can read as a figure."""
    crc32 = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc32 = zlib.crc32(block, crc32)
    return crc32
