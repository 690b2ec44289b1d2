"""Published results. A generation never changes, and `current` always names a whole one.

calibration/FINGERPRINT/NUMBER/table.json      what samplers read
calibration/FINGERPRINT/NUMBER/evidence.json   why, for each row
calibration/FINGERPRINT/current                a link to the newest NUMBER
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from kempnerpulse.archive.store.atomic import as_service_account, replacing, service_account
from kempnerpulse.archive.store.paths import safe_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.sampler.spool import try_lock
from kempnerpulse.sampler.tuning import FORMAT, IdlePower, Table, Tuning, fingerprint
from kempnerpulse.sources.host.topology import AllocationClass

from .plan import ORDER

_KEPT = 3
_DAMAGE = FileNotFoundError, NotADirectoryError, RecursionError, TypeError, ValueError


class Row(NamedTuple):
    allocation: AllocationClass
    tuning: Tuning
    evidence: Mapping[str, object]


class Publication(NamedTuple):
    path: Path | None  # The new generation, if there is one.
    deeper: dict[str, str]  # By allocation, the level of each row that was kept instead.
    took_idle: bool


class Generations:
    """One machine's, in the site's store for an admin and in the personal one for anyone else."""

    def __init__(self, settings: Settings, personal: str, machine: Mapping[str, object]) -> None:
        self.for_site = _is_admin(settings)
        self._settings = settings if self.for_site else Settings()
        self._machine = machine
        store = settings.store if self.for_site and settings.store else personal
        self.directory = Path(store, "calibration", fingerprint(machine))

    @contextmanager
    def hold(self) -> Iterator[bool]:
        """False if another calibration runs on this node. The lock goes when its holder does."""
        name = f".{safe_name(os.uname().nodename)}.lock"
        with self._as_keeper():
            self.directory.mkdir(parents=True, exist_ok=True)
            fd = os.open(self.directory / name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            yield try_lock(fd, fcntl.LOCK_EX)
        finally:
            os.close(fd)

    def publish(self, level: str, rows: Sequence[Row], idle: IdlePower) -> Publication:
        """Replace whatever no deeper level has measured.

        Twin nodes may publish at once. Only one can take the next number, and the other then
        starts again from that generation, so neither's rows are lost.
        """
        with self._as_keeper():
            while True:
                numbers = self._numbers()
                table, evidence = self._newest(numbers)
                deeper = _merge(table, evidence, rows, level)
                changed = len(deeper) < len(rows)
                if not changed and self._serves(table):
                    return Publication(None, deeper, False)
                if took_idle := changed and idle != IdlePower() and _yields(table["idle"], level):
                    table["idle"] = idle._asdict() | _origin(level)
                path = self.directory / str(max(numbers, default=0) + 1)
                if self._write(path, {"table.json": table, "evidence.json": evidence}):
                    self._swap()
                    self._prune()
                    return Publication(path, deeper, took_idle)

    def _as_keeper(self) -> AbstractContextManager[None]:
        return as_service_account(self._settings)

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in os.listdir(self.directory) if name.isdecimal())

    def _newest(self, numbers: Sequence[int]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The newest generation that is not damaged."""
        for path in (self.directory / str(number) for number in reversed(numbers)):
            with suppress(*_DAMAGE):
                table = json.loads((path / "table.json").read_bytes())
                Table.checked(table, self._machine)
                if all(_level(one) in ORDER for one in (table["idle"], *table["rows"].values())):
                    evidence: dict[str, Any] = {}
                    with suppress(*_DAMAGE):
                        evidence = dict(json.loads((path / "evidence.json").read_bytes()))
                    return table, evidence
        idle = IdlePower()._asdict()
        return {"format": FORMAT, "machine": self._machine, "idle": idle, "rows": {}}, {}

    def _serves(self, table: Mapping[str, Any]) -> bool:
        """Whether samplers find it. After damage or a kill, `current` may name another."""
        with suppress(*_DAMAGE):
            return bool(json.loads((self.directory / "current/table.json").read_bytes()) == table)
        return False

    def _write(self, path: Path, documents: Mapping[str, object]) -> bool:
        """All or nothing. False if someone else took the number."""
        draft = self.directory / f".{os.urandom(8).hex()}.tmp"
        try:
            for name, document in documents.items():
                with replacing(draft / name) as temporary:
                    temporary.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")
            draft.rename(path)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
            return False
        return True

    def _swap(self) -> None:
        named = None
        while named != (newest := self._numbers()[-1]):  # A twin may have published meanwhile.
            link = self.directory / f".{os.urandom(8).hex()}.tmp"
            link.symlink_to(str(named := newest))
            link.rename(self.directory / "current")

    def _prune(self) -> None:
        for number in self._numbers()[:-_KEPT]:
            shutil.rmtree(self.directory / str(number), ignore_errors=True)
        for draft in self.directory.glob(".*.tmp"):  # What a killed publication left.
            with suppress(OSError):
                if time.time() - draft.lstat().st_mtime > 3600:
                    (os.unlink if draft.is_symlink() else shutil.rmtree)(draft)


def _merge(
    table: dict[str, Any], evidence: dict[str, Any], rows: Sequence[Row], level: str
) -> dict[str, str]:
    deeper = {}
    for row in rows:
        key = row.allocation.key
        if not _yields(standing := table["rows"].get(key, {}), level):
            deeper[key] = _level(standing)
            continue
        evidence[key] = row.evidence
        table["rows"][key] = {
            "allocation": row.allocation._asdict(),
            "settings": row.tuning._asdict(),
            **_origin(level),
        }
    return deeper


def _origin(level: str) -> dict[str, object]:
    return {"level": level, "node": os.uname().nodename, "unix_seconds": round(time.time())}


def _level(entry: Mapping[str, str]) -> str:
    return entry.get("level", "quick")  # What was never measured yields to anything.


def _yields(entry: Mapping[str, str], level: str) -> bool:
    return ORDER[_level(entry)] <= ORDER[level]


def _is_admin(settings: Settings) -> bool:
    """Root, the service account, or the store's owner. Being able to write there is not enough."""
    uid = os.geteuid()
    if uid == 0 or settings.store is None:
        return uid == 0
    with suppress(KpulseError):
        if (account := service_account(settings)) and account.pw_uid == uid:
            return True
    store = Path(settings.store)
    try:
        return store.stat().st_uid == uid
    except OSError:  # Whoever makes it will own it.
        return settings.user is None and os.access(store.parent, os.W_OK)
