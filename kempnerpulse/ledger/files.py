"""The ledger's files. Nobody takes a lock, and a kill at any moment leaves them consistent.

new/NAME.parquet           segments: the facts that were added since the last compaction
runs/MONTH-NAME.parquet    months: a row for each run that began in that month
manifests/N.json           which months' files are current; the highest N counts
imports/ID.*               each imported dump: see `imports`
nodes/MONTH/NAME.parquet   snapshots of the nodes
receipts/                  which segments, snapshots, imports and manifest should exist
state/                     how far sync has come; losing it only repeats work
repairing                  exists while a repair is unfinished
damaged/TIME/              what a repair moved aside

A ledger that is lost as a whole must not look like a new one. So the store has a note outside it,
`jobs/.ledger.json`, and while that exists, so must `receipts/begun`.
"""

import json
import math
import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, NotRequired, TypedDict, TypeVar

from kempnerpulse.archive.store.atomic import make_directory, replacing
from kempnerpulse.archive.store.paths import Store, safe_name
from kempnerpulse.core.errors import KpulseError

from .damage import MISSING, Damage, LedgerDamaged, parquet_damage, refuse
from .receipts import Receipt, Receipts
from .receipts import listed as listed

VERSION = 1
LOSSES_NAME = "not-recovered.txt"  # A repair's note, beside what it moved aside.
_GRACE_SECONDS = 6 * 3600  # How long a replaced file stays, for those who are still reading it.
_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{16}(\.tmp)?")

V = TypeVar("V")


class MonthFile(TypedDict):
    """A month's file under runs/, and the range of the job numbers in it."""

    name: str
    least_number: int
    most_number: int
    # The first release wrote none of these.
    clusters: NotRequired[list[str]]
    runs: NotRequired[int]
    crc32: NotRequired[int]
    # With `runs`, these show a repair what it could not bring back.
    cpu_seconds: NotRequired[float | None]
    runs_with_peak_memory: NotRequired[int]
    profiled_runs: NotRequired[int]


class Manifest(TypedDict):
    """The files that made up the ledger after one compaction."""

    number: int
    months: dict[str, MonthFile]
    imported: list[str]  # Checksums of dumps.
    segments: NotRequired[list[str]]  # Those that it replaced. The first release did not say.


class LastComparison(TypedDict):
    """How the latest comparison with a cluster's accounting ended."""

    unix_seconds: float
    error: str | None  # Why it has no result. Its counts are then None.
    runs: int | None
    mended_jobs: int
    differing_jobs: int | None  # Those that could not be mended.
    ids: list[str]  # A few of them.


class StateFile(Generic[V]):
    """One thing that sync remembers, as a JSON object. A lost or damaged file reads as empty."""

    def __init__(self, path: Path, prepare: Callable[[], None]) -> None:
        self._path = path
        self._prepare = prepare

    def read(self) -> dict[str, V]:
        """What was last written."""
        with suppress(FileNotFoundError, TypeError, ValueError):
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
        self._note = store.ledger_note
        self._private = private
        self.root = store.ledger / f"v{VERSION}"
        self.new = self.root / "new"
        self.runs = self.root / "runs"
        self.imports = self.root / "imports"
        self.nodes = self.root / "nodes"
        self.manifests = self.root / "manifests"
        self.state = self.root / "state"
        self.repairing = self.root / "repairing"
        self.damaged = self.root / "damaged"
        self.receipts = Receipts(self.root)
        self.begun = self.root / "receipts" / "begun"
        versions = [int(name[1:]) for name in listed(store.ledger) if re.fullmatch(r"v\d+", name)]
        if max(versions, default=0) > VERSION:
            raise KpulseError(
                f"{store.ledger} has format {max(versions)}; upgrade kpulse to read it."
            )

    @property
    def synced_until(self) -> StateFile[float]:
        """By cluster, up to when accounting has been read, in Unix seconds."""
        return StateFile(self.state / "accounting.json", self.prepare)

    @property
    def synced_since(self) -> StateFile[float]:
        """By cluster, from when accounting has been read, in Unix seconds."""
        return StateFile(self.state / "since.json", self.prepare)

    @property
    def mended_periods(self) -> StateFile[list[list[float]]]:
        """By cluster, the Unix start and end of each earlier period that a repair has added."""
        return StateFile(self.state / "mended.json", self.prepare)

    @property
    def last_comparisons(self) -> StateFile[LastComparison]:
        """By cluster, how the latest comparison with Slurm ended."""
        return StateFile(self.state / "comparisons.json", self.prepare)

    @property
    def to_read_again(self) -> StateFile[list[float]]:
        """By cluster, the Unix times between which the first release's records are still there."""
        return StateFile(self.state / "again.json", self.prepare)

    @property
    def corrections(self) -> StateFile[bool]:
        """The names of the corrections that have been made to the first release's rows."""
        return StateFile(self.state / "corrections.json", self.prepare)

    @property
    def models_checked(self) -> StateFile[str]:
        """By month, a stamp of what was known of the nodes when its GPU models were checked."""
        return StateFile(self.state / "models.json", self.prepare)

    @property
    def uncorrected(self) -> StateFile[float]:
        """By job file, the Unix time when it could not be read to correct its old row."""
        return StateFile(self.state / "uncorrected.json", self.prepare)

    def commented(self, cluster: str) -> StateFile[int]:
        """The recent job files whose runs need no summary in AdminComment any more."""
        return StateFile(self.state / f"commented/{safe_name(cluster)}.json", self.prepare)

    @property
    def comments_due_since(self) -> StateFile[float]:
        """By cluster, the Unix time to which an unfinished writing of AdminComments looked back."""
        return StateFile(self.state / "comments_due.json", self.prepare)

    @property
    def account_parents(self) -> StateFile[str]:
        """By account, its parent in Slurm's hierarchy."""
        return StateFile(self.state / "parents.json", self.prepare)

    @property
    def bucket_stamps(self) -> StateFile[int | None]:
        """By bucket of job files, its time stamp when all were read. None: list it again."""
        return StateFile(self.state / "shelves.json", self.prepare)

    def files_seen(self, bucket: str) -> StateFile[int]:
        """The names of a bucket's job files that the ledger has, each with the value 1."""
        return StateFile(self.state / f"shelves/{bucket}.json", self.prepare)

    def prepare(self) -> None:
        """Make the ledger's directory, with the store's permissions, and the store's note of it.

        It raises LedgerDamaged if the ledger is lost, since a new one would hide that.
        """
        refuse([self.loss()])
        make_directory(self._ledger, self._private)
        if not self._note.exists():
            self._mark_begun()
            self._write_note({})

    def loss(self) -> Damage | None:
        """The damage if the store has had a ledger, and that is gone or has lost its receipts."""
        if not os.path.exists(self._note) or self.begun.exists():
            return None
        path = self.begun if self.root.exists() else self.root
        return Damage(path, f"is missing, though {self._note} shows that there was a ledger")

    def begin_again(self) -> None:
        """Let a repair write to a ledger that was lost. Others refuse until that has finished."""
        make_directory(self._ledger, self._private)
        self.root.mkdir(exist_ok=True)
        self.repairing.touch()
        self._mark_begun()

    def rebuilt_unix_seconds(self) -> float | None:
        """When the latest `sync --rebuild` began, or None if there was none."""
        return StateFile[float](self._note, self.prepare).read().get("rebuilt_unix_seconds")

    def note_rebuild(self) -> None:
        """Record that a rebuild begins now, so that a repair can repeat it."""
        self.prepare()
        self._write_note({"rebuilt_unix_seconds": time.time()})

    def _mark_begun(self) -> None:
        with replacing(self.begun) as temporary:
            temporary.touch()

    def _write_note(self, note: dict[str, float]) -> None:
        self._note.parent.mkdir(0o751 if self._private else 0o755, exist_ok=True)
        with replacing(self._note) as temporary:
            temporary.touch(0o640 if self._private else 0o644)
            temporary.write_text(json.dumps(note))

    def segments(self) -> list[Path]:
        """The files of the facts that no compaction has taken yet."""
        return _parquet_files(self.new)

    def month_files(self) -> list[Path]:
        """All files of months, also those that are replaced or not yet published."""
        return _parquet_files(self.runs)

    def snapshots(self) -> list[Path]:
        """The files of the nodes' snapshots, month by month."""
        return [path for month in listed(self.nodes) for path in _parquet_files(self.nodes / month)]

    def segment_damage(self) -> Iterator[Damage]:
        """The segments that are cut, and those that are gone though no compaction took them."""
        for path in self.segments():
            damage = parquet_damage(path)
            if damage and damage.cause != MISSING:
                yield damage
        for receipt in self.receipts.of(self.new):
            # The receipt is looked at last, since a compaction removes it first.
            if not receipt.file.exists() and not self._was_taken(receipt) and receipt.path.exists():
                yield Damage(receipt.file, MISSING)

    def _was_taken(self, receipt: Receipt) -> bool:
        """True if a readable manifest shows that a compaction took this segment.

        The first release lists no segments and leaves their receipts, so it may have taken any.
        """
        return any(
            "segments" not in manifest or receipt.file.name in manifest["segments"]
            for manifest in self.readable_manifests(after=receipt.mark)
        )

    def current_number(self) -> int:
        """The number of the current manifest, even if that is lost. It is 0 before the first."""
        receipts = self.receipts.of(self.manifests)
        return max([0, *self.manifest_numbers(), *(receipt.mark for receipt in receipts)])

    def undone_imports(self) -> list[str]:
        """The ids of the imports whose records no longer count."""
        names = listed(self.imports)
        return [name.removesuffix(".undone") for name in names if name.endswith(".undone")]

    def lost_undo_marks(self) -> Iterator[Damage]:
        """The marks of undone imports that are gone. Without its mark, one would count again."""
        for receipt in self.receipts.of(self.imports):
            if receipt.file.suffix == ".undone" and not receipt.file.exists():
                yield Damage(receipt.file, MISSING)

    def manifest(self) -> Manifest:
        """The current manifest, which is empty before the first compaction.

        It raises LedgerDamaged if that is lost, since an earlier one would give too low a total.
        """
        refuse([self.loss()])
        number = self.current_number()
        if number:
            return self.read_manifest(number)
        # In this order, since a first compaction leaves the receipt of number 0 before any month.
        if self.month_files() and not self.receipts.of(self.manifests):
            if self.current_number():
                return self.manifest()
            raise LedgerDamaged(Damage(self.manifests, f"has no manifest for {self.runs}"))
        return Manifest(number=0, months={}, imported=[])

    def manifest_numbers(self) -> list[int]:
        """The numbers of the manifests that exist, in rising order."""
        names = (re.fullmatch(r"(\d+)\.json", name) for name in listed(self.manifests))
        return sorted(int(name[1]) for name in names if name)

    def read_manifest(self, number: int) -> Manifest:
        """One manifest. It raises LedgerDamaged if that is missing or unreadable."""
        path = self._manifest_path(number)
        try:
            manifest: Manifest = json.loads(path.read_text())
        except FileNotFoundError:
            raise LedgerDamaged(Damage(path, MISSING)) from None
        except ValueError:
            raise LedgerDamaged(Damage(path, "is cut short or garbled")) from None
        if not _is_manifest(manifest, number):
            raise LedgerDamaged(Damage(path, "is garbled"))
        return manifest

    def readable_manifests(self, after: int = 0) -> list[Manifest]:
        """The manifests with a number above `after` that can be read, the oldest first."""
        found = []
        for number in self.manifest_numbers():
            if number > after:
                with suppress(LedgerDamaged):
                    found.append(self.read_manifest(number))
        return found

    def expect_manifest(self, number: int) -> None:
        """Leave the receipt of the current manifest, in place of those of earlier ones."""
        receipts = self.receipts.of(self.manifests)
        if all(receipt.mark < number for receipt in receipts):
            self.receipts.add(self._manifest_path(number), number)
            self.receipts.drop([receipt.file for receipt in receipts])

    def expect_imports(self) -> None:
        """Leave a receipt for each file of an import that has none. They are never removed."""
        known = {receipt.file for receipt in self.receipts.of(self.imports)}
        for path in (self.imports / name for name in listed(self.imports)):
            if path.suffix in (".parquet", ".json", ".undone") and path not in known:
                self.receipts.add(path, 0)

    def publish(self, manifest: Manifest) -> bool:
        """Make a manifest the current one. False if another compaction took its number first."""
        draft = self.manifests / f".{unique_name()}"
        with replacing(draft) as temporary:
            temporary.write_text(json.dumps(manifest))
        try:
            os.link(draft, self._manifest_path(manifest["number"]))
        except FileExistsError:
            return False
        finally:
            draft.unlink()
        self.expect_manifest(manifest["number"])
        return True

    def remove(self, replaced: Collection[Path]) -> None:
        """Remove files whose rows are safely in other files, and their receipts."""
        self.receipts.drop(replaced)
        for path in replaced:
            path.unlink(missing_ok=True)

    def sweep(self, at_once: bool = False) -> None:
        """Remove what readable manifests show was replaced long ago, and killed writers' drafts.

        A month's file that no manifest names stays, since its manifest may have been lost.
        """
        cutoff = math.inf if at_once else time.time() - _GRACE_SECONDS
        for receipt in self.receipts.of(self.new):  # While the manifests that explain them exist.
            if not receipt.file.exists() and self._was_taken(receipt):
                receipt.path.unlink(missing_ok=True)
        kept = self.readable_manifests()
        with suppress(FileNotFoundError):  # Another sweep is at work.
            while len(kept) > 1 and self._manifest_path(kept[1]["number"]).stat().st_mtime < cutoff:
                expired = kept.pop(0)
                self.remove(self.named_by([expired]) - self.named_by(kept))
                self._manifest_path(expired["number"]).unlink()
            for path in self.root.glob("*/.*"):
                is_old = path.stat().st_mtime < time.time() - _GRACE_SECONDS
                if _TEMPORARY_NAME.fullmatch(path.name) and is_old:
                    path.unlink()

    def named_by(self, manifests: Collection[Manifest]) -> set[Path]:
        """The files of months that any of these manifests names."""
        return {self.runs / file["name"] for one in manifests for file in one["months"].values()}

    def _manifest_path(self, number: int) -> Path:
        return self.manifests / f"{number}.json"


def _is_manifest(manifest: Manifest, number: int) -> bool:
    """True if parsed JSON has this number, and all else that every manifest has."""
    try:
        return (
            manifest["number"] == number
            and isinstance(manifest["imported"], list)
            and all(
                file["name"].endswith(".parquet") and file["least_number"] <= file["most_number"]
                for file in manifest["months"].values()
            )
        )
    except (AttributeError, KeyError, TypeError):
        return False


def _parquet_files(directory: Path) -> list[Path]:
    """The Parquet files in a directory, without strays such as a file manager's Thumbs.db."""
    return [directory / name for name in listed(directory) if name.endswith(".parquet")]
