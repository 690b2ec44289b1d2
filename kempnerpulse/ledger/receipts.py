"""Receipts: empty files that say which files of the ledger should exist.

Segments and snapshots are found by listing a directory, and the current manifest by its number.
Without receipts, a ledger that has lost one of them would look like a smaller, whole one.

The receipt of `new/NAME.parquet` is `receipts/new/NAME.parquet@MARK+CRC32`. It is made after its
file and removed before it, so a kill leaves at worst a file without a receipt, which is harmless.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .damage import CHANGED, Damage, checksum

_NAME = re.compile(r"(?P<file>.+)@(?P<mark>\d+)(\+(?P<crc32>\d+))?")


class Receipt(NamedTuple):
    """The record that a file was written."""

    file: Path
    # What shows that a file which is gone was replaced, and not lost. A segment has the number of
    # the manifest before it, a snapshot its time in Unix microseconds, and a manifest its number.
    mark: int
    path: Path
    crc32: int | None  # Only Parquet files have one.


class Receipts:
    """The receipts of the ledger in the directory `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def add(self, file: Path, mark: int, crc32: int | None = None) -> None:
        """Record that a file was written."""
        directory = self._directory_for(file.parent)
        directory.mkdir(parents=True, exist_ok=True)
        name = f"{file.name}@{mark}" if crc32 is None else f"{file.name}@{mark}+{crc32}"
        os.close(os.open(directory / name, os.O_CREAT | os.O_RDONLY, 0o666))

    def of(self, directory: Path) -> list[Receipt]:
        """The receipts of the files that were written in a directory."""
        own = self._directory_for(directory)
        found = []
        for name in listed(own):
            if parts := _NAME.fullmatch(name):
                file = directory / parts["file"]
                crc32 = int(parts["crc32"]) if parts["crc32"] else None
                found.append(Receipt(file, int(parts["mark"]), own / name, crc32))
        return found

    def changed(self, files: Collection[Path]) -> Iterator[Damage]:
        """The damage of those of these files that exist and fail the checksum in their receipt."""
        # A file that was written again under its name has several receipts.
        expected: defaultdict[Path, set[int]] = defaultdict(set)
        for directory in {file.parent for file in files}:
            for receipt in self.of(directory):
                if receipt.crc32 is not None:
                    expected[receipt.file].add(receipt.crc32)
        for file in sorted(expected.keys() & files):
            with suppress(FileNotFoundError):
                if checksum(file) not in expected[file]:
                    yield Damage(file, CHANGED)

    def directories_in(self, directory: Path) -> list[Path]:
        """The subdirectories of a directory in which files were written."""
        own = self._directory_for(directory)
        return [directory / name for name in listed(own) if (own / name).is_dir()]

    def drop(self, files: Collection[Path]) -> None:
        """Stop expecting these files."""
        for directory in {file.parent for file in files}:
            for receipt in self.of(directory):
                if receipt.file in files:
                    receipt.path.unlink(missing_ok=True)

    def _directory_for(self, directory: Path) -> Path:
        return self._root / "receipts" / directory.relative_to(self._root)


def listed(directory: Path) -> list[str]:
    """The sorted names in a directory that may not exist, without files still being written."""
    try:
        return sorted(name for name in os.listdir(directory) if not name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []
