"""Published calibrations. A generation never changes, and `current` always names a whole one.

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
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import as_service_account, replacing, service_account
from kempnerpulse.archive.store.paths import safe_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.reports.calibration import Evidence
from kempnerpulse.sampler.spool import try_lock
from kempnerpulse.sampler.tuning import IdlePower, Table, fingerprint

from .table import Row, TableJson, empty_table, has_known_levels, put_idle, put_rows

_KEPT_GENERATIONS = 3
_ABANDONED_SECONDS = 3600  # A draft this old was left by a publication that was killed.
_DAMAGE = FileNotFoundError, NotADirectoryError, RecursionError, TypeError, ValueError


class Publication(NamedTuple):
    """What came of publishing some rows."""

    path: Path | None  # The new generation, if there is one.
    deeper_levels: dict[str, str]  # By allocation, the level of each row that was kept instead.
    took_idle: bool


class Generations:
    """One machine's calibrations: in the site's store for an admin, and else in the user's own."""

    def __init__(self, settings: Settings, personal: str, machine: Mapping[str, object]) -> None:
        self.for_site = _is_admin(settings)
        self._settings = settings if self.for_site else Settings()
        self._machine = machine
        store = settings.store if self.for_site and settings.store else personal
        self.directory = Path(store, "calibration", fingerprint(machine))

    @contextmanager
    def hold(self) -> Iterator[bool]:
        """Take this node's lock, or give False if another calibration has it."""
        name = f".{safe_name(os.uname().nodename)}.lock"
        with as_service_account(self._settings):
            self.directory.mkdir(parents=True, exist_ok=True)
            fd = os.open(self.directory / name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            yield try_lock(fd, fcntl.LOCK_EX)
        finally:
            os.close(fd)

    def publish(self, level: str, rows: Sequence[Row], idle: IdlePower) -> Publication:
        """Write a generation in which these replace whatever no deeper level has measured.

        Nodes of one kind may publish at once. Only one can take the next number, and the other
        then starts again from that generation, so neither's rows are lost.
        """
        with as_service_account(self._settings):
            while True:
                numbers = self._numbers()
                table, evidence = self._newest(numbers)
                deeper_levels = put_rows(table, evidence, rows, level)
                changed = len(deeper_levels) < len(rows)
                if not changed and self._is_current(table):
                    return Publication(None, deeper_levels, False)
                took_idle = put_idle(table, idle, level) if changed else False
                path = self.directory / str(max(numbers, default=0) + 1)
                if self._write(path, {"table.json": table, "evidence.json": evidence}):
                    self._link_current()
                    self._prune()
                    return Publication(path, deeper_levels, took_idle)

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in os.listdir(self.directory) if name.isdecimal())

    def _newest(self, numbers: Sequence[int]) -> tuple[TableJson, dict[str, Evidence]]:
        """The table and the evidence of the newest generation that is not damaged."""
        for path in (self.directory / str(number) for number in reversed(numbers)):
            with suppress(*_DAMAGE):
                table: TableJson = json.loads((path / "table.json").read_bytes())
                Table.checked(table, self._machine)
                if has_known_levels(table):
                    evidence: dict[str, Evidence] = {}
                    with suppress(*_DAMAGE):
                        evidence = dict(json.loads((path / "evidence.json").read_bytes()))
                    return table, evidence
        return empty_table(self._machine), {}

    def _is_current(self, table: TableJson) -> bool:
        """Whether samplers find this table. After damage or a kill, `current` may name another."""
        with suppress(*_DAMAGE):
            return bool(json.loads((self.directory / "current/table.json").read_bytes()) == table)
        return False

    def _write(self, path: Path, documents: Mapping[str, object]) -> bool:
        """Write a whole generation or none of it. False if someone else took its number."""
        draft = self._draft()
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

    def _link_current(self) -> None:
        """Point `current` at the newest generation, and again if another came meanwhile."""
        linked = None
        while (newest := self._numbers()[-1]) != linked:
            link = self._draft()
            link.symlink_to(str(newest))
            link.rename(self.directory / "current")
            linked = newest

    def _draft(self) -> Path:
        return self.directory / f".{os.urandom(8).hex()}.tmp"

    def _prune(self) -> None:
        for number in self._numbers()[:-_KEPT_GENERATIONS]:
            shutil.rmtree(self.directory / str(number), ignore_errors=True)
        for draft in self.directory.glob(".*.tmp"):
            with suppress(OSError):
                if time.time() - draft.lstat().st_mtime <= _ABANDONED_SECONDS:
                    continue
                if draft.is_symlink():
                    draft.unlink()
                else:
                    shutil.rmtree(draft)


def _is_admin(settings: Settings) -> bool:
    """True for root, the service account and the store's owner, but not for all who may write."""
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
