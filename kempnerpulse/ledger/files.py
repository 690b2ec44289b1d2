"""The ledger's files. Nobody takes a lock, and a kill at any moment leaves them consistent.

new/NAME.parquet           segments: the facts that were added since the last compaction
runs/MONTH-NAME.parquet    months: a row for each run that began in that month
manifests/N.json           which months' files are current; the highest N counts
nodes/MONTH/NAME.parquet   snapshots of the nodes
state/                     how far sync has come; losing it only repeats work
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypedDict, TypeVar

from kempnerpulse.archive.store.atomic import make_directory, replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError

VERSION = 1
_GRACE_SECONDS = 6 * 3600  # How long a replaced file stays, for those who are still reading it.

V = TypeVar("V")


class MonthFile(TypedDict):
    """A month's file under runs/, and the range of the job numbers in it."""

    name: str
    least_number: int
    most_number: int


class Manifest(TypedDict):
    """The files that made up the ledger after one compaction."""

    number: int
    months: dict[str, MonthFile]
    imported: list[str]  # Checksums of dumps.


class StateFile(Generic[V]):
    """One thing that sync remembers, as a JSON object. A lost or damaged file reads as empty."""

    def __init__(self, path: Path, prepare: Callable[[], None]) -> None:
        self._path = path
        self._prepare = prepare

    def read(self) -> dict[str, V]:
        """What was last written."""
        with suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self._path.read_text()))
        return {}

    def write(self, state: dict[str, V]) -> None:
        """Replace the file in one step."""
        self._prepare()
        with replacing(self._path) as temporary:
            temporary.write_text(json.dumps(state))


def unique_name() -> str:
    """A random file name, so that writers need no lock."""
    return os.urandom(8).hex()


class LedgerFiles:
    """The paths of a store's ledger, its manifests, and sync's state."""

    def __init__(self, store: Store, private: bool = False) -> None:
        self._ledger = store.ledger
        self._private = private
        self.root = store.ledger / f"v{VERSION}"
        self.new = self.root / "new"
        self.runs = self.root / "runs"
        self.nodes = self.root / "nodes"
        self._manifests = self.root / "manifests"
        versions = [int(name[1:]) for name in listed(store.ledger) if name[1:].isdecimal()]
        if max(versions, default=0) > VERSION:
            raise KpulseError(
                f"{store.ledger} has format {max(versions)}; upgrade kpulse to read it."
            )

    @property
    def synced_until(self) -> StateFile[float]:
        """By cluster, up to when accounting has been read, in Unix seconds."""
        return StateFile(self.root / "state/accounting.json", self.prepare)

    @property
    def account_parents(self) -> StateFile[str]:
        """By account, its parent in Slurm's hierarchy."""
        return StateFile(self.root / "state/parents.json", self.prepare)

    @property
    def bucket_stamps(self) -> StateFile[int | None]:
        """By bucket of job files, its time stamp when all were read. None: list it again."""
        return StateFile(self.root / "state/shelves.json", self.prepare)

    def files_seen(self, bucket: str) -> StateFile[int]:
        """The names of a bucket's job files that the ledger has, each with the value 1."""
        return StateFile(self.root / f"state/shelves/{bucket}.json", self.prepare)

    def prepare(self) -> None:
        """Make the ledger's directory, with the store's permissions."""
        make_directory(self._ledger, self._private)

    def segments(self) -> list[Path]:
        """The files of the facts that no compaction has taken yet."""
        return [self.new / name for name in listed(self.new)]

    def manifest(self) -> Manifest:
        """The current manifest, which is empty before the first compaction."""
        numbers = self._manifest_numbers()
        return self._read(numbers[-1]) if numbers else Manifest(number=0, months={}, imported=[])

    def publish(self, manifest: Manifest) -> bool:
        """Make a manifest the current one. False if another compaction took its number first."""
        draft = self._manifests / f".{unique_name()}"
        with replacing(draft) as temporary:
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
        cutoff = time.time() - _GRACE_SECONDS
        numbers = self._manifest_numbers()
        with suppress(FileNotFoundError):  # Another sweep is at work.
            while len(numbers) > 1 and self._path(numbers[1]).stat().st_mtime < cutoff:
                self._path(numbers.pop(0)).unlink()
            used = {file["name"] for n in numbers for file in self._read(n)["months"].values()}
            unused = (path for path in self.runs.iterdir() if path.name not in used)
            for path in (*unused, *self.root.glob("*/.*")):
                if path.stat().st_mtime < cutoff:
                    path.unlink()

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
    """The sorted names in a directory that may not exist, without files still being written."""
    try:
        return sorted(name for name in os.listdir(directory) if not name.startswith("."))
    except FileNotFoundError:
        return []
