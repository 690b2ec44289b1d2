"""The ledger's files. Nobody takes a lock, and a kill at any moment leaves them consistent.

new/NAME.parquet           facts that were added since the last compaction
runs/MONTH-NAME.parquet    resolved rows
manifests/N.json           which of those are current; the highest N counts
nodes/MONTH/NAME.parquet   snapshots of the nodes
state/                     how far sync has come; losing it only repeats work
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from kempnerpulse.archive.store.atomic import make_directory, replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError

VERSION = 1
_GRACE_SECONDS = 6 * 3600  # For readers of files that have been replaced.


class MonthFile(TypedDict):
    name: str
    least_number: int
    most_number: int


class Manifest(TypedDict):
    number: int
    months: dict[str, MonthFile]
    imported: list[str]  # Checksums of dumps.


def unique_name() -> str:
    return os.urandom(8).hex()


class LedgerFiles:
    def __init__(self, store: Store, private: bool = False) -> None:
        self._ledger, self._private = store.ledger, private
        self.root = store.ledger / f"v{VERSION}"
        self.new, self.runs, self.nodes = (self.root / name for name in ("new", "runs", "nodes"))
        self._manifests = self.root / "manifests"
        versions = [int(name[1:]) for name in listed(store.ledger) if name[1:].isdecimal()]
        if max(versions, default=0) > VERSION:
            raise KpulseError(
                f"{store.ledger} has format {max(versions)}; upgrade kpulse to read it."
            )

    def prepare(self) -> None:
        make_directory(self._ledger, self._private)

    def segments(self) -> list[Path]:
        return [self.new / name for name in listed(self.new)]

    def manifest(self) -> Manifest:
        numbers = self._manifest_numbers()
        return self._read(numbers[-1]) if numbers else Manifest(number=0, months={}, imported=[])

    def publish(self, manifest: Manifest) -> bool:
        """False if another compaction took this number first."""
        with replacing(draft := self._manifests / f".{unique_name()}") as temporary:
            temporary.write_text(json.dumps(manifest))
        try:
            os.link(draft, self._manifests / f"{manifest['number']}.json")
        except FileExistsError:
            return False
        finally:
            draft.unlink()
        return True

    def sweep(self) -> None:
        """Remove what was replaced long ago, and what killed writers left."""
        cutoff, numbers = time.time() - _GRACE_SECONDS, self._manifest_numbers()
        with suppress(FileNotFoundError):  # Another sweep is at work.
            while len(numbers) > 1 and self._path(numbers[1]).stat().st_mtime < cutoff:
                self._path(numbers.pop(0)).unlink()
            used = {file["name"] for n in numbers for file in self._read(n)["months"].values()}
            unused = (path for path in self.runs.iterdir() if path.name not in used)
            for path in (*unused, *self.root.glob("*/.*")):
                if path.stat().st_mtime < cutoff:
                    path.unlink()

    def recall(self, name: str) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads((self.root / "state" / f"{name}.json").read_text()))
        return {}

    def remember(self, name: str, state: dict[str, Any]) -> None:
        self.prepare()
        with replacing(self.root / "state" / f"{name}.json") as temporary:
            temporary.write_text(json.dumps(state))

    def _manifest_numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in listed(self._manifests))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _path(self, number: int) -> Path:
        return self._manifests / f"{number}.json"

    def _read(self, number: int) -> Manifest:
        try:
            manifest: Manifest = json.loads(self._path(number).read_text())
        except ValueError:
            raise KpulseError(
                f"{self._path(number)} is damaged. Restore it from a backup."
            ) from None
        return manifest


def listed(directory: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(directory) if not name.startswith("."))
    except FileNotFoundError:
        return []
