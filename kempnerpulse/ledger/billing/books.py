"""The books: every closing, reopening and adjustment in order, and the closed months themselves.

bills/log/N.json              entry number N
bills/log/count               how many entries there are at least, so that a lost one is missed
bills/months/MONTH-NAME.json  a closed month, as `MonthBills`
bills/months/MONTH-NAME.parquet   what it charged for each job

Nothing here is ever changed or deleted. An entry is made on the strength of all before it, and only
one writer can make each number, so whoever loses a race has to look again. A month counts as closed
once its entry exists; a closing that is killed earlier leaves files that nothing names.
"""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from kempnerpulse.archive.store.atomic import create_once, make_directory, replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.forgotten import Forgotten

from .model import VERSION, MonthBills
from .months import first_moment, shifted

_RESTORE = "Restore bills/ from the store's backup: a closed month cannot be made again."


class EntryHead(TypedDict):
    """What every entry has."""

    format_version: int
    unix_seconds: float
    author: str
    month: str


class Closed(EntryHead):
    """A month was closed."""

    event: Literal["close"]
    name: str  # Of its two files.
    checksums: dict[str, str]  # Their SHA-256, by suffix.
    since_unix_seconds: float
    until_unix_seconds: float
    total: float


class Reopened(EntryHead):
    """A closing was taken back."""

    event: Literal["reopen"]
    reason: str


class Adjusted(EntryHead):
    """An account got a charge or, with a negative amount, a credit."""

    event: Literal["adjust"]
    account: str
    amount: float
    reason: str


class Reassigned(EntryHead):
    """A job's runs that begin between two times are billed to another account."""

    event: Literal["reassign"]
    account: str
    reason: str
    job: str
    cluster: str | None
    user: NotRequired[str | None]  # Another user's job may have had the same id.
    former_account: str
    months: NotRequired[list[str]]  # The open ones whose bills it changed when it was made.
    since_unix_seconds: float
    until_unix_seconds: float


Entry = Closed | Reopened | Adjusted | Reassigned


class Books:
    """The books as they were when this was made."""

    def __init__(self, store: Store) -> None:
        self._root = store.bills
        self._log = store.bills / "log"
        self.forgotten = Forgotten(store)
        self.entries = self._read_log()
        self.closed: dict[str, Closed] = {}
        for entry in self.entries:
            if entry["event"] == "close":
                self.closed[entry["month"]] = entry
            elif entry["event"] == "reopen":
                del self.closed[entry["month"]]
            elif entry["event"] == "reassign" and (user := entry.get("user")):
                entry["user"] = self.forgotten.pseudonym(user, entry["unix_seconds"]) or user

    def bounds(self, month: str, zone: tzinfo | None) -> tuple[float, float]:
        """A month's start and end in Unix seconds.

        It meets its closed neighbours, so that a change of zone bills no hour twice or never.
        """
        if own := self.closed.get(month):
            return own["since_unix_seconds"], own["until_unix_seconds"]
        before, after = self.closed.get(shifted(month, -1)), self.closed.get(shifted(month, 1))
        return (
            before["until_unix_seconds"] if before else first_moment(month, zone),
            after["since_unix_seconds"] if after else first_moment(shifted(month, 1), zone),
        )

    def closed_just_before(self, month: str) -> list[str]:
        """The closed months of which this one is the first open month after, the oldest first."""
        months: list[str] = []
        while (month := shifted(month, -1)) in self.closed:
            months.insert(0, month)
        return months

    def first_open(self, month: str) -> str:
        """This month or, if it is closed, the next one that is not."""
        while month in self.closed:
            month = shifted(month, 1)
        return month

    def month_file(self, name: str, suffix: str) -> Path:
        """The path of one of a closing's two files."""
        return self._root / "months" / f"{name}{suffix}"

    def record(self, month: str) -> MonthBills:
        """A closed month."""
        bills: MonthBills = json.loads(self.checked_file(month, ".json").read_bytes())
        return bills

    def checked_file(self, month: str, suffix: str) -> Path:
        """A file of a closed month. KpulseError unless it is exactly as it was written."""
        closed = self.closed[month]
        path = self.month_file(closed["name"], suffix)
        try:
            is_whole = checksum_of(path) == closed["checksums"][suffix]
        except FileNotFoundError:
            raise KpulseError(
                f"{path}, of the closed month {month}, is missing. {_RESTORE}"
            ) from None
        if not is_whole:
            raise KpulseError(f"{path}, of the closed month {month}, was changed. {_RESTORE}")
        return path

    def prepare(self, private: bool) -> None:
        """Make the directories. On a private site, only admins can enter them."""
        make_directory(self._root, private)
        for name in ("log", "months"):
            (self._root / name).mkdir(exist_ok=True)

    def append(self, entry: Entry) -> bool:
        """Add an entry. False if another has been added since these books were read."""
        number = len(self.entries)
        if not create_once(self._log / f"{number}.json", json.dumps(entry, indent=1).encode()):
            return False
        with replacing(self._log / "count") as temporary:
            temporary.write_text(str(number + 1))
        return True

    def _read_log(self) -> list[Entry]:
        count = 0
        with suppress(FileNotFoundError, ValueError):
            count = int((self._log / "count").read_text())
        with suppress(FileNotFoundError):
            numbers = (int(path.stem) for path in self._log.iterdir() if path.stem.isdecimal())
            count = max(count, 1 + max(numbers, default=-1))
        return [self._read_entry(self._log / f"{number}.json") for number in range(count)]

    @staticmethod
    def _read_entry(path: Path) -> Entry:
        try:
            entry: Entry = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            raise KpulseError(
                f"{path}, an entry of the books, is lost or cut. {_RESTORE}"
            ) from None
        if entry["format_version"] > VERSION:
            raise KpulseError(
                f"{path} has format {entry['format_version']}; upgrade kpulse to read it."
            )
        return entry


def checksum_of(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
